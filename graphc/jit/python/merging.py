"""Joining what two paths leave in a variable or a container: the parts that differ become results of an op."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from types import CellType
from typing import Any, NamedTuple, TypeAlias

from graphc.graph.liveness import defined_symbols
from graphc.graph.nodes import Block
from graphc.graph.sizes import symbols_of
from graphc.graph.types import symbols_in
from graphc.jit.python import calls, numbers, objects, rows, text
from graphc.jit.python.doubts import Maybe, Rows, Unknown
from graphc.jit.python.guards import ABSENT, is_same
from graphc.jit.python.journal import content_of, refill
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import is_value
from graphc.jit.python.tracer import refuse, tracer
from graphc.tracing import core
from graphc.tracing.bind import current_frame
from graphc.tracing.shapes import Size
from graphc.tracing.tensor import Tensor

UNUSED: Any = object()  # For a path on which nothing will read the value.

Side: TypeAlias = "Tensor | Callable[[], Tensor] | None"  # A tensor, what records it, or None for any.
Build: TypeAlias = "Callable[[Results], Any]"


class Leaf(NamedTuple):
    sides: tuple[Side, Side]
    are_rows: bool = False  # Then None stands for no rows.

    def tensor(self, side: int) -> Tensor | None:
        found = self.sides[side]
        return found if found is None or isinstance(found, Tensor) else found()

    def placeholder(self, like: Tensor) -> Tensor:
        frame, visible = current_frame(), set()
        while frame is not None and symbols_in(like.type):
            visible |= {symbol for op in frame.block.ops for symbol in defined_symbols(op)}
            visible |= symbols_in(tuple(param.type for param in frame.block.params))
            frame = frame.parent
        sizes = [size if symbols_of(size) <= visible else 0 for size in like.sizes]
        return core.full([0, *sizes[1:]] if self.are_rows else sizes, 0, like.dtype)


class Results:
    """The op's results, and what has been built of them."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors, self.built = tensors, dict[object, Any]()

    def __getitem__(self, index: int) -> Tensor:
        return Tensor(self.tensors[index].value)


class Mismatch(Exception):
    pass


def _constant(thing: object) -> Build:
    return lambda results: thing


def _are_alike(a: Any, b: Any) -> bool:
    if isinstance(a, Number) and isinstance(b, Number):
        return a is b or (a.size is not None and a.size == b.size)
    return a is b or (is_value(a) and is_same(a, b))


def _described(thing: Any) -> str:
    if isinstance(thing, Tensor):
        return f"a {thing.type}"
    return repr(thing) if is_value(thing) else f"a {objects.kind_of(thing).__name__}"


