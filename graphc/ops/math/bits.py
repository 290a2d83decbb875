"""Shifts and common divisors of integers, and the sign, exponent and last digit of floating-point numbers."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, located
from graphc.ops.api import public
from graphc.ops.math.conversion import finfo
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, promote, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import while_loop
from graphc.tracing.mode import mode
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Operand, Tensor

# fmt: off
__all__ = [
    "bitwise_left_shift", "bitwise_right_shift", "copysign", "frexp", "gcd", "lcm", "ldexp", "nextafter", "signbit",
]
# fmt: on

_SUBNORMAL_SHIFT = 64  # Binary places that make any subnormal number normal.


def _bits(x: Tensor, family: str = "int") -> Tensor:
    return core.bitcast(x, DType[f"{family}{8 * x.dtype.itemsize}"])


def _integers(x: Tensor, y: Operand) -> tuple[Tensor, Tensor]:
    a, b = promote(x, y)
    if not a.dtype.is_integer:
        raise located(DTypeError, f"takes integers, not {a.dtype.label}")
    return a, b


@public(method=True, in_place=True)
def bitwise_left_shift(x: Tensor, y: Operand, is_arithmetic: bool = True, out: Tensor | None = None) -> Tensor:
    """`x << y`, which is the same with or without `is_arithmetic`."""
    return x << y


@public(method=True, in_place=True)
def bitwise_right_shift(x: Tensor, y: Operand, is_arithmetic: bool = True, out: Tensor | None = None) -> Tensor:
    """`x >> y`. The places on the left are filled with the sign if `is_arithmetic`, and else with zeros."""
    if is_arithmetic:
        return x >> y
    _integers(x, 0)
    if isinstance(y, Tensor):
        y = core.cast(minimum(core.cast(y, DType.uint64), 64), _bits(x, "uint").dtype)
    return core.bitcast(_bits(x, "uint") >> y, x.dtype)


@public(method=True, in_place=True)
def gcd(x: Tensor, y: Operand) -> Tensor:
    """The greatest common divisor, which is not negative. That of 0 and 0 is 0."""
    a, b = _integers(x, y)
    zeros = a & b & 0  # The loop's variables have the result's shape from the start.

    def step(pair: list[Tensor]) -> list[Tensor]:
        a, b = pair
        return [select(b == 0, a, b), select(b == 0, b, apply(prim.mod, a, b))]

    return abs(while_loop(lambda pair: core.reduce(pair[1] != 0, "max"), step, [a | zeros, b | zeros])[0])


@public(method=True, in_place=True)
def lcm(x: Tensor, y: Operand) -> Tensor:
    """The least common multiple, which is not negative. With a 0, it is 0."""
    a, b = _integers(x, y)
    return abs(apply(prim.floordiv, a, gcd(a, b)) * b)


@public(method=True)
def signbit(x: Tensor) -> Tensor:
    """Whether the sign is a minus, as also that of -0.0 is."""
    if x.dtype.is_complex:
        raise located(DTypeError, f"takes real numbers, not {x.dtype.label}")
    return (_bits(x) if x.dtype.is_float else x) < 0


@public(method=True, in_place=True)
def copysign(x: Tensor, y: Operand) -> Tensor:
    """The magnitude of `x` with the sign of `y`."""
    if not isinstance(y, Tensor):
        y = promote(core.scalar(0, DType.float64), y)[1]
    elif x.dtype.is_float and y.dtype.is_float:
        x, y = promote(x, y)
    return select(signbit(x) ^ signbit(y), x if x.dtype.kind in "bu" else -x, x)


@public(method=True)
def nextafter(x: Tensor, y: Operand) -> Tensor:
    """The first number after `x`, on the way to `y`, that the dtype holds. It has no gradient."""
    return _nextafter(*map(core.detach, promote(floating(x), y)))


@composite("nextafter")
def _nextafter(x: Tensor, y: Tensor) -> Tensor:
    bits, other = _bits(x), _bits(y)
    least = (other & core.integer_range(bits.dtype)[0]) | 1
    moved = select(x == 0, least, select((x < y) == (x > 0), bits + 1, bits - 1))
    return select((x < y) | (x > y), core.bitcast(moved, x.dtype), select(x == y, y, math.nan))


@public(method=True, in_place=True)
def ldexp(x: Tensor, y: Tensor) -> Tensor:
    """`x * 2**y`, even where the power alone would overflow. It is float64 if either is, else of the default dtype."""
    dtype = DType.float64 if DType.float64 in (x.dtype, y.dtype) else mode.default_dtype
    return _ldexp(core.cast(x, dtype), core.cast(y, dtype))


@composite("ldexp")
def _ldexp(x: Tensor, y: Tensor) -> Tensor:
    wide, y = widen(x), widen(y)
    limit = 3 * (math.frexp(finfo(wide.dtype).max)[1] - 4)  # It takes any number out of range, and its thirds none.
    y = minimum(maximum(y, -limit), limit)
    third = apply(prim.round_, core.detach(y) / 3)
    return core.cast(wide * 2.0**third * 2.0**third * 2.0 ** (y - 2 * third), x.dtype)


@public(method=True)
def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mantissa, of a magnitude in [0.5, 1), and the exponent for which `x` is `mantissa * 2**exponent`."""
    exponent = _exponent(widen(floating(x)))
    return core.cast(_ldexp(widen(x), -exponent), x.dtype), core.cast(exponent, x.dtype)


@composite("binary_exponent")
def _exponent(x: Tensor) -> Tensor:
    info, size = finfo(x.dtype), abs(x)
    digits, bias = 1 - math.frexp(info.eps)[1], math.frexp(info.max)[1] - 2
    is_subnormal = size < info.tiny
    stored = _bits(select(is_subnormal, size * 2.0**_SUBNORMAL_SHIFT, size)) >> digits
    exponent = select(is_subnormal, stored - _SUBNORMAL_SHIFT, stored) - bias
    return core.cast(select((size > 0) & (size < math.inf), exponent, 0), x.dtype)
