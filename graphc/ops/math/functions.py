"""Roots, exponentials, logarithms, and the trigonometric and hyperbolic functions. Integers are taken as float32.

Each formula is chosen to neither cancel near 0 nor overflow before its result does. A complex function has NumPy's
branch cuts.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.ops.api import public
from graphc.ops.math.common import formula_operand
from graphc.tracing import core
from graphc.tracing.arithmetic import hypotenuse, inexact, promote, promote_in_range, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import Composite
from graphc.tracing.tensor import Operand, Tensor

# fmt: off
__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "deg2rad", "erf", "exp", "expm1",
    "hypot", "log", "log1p", "log2", "log10", "rad2deg", "rsqrt", "sin", "sinh", "sqrt", "tan", "tanh",
]
# fmt: on

Function = Callable[[Tensor], Tensor]

_LARGE = 2.0**28  # Beyond this, 1 + x * x is x * x even in float64.


def _publish(name: str, doc: str | None, compute: Function) -> Function:
    def function(x: Tensor) -> Tensor:
        return compute(inexact(x))

    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return public(method=True, in_place=True)(function)


def _primitive(kind: OpKind, doc: str) -> Function:
    return _publish(kind.name, doc, lambda x: apply(kind, x))


def _with_derivative(derivative: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Function], Function]:
    """Make a formula a public composite whose derivative is `derivative(x, out)`. Both see at least float32.

    The composite has the public name, so neither can change.
    """

    def decorate(formula: Function) -> Function:
        op = Composite(lambda x: core.cast(formula(formula_operand(x)), x.dtype), formula.__name__)
        op.vjp(
            lambda grad, out, x: [
                formula_operand(grad) * core.conj(derivative(formula_operand(x), formula_operand(out)))
            ]
        )
        return _publish(formula.__name__, formula.__doc__, op)

    return decorate


sqrt = _primitive(prim.sqrt, "The square root.")
exp = _primitive(prim.exp, "e to the power of `x`.")
expm1 = _primitive(prim.expm1, "`exp(x) - 1`, accurate near 0.")
log = _primitive(prim.log, "The natural logarithm.")
log1p = _primitive(prim.log1p, "`log(1 + x)`, accurate near 0.")
sin = _primitive(prim.sin, "The sine of an angle in radians.")
cos = _primitive(prim.cos, "The cosine of an angle in radians.")
tanh = _primitive(prim.tanh, "The hyperbolic tangent.")
erf = _primitive(prim.erf, "The error function.")


@public(method=True)
def atan2(x: Tensor, y: Operand) -> Tensor:
    """The angle in [-pi, pi] of the point whose ordinate is `x` and abscissa `y`. Integers are taken as float64."""
    a, b, dtype = promote_in_range(x, y)
    if not dtype.is_inexact:
        return apply(prim.atan2, core.cast(a, DType.float64), core.cast(b, DType.float64))
    return core.cast(apply(prim.atan2, a, b), dtype)


@public(method=True, in_place=True)
def hypot(x: Tensor, y: Operand) -> Tensor:
    """`sqrt(x * x + y * y)`, without overflow or underflow on the way."""
    a, b = map(inexact, promote(x, y))
    return core.cast(hypotenuse(formula_operand(a), formula_operand(b)), a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return core.cast(formula_operand(x) * factor, inexact(x).dtype)


@public(method=True)
def deg2rad(x: Tensor) -> Tensor:
    """An angle in degrees, in radians."""
    return _scaled(x, math.pi / 180)


@public(method=True)
def rad2deg(x: Tensor) -> Tensor:
    """An angle in radians, in degrees."""
    return _scaled(x, 180 / math.pi)


def _parts(z: Tensor) -> tuple[Tensor, Tensor]:
    return apply(prim.real, z), apply(prim.imag, z)


def _times_i(z: Tensor) -> Tensor:
    real, imag = _parts(z)
    return apply(prim.complex_, -imag, real)


def _rotated(function: Function, z: Tensor) -> Tensor:
    """`function(iz) / i`, which turns a trigonometric function into its hyperbolic twin and back."""
    return -_times_i(function(_times_i(z)))


def _root_beside(z: Tensor, shift: int) -> Tensor:
    """`sqrt(z + shift)`. An imaginary part of -0 stays, since it picks the side of the branch cut."""
    if not z.dtype.is_complex:
        return sqrt(z + shift)
    real, imag = _parts(z)
    return sqrt(apply(prim.complex_, real + shift, imag))


def _cathetus(x: Tensor) -> Tensor:
    """`sqrt(1 - x * x)`, accurate near 1 and -1."""
    return _root_beside(-x, 1) * _root_beside(x, 1) if x.dtype.is_complex else sqrt((1 - x) * (1 + x))


def _odd(x: Tensor, at_magnitude: Tensor) -> Tensor:
    return select(x < 0, -at_magnitude, select(x == 0, x, at_magnitude))


def _logarithm(x: Tensor, base: float) -> Tensor:
    quotient = log(x) / math.log(base)
    if x.dtype.is_complex:
        return quotient
    whole = apply(prim.round_, quotient)  # Powers of the base are exact, so that `ceil(log2(n))` can be trusted.
    return select((base**whole == x) & (abs(quotient - whole) < 1e-4), whole, quotient)


@_with_derivative(lambda x, out: -0.5 * out * out * out)
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@_with_derivative(lambda x, out: (1 / math.log(2)) / x)
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return _logarithm(x, 2.0)


@_with_derivative(lambda x, out: (1 / math.log(10)) / x)
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return _logarithm(x, 10.0)


@_with_derivative(lambda x, out: 1 + out * out)
def tan(x: Tensor) -> Tensor:
    """The tangent of an angle in radians."""
    return _rotated(tanh, x) if x.dtype.is_complex else sin(x) / cos(x)


@_with_derivative(lambda x, out: 1 / _cathetus(x))
def asin(x: Tensor) -> Tensor:
    """The inverse sine."""
    if not x.dtype.is_complex:
        return atan2(x, _cathetus(x))
    (a, b), (c, d) = _parts(_root_beside(-x, 1)), _parts(_root_beside(x, 1))  # Kahan's formulas, here and below.
    return apply(prim.complex_, atan2(apply(prim.real, x), a * c - b * d), asinh(a * d - b * c))


@_with_derivative(lambda x, out: -1 / _cathetus(x))
def acos(x: Tensor) -> Tensor:
    """The inverse cosine."""
    if not x.dtype.is_complex:
        return atan2(_cathetus(x), x)
    (a, b), (c, d) = _parts(_root_beside(-x, 1)), _parts(_root_beside(x, 1))
    return apply(prim.complex_, 2 * atan2(a, c), asinh(b * c - a * d))


@_with_derivative(lambda x, out: 1 / (1 + x * x))
def atan(x: Tensor) -> Tensor:
    """The inverse tangent."""
    return _rotated(atanh, x) if x.dtype.is_complex else atan2(x, 1)


@_with_derivative(lambda x, out: cosh(x))
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    if x.dtype.is_complex:
        return _rotated(sin, x)
    grown, root = expm1(abs(x)), exp(0.5 * abs(x))
    return _odd(x, select(abs(x) < 20, 0.5 * (grown + grown / (grown + 1)), 0.5 * root * root))


@_with_derivative(lambda x, out: sinh(x))
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    if x.dtype.is_complex:
        return cos(_times_i(x))
    root = exp(0.5 * abs(x))
    return 0.5 * root * root + 0.5 / (root * root)


@_with_derivative(lambda x, out: 1 / (_cathetus(_times_i(x)) if x.dtype.is_complex else hypotenuse(x, 1)))
def asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    if x.dtype.is_complex:
        return _rotated(asin, x)
    size, square = abs(x), x * x
    return _odd(x, select(size < _LARGE, log1p(size + square / (1 + sqrt(1 + square))), log(size) + math.log(2)))


@_with_derivative(lambda x, out: 1 / (_root_beside(x, -1) * _root_beside(x, 1)))
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    below, above = _root_beside(x, -1), _root_beside(x, 1)
    if not x.dtype.is_complex:
        return select(x < _LARGE, log1p(x - 1 + below * above), log(x) + math.log(2))
    (a, b), (c, d) = _parts(below), _parts(above)
    return apply(prim.complex_, asinh(a * c + b * d), 2 * atan2(b, c))


@_with_derivative(lambda x, out: 1 / ((1 - x) * (1 + x)))
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    if not x.dtype.is_complex:
        return 0.5 * (log1p(x) - log1p(-x))
    real, imag = _parts(x)
    distance = hypotenuse(1 - abs(real), imag)
    magnitude = 0.25 * log1p(4 * (abs(real) / distance) / distance)
    return apply(prim.complex_, _odd(real, magnitude), 0.5 * (atan2(imag, 1 + real) + atan2(imag, 1 - real)))
