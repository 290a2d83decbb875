"""Selecting and filling by a boolean mask."""

from __future__ import annotations

from typing import cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.ops.api import public
from graphc.ops.manipulation.arguments import as_fill, flat
from graphc.ops.manipulation.joining import stack
from graphc.ops.manipulation.positions import true_places, true_positions
from graphc.ops.manipulation.repeating import broadcast_tensors
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor


@public(method=True)
def nonzero(x: Tensor, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of the elements that are not zero: one row each, or with `as_tuple` one vector for each axis."""
    if x.ndim == 0:
        raise located(ShapeError, "a 0-d tensor has no coordinates")
    indices = true_places(core.cast(core.detach(x), DType.bool))
    return tuple(indices) if as_tuple else stack(indices, 1)


@public(method=True)
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """The elements of `x` where `mask` is true, as a vector. The two broadcast."""
    if mask.dtype is not DType.bool:
        raise located(DTypeError, f"mask must be a bool tensor, not {mask.dtype.label}")
    x, mask = broadcast_tensors([x, mask])
    return core.gather(flat(x), true_positions(mask))


@public(method=True)
def masked_fill(x: Tensor, mask: Tensor, value: float | Tensor) -> Tensor:
    """`x` with `value` where `mask` is true."""
    return select(core.cast(mask, DType.bool), as_fill(value, x.dtype), x)


@public(method=True)
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, one row each."""
    return cast(Tensor, nonzero(input))


@public(method=True, in_place=True, aliases={"source": "value"})
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    """`x` with the first elements of `value`, in order, where `mask` is true."""
    if mask.dtype is not DType.bool or value.dtype is not x.dtype:
        raise located(DTypeError, f"takes a bool mask and values like {x.type}, not {mask.type} and {value.type}")
    x, mask = broadcast_tensors([x, mask])
    return _masked_scatter(x, mask, flat(value))


@composite("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, values: Tensor) -> Tensor:
    taken = core.cast(flat(mask), DType.int64)
    needed, message = core.reduce(taken, "add"), "the mask selects {} elements, but value has only {}"
    numbers = core.check(core.cumulate(taken, "add", 0), needed > values.count, "shape", message, needed, values.count)
    return select(mask, core.gather(core.pad_axis(values, 0, 1, values.count + 1), core.reshape(numbers, x.sizes)), x)
