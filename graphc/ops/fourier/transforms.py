"""The discrete Fourier transforms: six kinds, each along one axis, two, or any number."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Expr, Size, min_size, product
from graphc.ops.api import as_axes, public
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.matrices import real_part
from graphc.tracing.mode import mode
from graphc.tracing.precision import widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

_SCALED = {"backward": (0.0, 1.0), "ortho": (0.5, 0.5), "forward": (1.0, 0.0)}  # Powers of 1 / n: there and back.


def _resized(x: Tensor, axis: int, size: Size) -> Tensor:
    return core.pad_axis(core.slice_axis(x, axis, 0, min_size(size, x.sizes[axis])), axis, 0, size)


def _scaled(x: Tensor, factor: Tensor, real_where: Tensor | None = None) -> Tensor:
    """Times a real factor, part by part."""
    real, imag = (apply(part, x) * core.cast(factor, x.dtype.real) for part in (prim.real, prim.imag))
    return apply(prim.complex_, real, imag if real_where is None else select(real_where, 0, imag))


def _is_own_mirror(x: Tensor, axis: int, length: Size) -> Tensor:
    """Whether a bin is the first or the middle one, which are real in the spectrum of a real signal."""
    bins = core.positions(x.sizes, axis)
    return (bins == 0) | (bins * 2 == length)


@composite("fourier")
def _fourier(
    x: Tensor, *, axes: tuple[int, ...], sizes: tuple[Size, ...], half: str, inverse: bool, power: float
) -> Tensor:
    """`half` says which of "x" and "result", if any, holds half a spectrum along the last of the axes."""
    last, length = axes[-1], sizes[-1]
    for axis, size in zip(axes, sizes, strict=True):
        if not isinstance(size, int):
            x = core.check(x, core.scalar(size, DType.int64) < 1, "shape", "cannot transform {} elements", size)
        x = _resized(x, axis, size // 2 + 1 if half == "x" and axis == last else size)
    is_real = half != "x" and not x.dtype.is_complex
    x, factor = core.cast(x, x.dtype.complex), core.scalar(product(sizes), DType.float64) ** -power
    transform = functools.partial(apply, prim.fft, inverse=inverse)
    if is_real:
        x = core.slice_axis(transform(x, axis=last), last, 0, length // 2 + 1 if half else length)
        x = _scaled(x, factor, _is_own_mirror(x, last, length))
    for axis in axes[:-1] if half or is_real else axes:
        x = transform(x, axis=axis)
    if half == "x":  # The other bins also stand for their mirror images, whose terms are the conjugates.
        is_own = _is_own_mirror(x, last, length)
        x = _scaled(x, select(is_own, factor, 2 * factor), is_own)
        return real_part(transform(core.pad_axis(x, last, 0, length), axis=last))
    return _scaled(x, factor) if power and not is_real else x


def _is_integer(n: Any) -> bool:
    return isinstance(n, Expr) or hasattr(n, "__index__")


def as_length(n: Any, what: str) -> Size:
    size = as_size(n) if _is_integer(n) else 0
    if isinstance(size, int) and size < 1:
        raise located(ArgumentError, f"{what} must be a positive integer, not {n!r}")
    return size


def _transform(x: Tensor, lengths: Any, axes: Any, norm: str | None, *, half: str, inverse: bool) -> Tensor:
    if (norm := "backward" if norm is None else norm) not in _SCALED:
        raise located(ArgumentError, f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    for what, given in (("s", lengths), ("axes", axes)):
        if given is not None and not (isinstance(given, Sequence) and all(map(_is_integer, given))):
            raise located(ArgumentError, f"{what} must hold integers, but it is {given!r}")
    axes = range(-(x.ndim if lengths is None else len(lengths)), 0) if axes is None else axes
    if not (x.ndim and axes):
        raise located(ShapeError, f"needs an axis to transform, but x is {x.type} and the axes are {list(axes)}")
    axes = as_axes(axes, x.ndim)
    if lengths is None:
        lengths = [2 * x.sizes[a] - 2 if half == "x" and a == axes[-1] else x.sizes[a] for a in axes]
    elif len(lengths) != len(axes):
        raise located(ArgumentError, f"s has {len(lengths)} lengths, but there are {len(axes)} axes")
    if half == "result" and x.dtype.is_complex:
        raise located(DTypeError, f"takes a real tensor, not {x.dtype.label}")
    sizes = tuple(as_length(n, "the length of a transform") for n in lengths)
    x = widen(x if x.dtype.is_inexact else core.cast(x, mode.default_dtype))
    return _fourier(x, axes=axes, sizes=sizes, half=half, inverse=inverse, power=_SCALED[norm][inverse])


def _family(name: str, summary: str, **kind: Any) -> list[Callable[..., Tensor]]:
    def one(x: Tensor, n: int | None = None, axis: int | None = -1, norm: str = "backward") -> Tensor:
        """{} `n` is the signal's length, to which the input is cut or padded with zeros.

        `norm` says which direction divides by it: "backward", "forward", or with "ortho" both by its root.
        """
        return _transform(x, None if n is None else [n], [-1 if axis is None else axis], norm, **kind)

    def two(
        x: Tensor, s: Sequence[int] | None = None, axes: Sequence[int] | None = (-2, -1), norm: str = "backward"
    ) -> Tensor:
        """`{1}` along the second of two axes and the complex transform along the first, with the lengths `s`."""
        if x.ndim < 2 or any(isinstance(given, Sequence) and len(given) != 2 for given in (s, axes)):
            raise located(ShapeError, f"needs two axes, but x is {x.type}, s is {s} and the axes are {axes}")
        return _transform(x, s, axes, norm, **kind)

    def many(
        x: Tensor, s: Sequence[int] | None = None, axes: Sequence[int] | None = None, norm: str = "backward"
    ) -> Tensor:
        """`{1}2` for any number of axes: by default all, or the last `len(s)`."""
        return _transform(x, s, axes, norm, **kind)

    members: dict[str, Callable[..., Tensor]] = {name: one, f"{name}2": two, f"{name}n": many}
    for title, function in members.items():
        function.__name__ = function.__qualname__ = title
        function.__doc__ = (function.__doc__ or "").format(summary, name)
        function.__code__ = function.__code__.replace(co_name=title)
    return [public(aliases={} if member is one else {"dim": "axes"})(member) for member in members.values()]


fft, fft2, fftn = _family("fft", "The discrete Fourier transform along an axis.", half="", inverse=False)
ifft, ifft2, ifftn = _family("ifft", "The inverse of `fft`.", half="", inverse=True)
rfft, rfft2, rfftn = _family(
    "rfft", "The first `n // 2 + 1` bins of a real signal's `fft`.", half="result", inverse=False
)
irfft, irfft2, irfftn = _family("irfft", "The inverse of `rfft`, by default of an even length.", half="x", inverse=True)
hfft, hfft2, hfftn = _family(
    "hfft", "The real `fft` of a Hermitian signal, given its first half.", half="x", inverse=False
)
ihfft, ihfft2, ihfftn = _family("ihfft", "The inverse of `hfft`.", half="result", inverse=True)
