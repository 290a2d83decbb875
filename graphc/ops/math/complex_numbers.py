"""Taking complex numbers apart and putting them together."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.ops.api import public
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, promote, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor

__all__ = ["angle", "as_complex", "as_real", "complex", "conj", "imag", "real"]


@public()
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers with these parts."""
    return apply(prim.complex_, *promote(real, imag))


@public(method=True)
def real(x: Tensor) -> Tensor:
    """The real part."""
    return apply(prim.real, x) if x.dtype.is_complex else x


@public(method=True)
def imag(x: Tensor) -> Tensor:
    """The imaginary part of a complex tensor."""
    return apply(prim.imag, x)


@public(method=True)
def conj(x: Tensor) -> Tensor:
    """The complex conjugate."""
    return core.conj(x)


@public(method=True)
def angle(x: Tensor) -> Tensor:
    """The argument in radians: for a real number, pi if it is negative and else 0."""
    return _angle(inexact(x))


@composite("angle")
def _angle(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return apply(prim.atan2, apply(prim.imag, x), apply(prim.real, x))
    return select(x < 0, math.pi, select(x >= 0, 0, apply(prim.floor, x)))  # `floor` passes NaN on, and is flat.


@public(method=True)
def as_complex(x: Tensor) -> Tensor:
    """Complex numbers from the pairs of a last axis of size 2."""
    if not x.ndim or x.shape[-1] not in (2, -1):
        raise located(ShapeError, f"the last axis must have size 2, but x is {x.type}")
    return _as_complex(core.reshape(x, (*x.sizes[:-1], 2)))


@composite("as_complex")
def _as_complex(x: Tensor) -> Tensor:
    return apply(prim.complex_, *(core.reshape(core.slice_axis(x, x.ndim - 1, k, 1), x.sizes[:-1]) for k in (0, 1)))


@public(method=True)
def as_real(x: Tensor) -> Tensor:
    """The real and imaginary parts along a new last axis of size 2."""
    if not x.dtype.is_complex:
        raise located(DTypeError, f"takes a complex tensor, not {x.dtype.name}")
    return core.concat([core.insert_axes(part(x), [x.ndim]) for part in (real, imag)], x.ndim)
