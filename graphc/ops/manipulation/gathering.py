"""Reading elements at the positions that an index tensor gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.ops.api import as_axis, checked_index, public
from graphc.ops.manipulation.arguments import Op, as_tensors, at_least_1d, call_form, flat, is_dim_first, with_shape
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor


def take_on_axis(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """`x` with `axis` replaced by the axes of `index`, whose entries are known to be in range."""
    return core.gather(x, index) if axis == 0 else _index_select(x, index, axis=axis)


@composite("index_select")
def _index_select(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    taken = core.gather(core.move_axes(x, [axis], [0]), index)
    return core.move_axes(taken, range(index.ndim), range(axis, axis + index.ndim))


def as_index_list(index: Tensor) -> Tensor:
    """An index that is 0-d, a vector, or a column, which counts as a vector."""
    if index.ndim > 2 or (index.ndim == 2 and isinstance(index.sizes[1], int) and index.sizes[1] != 1):
        raise located(ShapeError, f"index must be 0-d, a vector or a column, not {index.type}")
    return core.reshape(index, index.sizes[:1])


def _gather_dim_first(op: Op, *args: Any, **kwargs: Any) -> Any:
    def along(input: Tensor, dim: int, index: Tensor, out: Tensor | None = None) -> Tensor:
        take: Op = take_along_axis
        taken: Tensor = take(input, index, dim, broadcast=False, out=out)
        return taken

    return (along if is_dim_first(args, kwargs) else op)(*args, **kwargs)


@call_form(_gather_dim_first)
@public()
def gather(x: Tensor, index: Tensor, axis: int | Tensor | None = None) -> Tensor:
    """The slices of `x` at `index` along an axis, by default the first. A 0-d index drops that axis.

    `gather(x, dim, index)`, with an int in second place, is `take_along_axis` without broadcasting.
    """
    x, axis = at_least_1d(x), as_axis(0 if axis is None else axis, x.ndim)
    return take_on_axis(x, checked_index(as_index_list(index), x.sizes[axis]), axis)


def _swap_dim_and_index(op: Op, *args: Any, **kwargs: Any) -> Any:
    if len(args) > 1 and isinstance(args[1], int):
        return op(args[0], *args[2:3], axis=args[1], **kwargs)
    return op(*args, **kwargs)


@call_form(_swap_dim_and_index)
@public()
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    """The slices of `x` at the entries of the vector `index`, along an axis."""
    x, axis = at_least_1d(x), as_axis(axis, x.ndim)
    return take_on_axis(x, checked_index(at_least_1d(as_index_list(index)), x.sizes[axis]), axis)


def coordinates(x: Tensor, index: Tensor) -> list[Tensor]:
    """The last axis of `index` as one checked index for each leading axis of `x`."""
    depth = index.sizes[-1] if index.ndim else None
    if not index.dtype.is_integer:
        raise located(DTypeError, f"index must be an integer tensor, not {index.dtype.label}")
    if not isinstance(depth, int) or depth > x.ndim:
        raise located(ShapeError, f"the last size of the index {index.type} must be fixed, and at most {x.ndim}")
    columns = [core.reshape(core.slice_axis(index, index.ndim - 1, i, 1), index.sizes[:-1]) for i in range(depth)]
    return [checked_index(column, size) for column, size in zip(columns, x.sizes, strict=False)]


@public(method=True)
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """The slices of `x` at the coordinates that lie along the last axis of `index`."""
    indices = coordinates(x, index)
    return core.gather(x, *indices) if indices else core.broadcast(x, index.sizes[:-1] + x.sizes)


def along_axis(x: Tensor, index: Tensor, axis: int) -> list[Tensor]:
    """An index for every axis of `x`: `index` for `axis`, and each element's own position for the others."""
    return [index if other == axis else core.positions(x.sizes, other) for other in range(x.ndim)]


@composite("pick_along_axis")
def pick_along_axis(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    """`take_along_axis` for an index that is known to be in range."""
    return core.gather(x, *along_axis(x, index, axis))


def corner(x: Tensor, index: Tensor, skipped: int | None = None) -> Tensor:
    """The leading part of `x` that has the sizes of `index`, on every axis but `skipped`."""
    for axis, size in enumerate(index.sizes):
        x = x if axis == skipped else core.slice_axis(x, axis, 0, size)
    return x


def require_same_rank(x: Tensor, index: Tensor, what: str = "arr") -> None:
    if x.ndim != index.ndim:
        raise located(ShapeError, f"{what} is {x.type} and indices is {index.type}; their ranks must be equal")


@public(method=True, synonyms=["take_along_dim"], aliases={"input": "arr"})
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """For each position of `indices`, the element of `arr` at that position with `axis` replaced by the index there.

    On the other axes the two broadcast; without `broadcast`, `indices` may be smaller and sets the result's shape.
    """
    require_same_rank(arr, indices)
    x, axis = at_least_1d(arr), as_axis(axis, arr.ndim)
    index = checked_index(at_least_1d(indices), x.sizes[axis])
    taken = pick_along_axis(x if broadcast else corner(x, index, axis), index, axis=axis)
    return taken if arr.ndim else core.reshape(taken, ())


@public(method=True)
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """From each row of the matrix `x`, the elements that the same row of `index` names."""
    if x.ndim != 2 or index.ndim != 2:
        raise located(ShapeError, f"takes two matrices, not {x.type} and {index.type}")
    index = with_shape(index, (x.sizes[0], index.sizes[1]), "index")
    return pick_along_axis(x, checked_index(index, x.sizes[1], negative=False), axis=1)


@public(method=True)
def take(x: Tensor, index: Tensor, mode: str = "raise") -> Tensor:
    """Elements of the flattened `x`. `mode` says what an index out of range does: "raise", "wrap" or "clip"."""
    if mode not in ("raise", "wrap", "clip"):
        raise located(ArgumentError, f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode != "raise":
        if index.dtype.is_integer and index.dtype.itemsize < 8:  # It may not hold the size.
            index = core.cast(index, DType.int64)
        index = index % x.count if mode == "wrap" else minimum(maximum(index, 0), x.count - 1)
    return core.gather(flat(x), checked_index(index, x.count))


@public(method=True)
def multiplex(inputs: Sequence[Tensor], index: Tensor) -> Tensor:
    """For each row, that row of the tensor which the column `index` names."""
    choices = core.stack(*as_tensors(inputs), axis=0)
    if choices.ndim < 3 or index.ndim != 2:
        raise located(
            ShapeError, f"takes tensors of at least 2 axes and a column, not {inputs[0].type} and {index.type}"
        )
    rows = core.slice_axis(choices, 1, 0, index.sizes[0])
    return core.gather(
        rows, checked_index(as_index_list(index), len(inputs), negative=False), core.iota(index.sizes[0])
    )


@public(method=True)
def shard_index(input: Tensor, index_num: int, nshards: int, shard_id: int, ignore_value: int = -1) -> Tensor:
    """Each id's position in one of `nshards` equal ranges of `index_num` ids, or `ignore_value` if it is in another."""
    if not 0 <= shard_id < nshards:
        raise located(ArgumentError, f"shard_id must be at least 0 and below nshards={nshards}, not {shard_id}")
    size = -(-index_num // nshards)
    place = checked_index(input, index_num, "the id", negative=False) - shard_id * size
    return core.cast(select((place >= 0) & (place < size), place, ignore_value), input.dtype)
