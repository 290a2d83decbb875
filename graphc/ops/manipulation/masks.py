"""Selecting and filling by a boolean mask."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.ops.api import public
from graphc.ops.manipulation.arguments import as_fill, flat
from graphc.ops.manipulation.joining import stack
from graphc.ops.manipulation.positions import true_positions, unravel_index
from graphc.ops.manipulation.repeating import broadcast_tensors
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.tensor import Tensor


@public(method=True)
def nonzero(x: Tensor, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of the elements that are not zero: one row each, or with `as_tuple` one vector for each axis."""
    if x.ndim == 0:
        raise located(ShapeError, "a 0-d tensor has no coordinates")
    indices = unravel_index(true_positions(core.cast(core.detach(x), DType.bool)), x.sizes)
    return tuple(indices) if as_tuple else stack(indices, 1)


@public(method=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """The elements of `x` where `mask` is true, as a vector. The two broadcast."""
    if mask.dtype is not DType.bool:
        raise located(DTypeError, f"mask must be a bool tensor, not {mask.dtype.name}")
    x, mask = broadcast_tensors([x, mask])
    return core.gather(flat(x), true_positions(mask))


@public(method=True)
def masked_fill(x: Tensor, mask: Tensor, value: float | Tensor) -> Tensor:
    """`x` with `value` where `mask` is true."""
    return select(core.cast(mask, DType.bool), as_fill(value, x.dtype), x)
