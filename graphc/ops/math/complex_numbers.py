"""Taking complex numbers apart and putting them together."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.nodes import OpKind
from graphc.ops.api import public
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, promote, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.layouts import Layout
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor
from graphc.tracing.views import along, viewed

__all__ = ["angle", "as_complex", "as_real", "complex", "conj", "imag", "polar", "real"]


@public()
def complex(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers with these parts."""
    return apply(prim.complex_, *promote(real, imag))


@public(method=True)
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers with these magnitudes, and these arguments in radians."""
    radius, turn = map(widen, promote(abs, angle))
    return complex(radius * apply(prim.cos, turn), radius * apply(prim.sin, turn))


@public(method=True, view=True)
def real(x: Tensor) -> Tensor:
    """The real part."""
    return _part(x, prim.real, 0) if x.dtype.is_complex else x


@public(method=True, view=True)
def imag(x: Tensor) -> Tensor:
    """The imaginary part of a complex tensor."""
    return _part(x, prim.imag, 1) if x.dtype.is_complex else apply(prim.imag, x)


def _part(x: Tensor, kind: OpKind, position: int) -> Tensor:
    rank, shape = x.ndim, x.sizes
    return viewed(x, lambda whole: apply(kind, whole), lambda at: along(at.parts(), rank, position, 1).reshaped(shape))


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


@public(method=True, synonyms=["view_as_complex"], view=True)
def as_complex(x: Tensor) -> Tensor:
    """Complex numbers from the pairs of a last axis of size 2."""
    if not x.ndim or x.shape[-1] not in (2, -1):
        raise located(ShapeError, f"the last axis must have size 2, but x is {x.type}")
    return viewed(x, lambda pairs: _as_complex(core.reshape(pairs, (*pairs.sizes[:-1], 2))), Layout.paired, True)


@composite("as_complex")
def _as_complex(x: Tensor) -> Tensor:
    return apply(prim.complex_, *(core.reshape(core.slice_axis(x, x.ndim - 1, k, 1), x.sizes[:-1]) for k in (0, 1)))


@public(method=True, synonyms=["view_as_real"], view=True)
def as_real(x: Tensor) -> Tensor:
    """The real and imaginary parts along a new last axis of size 2."""
    if not x.dtype.is_complex:
        raise located(DTypeError, f"takes a complex tensor, not {x.dtype.label}")

    def paired(whole: Tensor) -> Tensor:
        return core.concat([core.insert_axes(apply(kind, whole), [x.ndim]) for kind in (prim.real, prim.imag)], x.ndim)

    return viewed(x, paired, Layout.parts)
