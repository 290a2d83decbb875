"""Gradients that are zero outside a few rows, as an embedding's is.

Such a gradient is an ordinary Tensor of the table's type, so anything may read it. Code that knows about rows asks
`as_rows`, and then never touches the rest of the table.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.nodes import Value
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.tracing import core
from graphc.tracing.bind import apply, current_frame, eagerly
from graphc.tracing.composite import composite
from graphc.tracing.mode import mode
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.transforms.sparse_terms import with_rows_added


class EagerRows(EagerValue):
    """A value whose dense array is built when it is first read."""

    __slots__ = ("_dense", "ids", "rows")

    def __init__(self, ids: Array, rows: Array, type: TensorType) -> None:
        super().__init__(rows, type)
        self.ids, self.rows = ids, rows
        self._dense: Array | None = None

    @property
    def array(self) -> Array:
        if self._dense is None:
            with eagerly():
                dense = _from_rows(core.constant(self.ids), core.constant(self.rows), height=self.type.shape[0])
            self._dense = dense.array
        return self._dense

    @array.setter
    def array(self, array: Array) -> None:
        self._dense = array


@composite("from_rows")
def _from_rows(ids: Tensor, rows: Tensor, *, height: Size) -> Tensor:
    return core.scatter(core.full((height, *rows.sizes[1:]), 0, rows.dtype), rows, ids, mode="add")


def from_rows(ids: Tensor, rows: Tensor, height: Size) -> Tensor:
    """A tensor of `height` rows in which row `ids[i]` is `rows[i]`. Rows with equal ids add up; the rest are zero."""
    if current_frame() is not None or (mode.grad_enabled and not rows.stop_gradient):
        return _from_rows(ids, rows, height=height)
    return Tensor(EagerRows(ids.array, rows.array, TensorType(rows.dtype, (height, *rows.sizes[1:]))))


def as_rows(gradient: Tensor) -> tuple[Tensor, Tensor] | None:
    """The ids and rows that `from_rows` made `gradient` of, or None if it is dense."""
    value = gradient.value
    if isinstance(value, EagerRows):
        return Tensor(EagerValue(value.ids)), Tensor(EagerValue(value.rows))
    while isinstance(value, Value) and value.producer is not None:
        op = value.producer
        if op.kind is _from_rows:
            return Tensor(op.inputs[0]), Tensor(op.inputs[1])
        if op.kind is not prim.identity:
            break
        value = op.inputs[0]
    return None


def parts_of(gradient: Tensor | None) -> Sequence[Tensor]:
    """Nothing, the dense gradient, or its ids and rows."""
    return () if gradient is None else as_rows(gradient) or (gradient,)


def from_parts(parts: Sequence[Tensor], counts: Sequence[int], types: Sequence[TensorType]) -> list[Tensor | None]:
    """The gradients of values of these types, from all their `parts_of` in a row."""
    remaining = iter(parts)
    return [
        from_rows(next(remaining), next(remaining), type.shape[0]) if count == 2 else next(remaining) if count else None
        for count, type in zip(counts, types, strict=True)
    ]


def add_gradients(a: Tensor, b: Tensor) -> Tensor:
    """The sum of two contributions to one gradient. It is sparse if both are."""
    first, second = as_rows(a), as_rows(b)
    if first and second:
        ids, rows = (core.concat(pair, 0) for pair in zip(first, second, strict=True))
        return from_rows(ids, rows, a.sizes[0])
    sparse, dense = (first, b) if first else (second, a)
    if sparse:
        return core.scatter(dense, sparse[1], sparse[0], mode="add")
    for total, term in ((a, b), (b, a)) if current_frame() is not None else ():
        if (summed := with_rows_added(total, term)) is not None:
            return summed
    return a + b


def map_rows(gradient: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a `function` that keeps zeros zero. Unless it is linear, `gradient` must come from `coalesce`."""
    sparse = as_rows(gradient)
    return from_rows(sparse[0], function(sparse[1]), gradient.sizes[0]) if sparse else function(gradient)


@composite("merge_rows")
def merge_rows(ids: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The ids in order, for each the sum of all rows with that id, and whether it is the first of its kind.

    Repeated ids stay repeated, so no size depends on the data.
    """
    order = apply(prim.argsort, ids)
    ids, count = core.gather(ids, order), ids.sizes[0]
    first = ids != core.slice_axis(core.pad_axis(ids, 0, 1, count + 1, fill=-1), 0, 0, count)
    segments = core.cumulate(core.cast(first, DType.int64), "add", 0) - 1
    sums = core.scatter(core.zeros_like(rows), core.gather(rows, order), segments, mode="add")
    return ids, core.gather(sums, segments), first


def coalesce(gradient: Tensor) -> Tensor:
    """The same gradient, with at most one row that is not zero for each id."""
    sparse = as_rows(gradient)
    if sparse is None:
        return gradient
    ids, sums, first = merge_rows(*sparse)
    rows = apply(prim.select, core.insert_axes(first, range(1, sums.ndim)), sums, core.scalar(0, sums.dtype))
    return from_rows(ids, rows, gradient.sizes[0])
