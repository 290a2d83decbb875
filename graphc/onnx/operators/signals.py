"""Fourier transforms, as products with the matrix of the transform. A last axis holds the real and imaginary parts."""

from __future__ import annotations

import math

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.sizes import Size, min_size
from graphc.nn.functional.support import along, at_most, take
from graphc.onnx.operands import integers, with_axes
from graphc.onnx.operators.registry import converts
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def _transform(x: Tensor, length: Size, inverse: int, onesided: int) -> Tensor:
    """Along the axis before the last. It works in float64, since each result is a sum of `length` terms."""
    given = min_size(x.sizes[-2], length // 2 + 1 if inverse else length)
    steps = core.insert_axes(core.iota(given), [1])
    turns = steps * core.iota(length // 2 + 1 if onesided and not inverse else length) % length
    angles = core.cast(turns, DType.float64) * (math.tau if inverse else -math.tau) / length
    cos, sin = (core.insert_axes(part, [1, 3]) for part in (ops.cos(angles), ops.sin(angles)))
    matrix = core.concat([core.concat([cos, sin], 3), core.concat([-sin, cos], 3)], 1)  # [n, part, k, part]
    if inverse:  # Each bin also stands for its mirror image, and the result is real.
        twice = along(core.cast(select(steps * 2 % length == 0, 1, 2), DType.float64), 0, 4)
        matrix = core.slice_axis(matrix, 3, 0, 1) * twice
    wide = core.cast(core.slice_axis(x, x.ndim - 2, 0, given), DType.float64)
    y = core.contract(wide, core.slice_axis(matrix, 1, 0, x.sizes[-1]), 0, 2)
    return core.cast(y / length if inverse else y, x.dtype)


@converts("DFT")
def dft(
    x: Tensor, length: Tensor | None = None, axis: Tensor | int | None = None, *, inverse: int, onesided: int
) -> Tensor:
    if inverse and not onesided:
        raise located(UnsupportedError, "the inverse transform is supported only with onesided=1")

    def along_axis(axes: tuple[int, ...]) -> Tensor:
        natural = 2 * (x.sizes[axes[0]] - 1) if inverse and onesided else x.sizes[axes[0]]
        rows = core.move_axes(x, axes, [x.ndim - 2])
        y = _transform(rows, natural if length is None else as_size(length), inverse, onesided)
        return core.move_axes(y, [x.ndim - 2], axes)

    listed = integers(axis if isinstance(axis, Tensor) else [-2 if axis is None else axis])
    return with_axes(listed, x.ndim, along_axis, lambda candidate: candidate < x.ndim - 1)


@converts("STFT")
def stft(
    x: Tensor, hop: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int
) -> Tensor:
    step = as_size(hop)
    size = as_size(length) if length is not None else x.sizes[1] if window is None else window.sizes[0]
    x = at_most(x, size, x.sizes[1], "a frame of {} samples does not fit in a signal of {}")
    starts = core.insert_axes(core.iota((x.sizes[1] - size) // step + 1), [1]) * step
    frames = take(x, 1, starts + core.iota(size))
    return _transform(frames if window is None else frames * along(window, 2, 4), size, 0, onesided)
