"""Lists whose length depends on a tensor. Their items of unknown number are the rows of one."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block
from graphc.graph.sizes import Size
from graphc.graph.types import symbols_in
from graphc.jit.python import native, numbers
from graphc.jit.python.doubts import Rows, resolved
from graphc.jit.python.numbers import Number
from graphc.jit.python.tracer import refuse, tracer
from graphc.ops.api import as_axis
from graphc.ops.manipulation.joining import concat
from graphc.tracing import core
from graphc.tracing.bind import apply, snapshot
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def has_rows(items: list[Any]) -> bool:
    return any(type(item) is Rows for item in list.__iter__(items))


def kind_of(item: object) -> type:
    return item.kind if isinstance(item, Rows | Number) else Tensor if isinstance(item, Tensor) else type(item)


def common_kind(items: Sequence[Any]) -> type | None:
    """Tensor or a number's type, if the items could be the rows of one tensor."""
    kinds = set(map(kind_of, items))
    tensors = [(x.tensor, x.lengths is None) if isinstance(x, Rows) else (x, 0) for x in items if kind_of(x) is Tensor]
    forms = {(x.dtype, x.ndim - extra) for x, extra in tensors if x is not None}
    return kinds.pop() if len(kinds) == 1 and len(forms) < 2 and kinds <= {Tensor, *numbers.DTYPES} else None


def _held(rows: Rows) -> Tensor:
    if resolved(rows).tensor is None:
        refuse("a loop reads the list that it appends to")
    return rows.tensor  # type: ignore[return-value]


def _tensor_of(rows: Rows) -> Tensor:
    whole, lengths = _held(rows), rows.lengths
    if lengths is None:
        return whole
    longest = core.reduce(core.pad_axis(lengths, 0, 0, lengths.sizes[0] + 1), "max")
    longest = core.check(
        longest, core.reduce(lengths != longest, "max"), "shape", "the list's tensors differ in length"
    )
    return core.reshape(whole, [lengths.sizes[0], as_size(longest), *whole.sizes[1:]])


def is_ragged(items: Sequence[Any], body: Block | None = None) -> bool:
    """Whether the items' first axes may differ, as they do if a loop's `body` computes the length."""
    own = {symbol for op in body.ops for symbol in defined_symbols(op)} if body else set()
    return any(
        x.lengths is not None if isinstance(x, Rows) else isinstance(x, Tensor) and bool(symbols_in(x.sizes[:1]) & own)
        for x in items
    )


def joined(items: Sequence[Any], axis: int = 0) -> Tensor:
    def merged(rows: Rows) -> Tensor:
        if rows.lengths is not None and as_axis(axis, _held(rows).ndim) == 0:
            return _held(rows)
        at = as_axis(axis, (whole := _tensor_of(rows)).ndim - 1)
        sizes = (moved := core.move_axes(whole, [0], [at])).sizes
        return core.reshape(moved, [*sizes[:at], sizes[at] * sizes[at + 1], *sizes[at + 2 :]])

    return concat([merged(x) if isinstance(x, Rows) else snapshot(resolved(x)) for x in items], axis)


def lengths(items: Sequence[Any]) -> Tensor:
    def own(x: Rows | Tensor) -> Tensor:
        if isinstance(x, Rows) and x.lengths is not None:
            return x.lengths
        count, length = _held(x).sizes[:2] if isinstance(x, Rows) else (1, x.sizes[0])
        return core.full([count], length, DType.int64)

    return core.concat(list(map(own, items)), 0)


def stacked(items: Sequence[Any]) -> Tensor:
    if common_kind(items) is None:
        refuse("the items of a list that depends on a tensor are not all tensors of one dtype and rank, or all numbers")
    tensors = [x if isinstance(x, Tensor | Rows) else numbers.as_tensor(x) for x in items]
    return core.concat(
        [_tensor_of(x) if isinstance(x, Rows) else core.insert_axes(resolved(x), [0]) for x in tensors], 0
    )


def count(items: Sequence[Any]) -> Any:
    def own(rows: Rows) -> Size:
        return (_held(rows) if rows.lengths is None else rows.lengths).sizes[0]

    return numbers.from_size(sum(own(item) if isinstance(item, Rows) else 1 for item in items))


def most(items: Sequence[Any]) -> int | None:
    counts = [item.most if isinstance(item, Rows) else 1 for item in items]
    return None if None in counts else sum(filter(None, counts))


def item(items: list[Any], index: Any) -> Any:
    if type(index) is int:  # The items at the other end may have other shapes.
        order, plain = (
            -1 if index < 0 else 1,
            [k for k, x in enumerate(items[:: -1 if index < 0 else 1]) if not isinstance(x, Rows)],
        )
        place = ~index if index < 0 else index
        if place < len(plain) and plain[place] == place:
            return resolved(items[index])
        items = items[::order][: plain[place] + 1 if place < len(plain) else None][::order]
    if is_ragged(items):
        each = lengths(items)
        length, end = (native.call_natively(operator.getitem, x, index) for x in (each, core.cumulate(each, "add", 0)))
        row = core.gather(joined(items), core.iota(as_size(length)) + (end - length))
    else:
        row = apply(prim.identity, native.call_natively(operator.getitem, stacked(items), index))
    tracer.copies.link(row, items)
    return row if kind_of(items[0]) is Tensor else numbers.from_tensor(row)


def pop(items: list[Any]) -> Any:
    last, start = item(items, -1), max((k for k, x in enumerate(items) if type(x) is not Rows), default=0)
    if type(items[-1]) is Rows:  # Which may be none, so the item before them may be the one that goes.
        rest = Rows(apply(prim.identity, stacked(items[start:])[:-1]), kind_of(items[-1]))
        tracer.copies.link(rest, items[start:])
        items[start:] = [rest]
    else:
        items.pop()
    return last


def _nonempty(items: list[Any]) -> list[Any]:
    numbers.fail_if(count(items) == 0, "the list of tensors is empty")
    if common_kind([item for item in items if isinstance(item, Rows)]) is not Tensor:
        refuse("the list holds numbers, not tensors")
    return items


def stack(x: list[Any], axis: int = 0) -> Tensor:
    whole = stacked(_nonempty(x))
    return apply(prim.identity, core.move_axes(whole, [0], [as_axis(axis, whole.ndim)]))


def concatenate(x: list[Any], axis: int = 0) -> Tensor:
    return joined(_nonempty(x), axis)


def split(x: Tensor, sections: list[Any], axis: int = 0) -> list[Rows]:
    if common_kind(sections) is not int or as_axis(axis, x.ndim) != 0:
        refuse("it splits into a number of parts that depends on a tensor, other than by ints along the first axis")
    each = stacked(sections)
    shortest, total = core.reduce(each, "min"), core.reduce(each, "add")
    is_wrong = (shortest < 0) | (total != core.scalar(x.sizes[0], DType.int64))
    whole = core.check(x, is_wrong, "shape", "the sections do not divide up the tensor to split")
    return [Rows(whole, Tensor, lengths=each)]


def to_tensor(convert: Callable[..., Tensor], data: list[Any], dtype: Any = None, **options: Any) -> Tensor:
    kind = kind_of(data[-1])
    return convert(stacked(data), dtype or (None if kind is Tensor else convert(kind()).dtype), **options)
