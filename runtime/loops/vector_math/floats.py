"""The bits of floats, and arithmetic in more precision than they have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.runtime.loops.lir import Val, const, current_module, fma

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")


class Format(NamedTuple):
    integer: DType  # Of the same width.
    mantissa: int  # The number of stored bits.
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to a whole one, which the sum then holds in its last bits."""
        return 1.5 * 2.0**self.mantissa


def format_of(x: Val) -> Format:
    return Format(DType.int32, 23, 127) if x.type.dtype is DType.float32 else Format(DType.int64, 52, 1023)


def bits(x: Val) -> Val:
    return x.view(format_of(x).integer)


def from_bits(pattern: Val) -> Val:
    return pattern.view(DType.float32 if pattern.type.dtype.itemsize == 4 else DType.float64)


def with_sign_of(magnitude: Val, x: Val) -> Val:
    """`copysign` for a `magnitude` whose sign bit is known to be clear."""
    return from_bits(bits(magnitude) | (bits(x) ^ bits(abs(x))))


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """Horner's rule. The lowest degree comes first."""
    total = const(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def pieces(number: Fraction, widths: Sequence[int]) -> list[float]:
    """Positive floats of so many significant bits, whose sum is nearly `number`. Short ones have exact multiples."""
    parts = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(number)[1] - width)
        parts.append(float(number // unit * unit))
        number %= unit
    return parts


def ln2_pieces(x: Val) -> list[float]:
    """The first, times any exponent of the dtype of `x`, is exact."""
    form = format_of(x)
    return pieces(LN2, [form.mantissa - form.bias.bit_length(), form.mantissa + 1])


def exact_sum(large: Val, small: Val) -> tuple[Val, Val]:
    """The rounded sum and its error. `large` must be zero, or have an exponent that is at least that of `small`."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Val, b: Val) -> tuple[Val, Val]:
    """The rounded product of two float64 and its error."""
    product = a * b
    if current_module().target.has_fma:
        return product, fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Val) -> tuple[Val, Val]:
    high = from_bits((bits(x) + 2**26) & -(2**27))
    return high, x - high
