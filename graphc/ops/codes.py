"""Tensors as integer codes, each of which stands for `(code - zero) * scale`: what the passes need of them.

A scale or a zero point is 0-d, or has the rank of its tensor and broadcasts to it. A zero point of None is 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum
from graphc.tracing.bind import on_numpy
from graphc.tracing.composite import composite
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor

# Floats near this one are 1 apart. So adding it rounds to the even neighbour, and leaves the integer in the low bits.
_ROUNDER = 1.5 * 2**23


@composite("quantize_linear")
def quantize(x: Tensor, scale: Tensor, *zero: Tensor, dtype: DType) -> Tensor:
    return to_codes(widen(x) / widen(scale), *zero, dtype=dtype)


@composite("dequantize_linear")
def dequantize(codes: Tensor, scale: Tensor, *zero: Tensor) -> Tensor:
    wide = widen(scale)
    steps = core.cast(codes, DType.int32) - core.cast(zero[0], DType.int32) if zero else codes
    return core.cast(core.cast(steps, wide.dtype) * wide, scale.dtype)


def to_codes(steps: Tensor, zero: Tensor | None = None, *, dtype: DType) -> Tensor:
    """`round(steps) + zero`, limited to the range of `dtype`, which has at most 16 bits. NaN gives 0."""
    shifted = core.cast(steps, DType.float32) + _ROUNDER
    shifted = shifted if zero is None else shifted + core.cast(zero, DType.float32)
    least, greatest = core.integer_range(dtype)
    limited = minimum(maximum(shifted, _ROUNDER + least), _ROUNDER + greatest)
    return core.cast(core.bitcast(limited, DType.int32), dtype)


def is_known(x: Tensor) -> bool:
    return x.is_eager and x.state_name is None and x.stop_gradient


def nonzero(zero: Tensor | None) -> Tensor | None:
    """None for a zero point that is known to be 0."""
    return None if zero is None or (is_known(zero) and not zero.host_array.any()) else zero


def folding(*operands: Tensor) -> AbstractContextManager[object]:
    """Within it, ops on these operands give constants if the operands are, so that their values stay known."""
    return on_numpy() if all(map(is_known, operands)) else nullcontext()


def rearranged(parameter: Tensor, shape: Sequence[Size]) -> Tensor:
    with folding(parameter):
        return core.reshape(parameter, shape)


def _wide(codes: Tensor) -> Tensor:
    return core.cast(codes, DType.int32)


def flip_sign(codes: Tensor) -> Tensor:
    """int8 plus 128 as uint8, or the reverse. A constant stays one."""
    with folding(codes):
        if codes.dtype is DType.int8:
            return core.bitcast(codes, DType.uint8) ^ 128
        return core.bitcast(codes ^ 128, DType.int8)


def signed(codes: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The same steps in int8, which kernels take for weights. The usual zero point of uint8, 128, then vanishes."""
    if codes.dtype is not DType.uint8:
        return codes, nonzero(zero)
    return flip_sign(codes), nonzero(flip_sign(core.scalar(0, DType.uint8) if zero is None else zero))


class Axes(NamedTuple):
    """Of a `contract`: how many the operands share, the left has alone, are summed, and the right has alone."""

    batch: int
    rows: int
    depth: int
    columns: int

    @staticmethod
    def of(x: Tensor, y: Tensor, batch: int, depth: int) -> Axes:
        return Axes(batch, x.ndim - batch - depth, depth, y.ndim - batch - depth)

    @property
    def left_depth(self) -> range:
        return range(self.batch + self.rows, self.batch + self.rows + self.depth)

    @property
    def right_depth(self) -> range:
        return range(self.batch, self.batch + self.depth)

    def from_left(self, x: Tensor) -> Tensor:
        """What has one element along the summed axes of the left operand, in the form that broadcasts to the result."""
        return core.reshape(x, (*x.sizes[: self.batch + self.rows], *[1] * self.columns)) if x.ndim else x

    def from_right(self, y: Tensor) -> Tensor:
        shape = (*y.sizes[: self.batch], *[1] * self.rows, *y.sizes[self.batch + self.depth :])
        return core.reshape(y, shape) if y.ndim else y


def integer_contract(
    x: Tensor, y: Tensor, x_zero: Tensor | None, y_zero: Tensor | None, batch: int, depth: int
) -> Tensor:
    """The `contract` of `x - x_zero` with `y - y_zero` in int32. No zero point may differ along a summed axis.

    The codes are multiplied as they are, which keeps them narrow, and the zero points correct the result.
    """
    axes, x_zero = Axes.of(x, y, batch, depth), nonzero(x_zero)
    y, y_zero = signed(y, y_zero)
    result = core.contract(_wide(x), _wide(y), batch, depth)
    if x_zero is not None:
        steps = _wide(y) if y_zero is None else _wide(y) - _wide(y_zero)
        sums = core.reduce(steps, "add", axes.right_depth, keepdim=True)
        result = result - axes.from_left(_wide(x_zero)) * axes.from_right(sums)
    if y_zero is not None:
        sums = core.reduce(_wide(x), "add", axes.left_depth, keepdim=True)
        result = result - axes.from_left(sums) * axes.from_right(_wide(y_zero))
    return result