class Merger:
    def __init__(
        self, blocks: Sequence[Block], changed: Sequence[object] = (), lesson: Hashable = None, *, trusts: bool = False
    ) -> None:
        """`changed` has the containers whose present content is not what a path left. `lesson` may mend a mismatch."""
        self.leaves: list[Leaf] = []
        self.is_lossy = False  # Whether something that the first path had has become Unknown.
        self._blocks, self._changed, self._lesson = blocks, set(map(id, changed)), lesson
        self._is_spoiled: Callable[[object], bool] = (lambda _: False) if trusts else tracer.copies.is_spoiled
        self._known: dict[tuple[int, int], tuple[Build, Any, Any]] = {}

    def content(self, holder: object, a: Any, b: Any) -> Build:
        """For what `content_of` gives."""
        if isinstance(holder, CellType):
            return self.value(a, b, f"the variable {tracer.journal.names.get(id(holder), '')!r}")
        try:
            if isinstance(holder, list | dict):
                return self._entries(a, b) if isinstance(holder, dict) else self._items(a, b)
            if a is UNUSED or b is UNUSED or (len(a) == len(b) and all(map(_are_alike, a, b))):
                return self._items(a, b)
        except Mismatch:
            pass
        refuse(f"a {type(holder).__name__} gets different kinds of items, depending on a tensor")

    def value(self, a: Any, b: Any, what: str) -> Build:
        """Unknown where they do not fit."""
        unknown = next((side for side in (a, b) if type(side) is Unknown), None)
        count, known = len(self.leaves), dict(self._known)
        try:
            if unknown is None:
                return self._optional(a, b)
        except Mismatch as error:
            del self.leaves[count:]
            self._known = known
            unknown = Unknown(f"{what.replace('<result>', 'return')} is {error}, depending on a tensor", self._lesson)
        self.is_lossy |= unknown is not a
        return _constant(unknown)

    def _optional(self, a: Any, b: Any) -> Build:
        if not any(side is ABSENT or type(side) is Maybe for side in (a, b)):
            return self._merge(a, b)
        split = [
            (UNUSED, True)
            if x is ABSENT
            else (x.value, x.is_absent)
            if type(x) is Maybe
            else (x, x if x is UNUSED else False)
            for x in (a, b)
        ]
        value, is_absent = (self._merge(*pair) for pair in zip(*split, strict=True))
        return lambda results: ABSENT if (flag := is_absent(results)) is True else Maybe(value(results), flag)

    def _merge(self, a: Any, b: Any) -> Build:
        if _are_alike(a, b):
            return _constant(a)
        if (key := (id(a), id(b))) not in self._known or is_value(a) or is_value(b):
            build = self._build(a, b)

            def once(results: Results) -> Any:
                if build not in results.built:
                    results.built[build] = build(results)
                return results.built[build]

            self._known[key] = once, a, b
        return self._known[key][0]

    def _leaf(self, a: Side, b: Side, are_rows: bool = False) -> int:
        self.leaves.append(Leaf((a, b), are_rows))
        return len(self.leaves) - 1

    def _build(self, a: Any, b: Any) -> Build:
        live = [side for side in (a, b) if side is not UNUSED]
        if len(live) == 1 and self._is_outer(live[0]):
            return _constant(live[0])
        if any(type(side) in (Unknown, Maybe) or self._is_spoiled(side) for side in live):
            raise Mismatch("what a write may or may not have changed")
        kinds = {
            side.kind if isinstance(side, Number) else Tensor if isinstance(side, Tensor) else type(side)
            for side in live
        }
        kinds = {list} if kinds == {list, Size} else kinds
        if tracer.is_export and len(kinds) == 2 and kinds <= {Tensor, *numbers.DTYPES}:
            return self._promoted(a, b)
        kind = kinds.pop()
        if not kinds and kind is Tensor and len({(side.dtype, side.ndim) for side in live}) == 1:
            index = self._leaf(None if a is UNUSED else a, None if b is UNUSED else b)
            return lambda results: _copy_of(results[index], live)
        if not kinds and kind in numbers.DTYPES:
            index = self._leaf(_number_side(a), _number_side(b))
            return lambda results: Number(kind, data=results[index])
        if not kinds and issubclass(kind, tuple) and len({len(side) for side in live}) == 1:
            items = self._items(*(side if side is UNUSED else list(side) for side in (a, b)))
            return lambda results: tuple.__new__(kind, items(results))
        if not kinds and kind is text.Text:
            parts = self._items(*(side if side is UNUSED else side.parts for side in (a, b)))
            return lambda results: text.Text(parts(results))
        is_settled = not any(id(side) in self._changed or id(side) in tracer.outside.sources for side in live)
        if not kinds and is_settled and calls.plain_base(kind) and not getattr(kind, "__slots__", ()):
            return self._object(kind, a, b, live)
        if len(live) == 1:
            return _constant(live[0])
        raise Mismatch(f"{_described(a)} or {_described(b)}")

    def _is_outer(self, thing: Any) -> bool:
        if isinstance(thing, Tensor):
            return thing.graph_block not in self._blocks
        if isinstance(thing, Number):
            return thing.is_known
        return not isinstance(thing, tuple | text.Text) and not tracer.journal.is_recent(thing)

    def _promoted(self, a: Any, b: Any) -> Build:
        """A model cannot run eagerly instead, so there a number may become a float or a tensor, as in Paddle."""
        tensors = [side for side in (a, b) if isinstance(side, Tensor)]

        def side_of(x: Any) -> Side:
            if isinstance(x, Tensor):
                return x
            dtype = (
                tensors[0].dtype if tensors else numbers.DTYPES[float if float in map(objects.kind_of, (a, b)) else int]
            )
            return lambda: (
                core.cast(numbers.as_tensor(x), dtype) + (Leaf((None, None)).placeholder(tensors[0]) if tensors else 0)
            )

        index = self._leaf(side_of(a), side_of(b))
        return lambda results: results[index] if tensors else numbers.from_tensor(results[index])

    def _object(self, kind: type, a: Any, b: Any, live: list[Any]) -> Build:
        def both(read: Callable[[Any], Any]) -> list[Any]:
            return [side if side is UNUSED else read(side) for side in (a, b)]

        is_container, has_table = isinstance(live[0], list | dict), objects.table_of(live[0]) is not None
        if calls.plain_base(kind) not in (list, dict, OrderedDict) and not (has_table and not hasattr(kind, "__len__")):
            raise Mismatch(f"one {kind.__name__} or another")
        content = (
            (self._entries if issubclass(kind, dict) else self._items)(*both(content_of)) if is_container else None
        )
        table = self._entries(*both(lambda side: content_of(objects.table_of(side)))) if has_table else None

        def build(results: Results) -> Any:
            twin = _copy_of(calls.new_instance(kind), live)
            if content is not None:
                refill(twin, content(results))
            if table is not None:
                refill(_copy_of(vars(twin), [vars(side) for side in live]), table(results))
            return twin

        return build

    def _entries(self, a: Any, b: Any) -> Build:
        keys = dict.fromkeys(
            key for side in sorted((x for x in (a, b) if x is not UNUSED), key=len, reverse=True) for key in side
        )

        def at(side: Any, key: object) -> Any:
            return side if side is UNUSED else side.get(key, ABSENT)

        parts = {key: self.value(at(a, key), at(b, key), repr(key)) for key in keys}
        return lambda results: {key: item for key, part in parts.items() if (item := part(results)) is not ABSENT}

    def _items(self, a: Any, b: Any) -> Build:
        if a is UNUSED or b is UNUSED:
            parts = [self._item(UNUSED, x) if a is UNUSED else self._item(x, UNUSED) for x in (b if a is UNUSED else a)]
        elif len(a) == len(b) and all(x is y or Rows not in (type(x), type(y)) for x, y in zip(a, b, strict=True)):
            parts = [self._item(x, y) for x, y in zip(a, b, strict=True)]
        else:
            start = 0
            while start < min(len(a), len(b)) and (
                _are_alike(a[start], b[start]) or self._is_carried(a[start], b[start])
            ):
                start += 1
            parts = [*map(self._item, a[:start], b[:start]), self._rows(a[start:], b[start:])]
        return lambda results: [part(results) for part in parts]

    @staticmethod
    def _is_carried(a: Any, b: Any) -> bool:
        """Whether a loop's body has left an item alone, which it got as a copy."""
        return Rows not in (type(a), type(b)) and tracer.copies.may_be_same(a, b)

    def _item(self, a: Any, b: Any) -> Build:
        if a is not b and Rows in (type(a), type(b)):
            return self._rows(*([] if side is UNUSED else [side] for side in (a, b)))
        return self._merge(a, b)

    def _rows(self, a: list[Any], b: list[Any]) -> Build:
        kind, limits = rows.common_kind(a + b), [rows.most(a), rows.most(b)]
        if kind is None or any(map(self._is_spoiled, a + b)):
            raise Mismatch("a list of one length or another")

        def leaf(part: str, make: Callable[[list[Any]], Tensor]) -> int:
            def side_of(items: list[Any]) -> Side:
                is_whole = len(items) == 1 and type(items[0]) is Rows and items[0].tensor is not None
                if is_whole and rows.is_ragged(items) == is_ragged:
                    return getattr(items[0], part)  # type: ignore[no-any-return]
                return (lambda: make(items)) if items else None

            return self._leaf(side_of(a), side_of(b), True)

        is_ragged = rows.is_ragged(a + b, self._blocks[0] if self._lesson else None)
        index = leaf("tensor", rows.joined if is_ragged else rows.stacked)
        lengths = leaf("lengths", rows.lengths) if is_ragged else None
        most = None if None in limits or self._lesson else max(filter(None, [*limits, 1]))
        return lambda results: _copy_of(
            Rows(results[index], kind, most, None if lengths is None else results[lengths]),
            [x for x in a + b if isinstance(x, Tensor | Rows)],
        )


def _number_side(number: Any) -> Side:
    if isinstance(number, Number) and number.data is not None:
        return number.data
    return None if number is UNUSED else lambda: numbers.as_tensor(number)


def _copy_of(copy: Any, originals: list[Any]) -> Any:
    tracer.copies.link(copy, originals)
    return copy
