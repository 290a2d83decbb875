"""The ops' side of eager views and writes. In a Program tensors are values, and share only under `to_static`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.accuracy import AccuracyLimits
from graphc.graph.dtypes import DType
from graphc.graph.errors import GraphcError
from graphc.graph.sizes import Size
from graphc.tracing import aliases, core
from graphc.tracing.bind import apply, current_frame, current_interpreter, eager_rules, rebind
from graphc.tracing.interpreter import at_users_line, infer_types
from graphc.tracing.layouts import Layout
from graphc.tracing.mode import mode
from graphc.tracing.placement import common_card
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.storage import unborrowed
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_LEAST_IN_PLACE = 1 << 12  # Elements. A smaller array is made as quickly as it is recalled.


def viewed(
    x: Tensor, compute: Callable[[Tensor], Tensor], locate: Callable[[Layout], Layout | None], may_copy: bool = False
) -> Tensor:
    """`compute(x)`. In eager mode it shares the elements of `x`, unless it `may_copy` and `locate` finds no layout."""
    if current_frame() is not None or not isinstance((x := x.resident()).value, EagerValue):
        return rules.view(x, compute, locate, may_copy) if (rules := eager_rules()) else compute(x)
    layout = locate(aliases.placed(x).layout)
    return compute(x) if layout is None else aliases.view_of(x, compute, layout)


def same(x: Tensor) -> Tensor:
    """All of `x`, as a view."""
    return viewed(x, lambda whole: whole, lambda layout: layout)


@functools.lru_cache(maxsize=1024)
def _reshaped(layout: Layout, *sizes: Size) -> Layout | None:
    return layout.reshaped(sizes)


def reshaped(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    return viewed(x, lambda whole: core.reshape(whole, sizes), lambda layout: _reshaped(layout, *sizes), True)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    return viewed(x, lambda whole: core.transpose(whole, order), lambda layout: layout.transposed(order))


def along(layout: Layout, axis: int, start: Any, length: Any) -> Layout:
    spans = [(start, length, 1, False) if k == axis else (0, n, 1, False) for k, n in enumerate(layout.shape)]
    return layout.sliced(spans)


def detached(x: Tensor) -> Tensor:
    """The elements of `x` without its history."""
    if current_frame() is not None or not (x := x.resident()).is_eager:
        return rules.detached(x) if (rules := eager_rules()) else core.detach(x)
    place = aliases.placed(x)
    return aliases.join(aliases.new_tensor(), place.family.storage, place.layout)


def become(x: Tensor, view: Tensor) -> Tensor:
    """Have `x` see its elements as this result of a view op does. That writes nothing."""
    if rules := eager_rules():
        rules.become(x, view)
        return x
    if current_frame() is not None or x.state_name is not None:
        return rebind(x, view)
    place, stays_trainable = aliases.placed(view), not mode.grad_enabled and not x.stop_gradient
    place.family.storage.version += 1  # For `inplace_version`.
    aliases.Place(x, place.family, place.layout, place.history, place.is_root)
    if stays_trainable or (x.stop_gradient and place.is_root):
        x.stop_gradient = not stays_trainable  # Which also makes `x` the leaf that gets `.grad`.
    return x


def combined_in_place(x: Tensor, function: np.ufunc, y: object) -> bool:
    """Write `function(x, y)` over the elements of `x`, if that is all that an eager in-place op has to do."""
    if not current_interpreter().writes_in_place or not x.is_eager:
        return False
    type, is_tracked = x.type, mode.grad_enabled and not x.stop_gradient
    if is_tracked or type.dtype not in (DType.float32, DType.float64) or math.prod(x.shape) < _LEAST_IN_PLACE:
        return False
    if isinstance(y, int | float) and not isinstance(y, bool):
        y = core.scalar(y, type.dtype)
    if not (isinstance(y, Tensor) and y.is_eager and y.dtype is type.dtype and y.ndim <= type.rank):
        return False
    fits = all(size in (1, own) for size, own in zip(y.sizes[::-1], type.shape[::-1], strict=False))
    return fits and (y.stop_gradient or not mode.grad_enabled) and aliases.combine_in_place(x, function, y.array)


def assign_part(x: Tensor, whole: Tensor, part: Tensor) -> Tensor:
    """`rebind`, where `whole` is `x` with `part` written into it."""
    frame = current_frame()
    if frame is None or frame.rules is None:
        return rebind(x, whole)
    frame.rules.rebind(frame, x, whole, part)
    return x


def scatter_into(x: Tensor, updates: Tensor, *indices: Tensor, mode: str) -> Tensor:
    """Assign `scatter(x, updates, *indices)` to `x`. In eager mode that costs the updates alone."""
    if current_frame() is not None or not (target := x.resident()).is_eager:
        return rebind(x, core.scatter(x, updates, *indices, mode=mode))
    types = [part.type for part in (target, updates, *indices)]
    try:
        infer_types(prim.scatter, types, {"mode": mode})
    except GraphcError as error:
        raise at_users_line(error, [part.value for part in (target, updates, *indices)]) from None
    if GPU_IS_USED:
        common_card([target, updates, *indices])
    if mode == "set" or (mode == "add" and _sums_directly(x, updates, indices)):
        values: list[Any] = [copied(part).value for part in (updates, *indices)]
        aliases.scatter_into(target, values[0], values[1:], mode)
        return x
    return rebind(x, core.scatter(x, updates, *indices, mode=mode))


def _sums_directly(x: Tensor, updates: Tensor, indices: Sequence[Tensor]) -> bool:
    """Whether `scatter` would add in the tensor's own dtype too."""
    limits, count = AccuracyLimits(), math.prod(updates.shape[: updates.ndim - x.ndim + len(indices)])
    is_long = count > limits.longest_chain or limits.is_crowded(math.prod(x.shape), math.prod(updates.shape))
    return not x.dtype.is_half and not (is_long and x.dtype is DType.float32)


def copied(x: Tensor) -> Tensor:
    """The same value in a handle of its own, which no write reaches and which stands in no write's way."""
    if current_frame() is not None or not isinstance(value := x.resident().value, EagerValue):
        return apply(prim.identity, x) if (rules := eager_rules()) and rules.is_view(x) else x
    value = value.frozen()
    array = unborrowed(value.array)
    return Tensor(value if array is value.array else value.history.holding(array))
