"""Fourier transforms. A last axis holds the real part, and any imaginary one."""

from __future__ import annotations

from typing import Any

from graphc import fft
from graphc.graph import primitives as prim
from graphc.nn.functional.support import along
from graphc.onnx.operands import integers, with_axes
from graphc.onnx.operators.registry import converts
from graphc.ops.fourier.frames import frames_of
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.precision import widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

_FAR_BELOW_ROUNDING = 2.0**-56


def _transform(x: Tensor, axis: int, length: Any, inverse: int, onesided: int) -> Tensor:
    last = x.ndim - 1
    parts = core.unbind(widen(x) if x.sizes[-1] == 1 else core.pad_axis(widen(x), last, 0, 2), last)
    signal = apply(prim.complex_, *parts) if parts[1:] else parts[0]
    if inverse and onesided:
        return core.cast(core.insert_axes(fft.irfft(signal, length, axis), [last]), x.dtype)
    y = (fft.ifft if inverse else fft.fft)(signal, length, axis)
    y = core.slice_axis(y, axis, 0, y.sizes[axis] // 2 + 1) if onesided else y
    return core.cast(core.stack(apply(prim.real, y), apply(prim.imag, y), axis=last), x.dtype)


@converts("DFT")
def dft(
    x: Tensor, length: Tensor | None = None, axis: Tensor | int | None = None, *, inverse: int, onesided: int
) -> Tensor:
    def along_axis(axes: tuple[int, ...]) -> Tensor:
        return _transform(x, axes[0], None if length is None else as_size(length), inverse, onesided)

    def is_possible(candidate: int) -> bool:
        too_few = (0, 1) if inverse and onesided else (0,)
        return candidate < x.ndim - 1 and (length is not None or x.sizes[candidate] not in too_few)

    listed = integers(axis if isinstance(axis, Tensor) else [-2 if axis is None else axis])
    return with_axes(listed, x.ndim, along_axis, is_possible)


@converts("STFT")
def stft(
    x: Tensor, hop: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int
) -> Tensor:
    x = core.insert_axes(x, [2]) if x.ndim == 2 else x  # ONNX Runtime takes a matrix as real signals.
    size = as_size(length) if length is not None else x.sizes[1] if window is None else window.sizes[0]
    frames = frames_of(x, axis=1, size=size, hop=as_size(hop))
    return _off_zero(_transform(frames if window is None else frames * along(window, 2, 4), 2, size, 0, onesided))


def _off_zero(spectra: Tensor) -> Tensor:
    """A part that cancels exactly becomes positive, by far less than a rounding error of its frame.

    Exporters write a phase as `Atan(imag / real)`, turned by pi as `imag > 0` says. That is NaN or -pi for an exact 0,
    and works only because ONNX Runtime's transform is never that exact.
    """
    largest = core.reduce(abs(core.detach(spectra)), "max", [2, 3], keepdim=True)
    return spectra + select(spectra == 0, largest * _FAR_BELOW_ROUNDING, 0)
