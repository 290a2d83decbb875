"""What a Python slice selects from an axis whose size, like the slice's bounds, may be known only at run time."""

from __future__ import annotations

from typing import Any, NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, OutOfRangeError, located
from graphc.graph.sizes import Size, ceil_div, is_nonnegative, max_size, min_size
from graphc.ops.manipulation.arguments import Integer, as_integer, as_operand
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

_FAR = 2**61  # Beyond any size, and small enough that sums of bounds cannot overflow.
_INT32_MAX = 2**31 - 1


class Span(NamedTuple):
    """`length` positions from `start` on, `step` apart. With `mirrored`, positions count from the end of the axis."""

    start: Size
    length: Size
    step: int = 1
    mirrored: bool = False

    def positions(self, size: Size) -> Tensor:
        offsets = core.iota(self.length) * self.step + self.start
        return as_operand(size - 1) - offsets if self.mirrored else offsets


def _from_front(position: Size, size: Size) -> Size:
    """A position that counts from the end if it is negative."""
    if is_nonnegative(position):
        return position
    return position + size * (1 if is_nonnegative(-1 - position) else min_size(max_size(-position, 0), 1))


def _clipped(bound: Tensor, size: Size) -> Tensor:
    return minimum(maximum(select(bound < 0, bound + size, bound), 0), size)


def _bound(bound: Integer, size: Size) -> Size:
    if isinstance(bound, Tensor):
        return as_size(_clipped(bound, size))
    if isinstance(bound, int) and not isinstance(size, int) and (bound >= _FAR or bound == _INT32_MAX):
        return size  # The usual ways to say "to the end".
    return _from_front(max(-_FAR, min(bound, _FAR)) if isinstance(bound, int) else bound, size)


def single(position: Size, size: Size, axis: int) -> Span:
    """The span of one element."""
    if isinstance(position, int) and isinstance(size, int) and not -size <= position < size:
        raise located(OutOfRangeError, f"index {position} is out of range for axis {axis} of size {size}")
    return Span(_from_front(position, size), 1)


def resolve_slice(start: Any, stop: Any, step: Any, size: Size) -> Span | Tensor:
    """The span of `start:stop:step`, or its positions where the step is not known when the Program is built."""
    start, stop, step = (None if part is None else as_integer(part) for part in (start, stop, step))
    if not isinstance(step, int | None):
        return _computed_positions(start, stop, as_operand(step), size)
    if step == 0:
        raise located(ArgumentError, "the step of a slice cannot be zero")
    mirrored, stride = step is not None and step < 0, min(abs(step or 1), _FAR)
    # x[a:b:-s] is flip(x)[-1-a:-1-b:s].
    if stride == 1 and not mirrored and stop is None and isinstance(start, int) and -_FAR < start < 0:
        return Span(size - min_size(size, -start), min_size(size, -start))  # The short form of the usual "last few".
    first = 0 if start is None else max_size(_bound(-1 - start if mirrored else start, size), 0)
    end = size if stop is None else min_size(_bound(-1 - stop if mirrored else stop, size), size)
    return Span(first, max_size(ceil_div(end - first, stride), 0), stride, mirrored)


def _computed_positions(start: Integer | None, stop: Integer | None, step: Tensor, size: Size) -> Tensor:
    step = core.check(step, step == 0, "value", "the step of a slice cannot be zero")
    mirrored, stride = step < 0, abs(maximum(step, -_FAR))

    def bound(given: Integer | None, default: Size) -> Tensor:
        if given is None:
            return as_operand(default)
        return _clipped(select(mirrored, -1 - as_operand(given), as_operand(given)), size)

    first = bound(start, 0)
    length = maximum(-apply(prim.floordiv, first - bound(stop, size), stride), 0)
    offsets = core.iota(as_size(length)) * stride + first
    return select(mirrored, as_operand(size - 1) - offsets, offsets)
