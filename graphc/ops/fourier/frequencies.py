"""The frequencies of a transform's bins, and putting the bins in their order."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Size
from graphc.ops.api import as_axes, public
from graphc.ops.fourier.transforms import as_length
from graphc.ops.math.common import as_scalar, dtype_or, factory
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor


def _frequencies(bins: Tensor, n: Size, d: float, dtype: DTypeLike | None) -> Tensor:
    if not isinstance(d, Tensor) and d == 0:
        raise located(ArgumentError, "the spacing d must not be 0")
    result = core.cast(bins, DType.float64) / (as_scalar(d, DType.float64, "d") * n)
    return core.cast(result, wanted if (wanted := dtype_or(dtype)).is_inexact else DType.float32)


@factory()
def fftfreq(n: int, d: float = 1.0, dtype: DTypeLike | None = None) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that are `d` apart."""
    bins = core.iota(length := as_length(n, "n"))
    return _frequencies(select(bins * 2 < length, bins, bins - length), length, d, dtype)


@factory()
def rfftfreq(n: int, d: float = 1.0, dtype: DTypeLike | None = None) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that are `d` apart."""
    length = as_length(n, "n")
    return _frequencies(core.iota(length // 2 + 1), length, d, dtype)


@composite("swap_halves")
def _swap_halves(x: Tensor, *, axes: tuple[int, ...], inverse: bool) -> Tensor:
    for axis in axes:
        length = x.sizes[axis]
        first = length // 2 if inverse else length - length // 2
        x = core.concat([core.slice_axis(x, axis, first, length - first), core.slice_axis(x, axis, 0, first)], axis)
    return x


@public(aliases={"dim": "axes"})
def fftshift(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    """Move the bin of frequency zero to the middle of these axes, by default all."""
    return _swap_halves(x, axes=as_axes(axes, x.ndim), inverse=False)


@public(aliases={"dim": "axes"})
def ifftshift(x: Tensor, axes: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `fftshift`, from which it differs for odd lengths."""
    return _swap_halves(x, axes=as_axes(axes, x.ndim), inverse=True)
