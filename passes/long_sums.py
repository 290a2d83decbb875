"""A float32 scatter-add of so many updates that, if they met in one place, adding them in turn would lose digits."""

from __future__ import annotations

from graphc.ir import primitives as prim
from graphc.ir.dtypes import DType
from graphc.ir.graph import Op
from graphc.ir.sizes import Shape, product
from graphc.ops import core
from graphc.ops.tensor import Tensor
from graphc.ops.tracing import apply


def adds_in_float32(op: Op) -> bool:
    return op.kind is prim.scatter and op.attrs["mode"] == "add" and op.results[0].type.dtype is DType.float32


def index_shape(x: Tensor, updates: Tensor, *indices: Tensor) -> Shape:
    return updates.sizes[: updates.ndim - x.ndim + len(indices)]


def add_in_float64(x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    """Sum the updates of each place into the last of them, so that no wide copy of a large `x` is needed."""
    shape, row = index_shape(x, updates, *indices), x.sizes[len(indices) :]
    numbers = core.reshape(core.iota(product(shape)), shape)
    last = core.scatter(core.full(x.sizes[: len(indices)], 0, DType.int64), numbers, *indices, mode="set")
    nothing = core.full((product(shape), *row), -0.0, DType.float64)
    sums = core.scatter(nothing, core.cast(updates, DType.float64), core.gather(last, *indices), mode="add")
    return apply(prim.scatter, x, core.reshape(core.cast(sums, x.dtype), updates.sizes), *indices, mode="add")
