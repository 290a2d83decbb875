"""log, log1p and pow."""

from __future__ import annotations

import math
from fractions import Fraction

from graphc.graph.dtypes import DType
from graphc.runtime.loops.lir import Val, const, fma, intrinsic, select
from graphc.runtime.loops.vector_math.coefficients import LOG, LOG_TAIL
from graphc.runtime.loops.vector_math.exponential import exp, exp_of_sum
from graphc.runtime.loops.vector_math.floats import (
    exact_product,
    exact_sum,
    format_of,
    from_bits,
    ln2_pieces,
    pieces,
    polynomial,
)


def _split_normal(x: Val) -> tuple[Val, Val]:
    """f and n such that x = (1 + f) * 2**n, with 1 + f between sqrt(1/2) and sqrt(2)."""
    form = format_of(x)
    unit, unsigned = 1 << form.mantissa, DType[f"u{form.integer.label}"]
    gap = round((2 - math.sqrt(2)) * unit)  # From the bits of sqrt(1/2) to those of 1.
    pattern = x.view(unsigned) + gap
    fraction = from_bits((pattern & (unit - 1)) + (form.bias * unit - gap)) - 1.0
    # Few processors convert a vector of int64, so the exponent becomes the last bits of 2**mantissa instead.
    biased = from_bits((pattern >> form.mantissa) | (form.bias + form.mantissa) * unit)
    return fraction, biased - float(unit + form.bias)


def _split(x: Val) -> tuple[Val, Val]:
    form = format_of(x)
    is_denormal = x < 2.0 ** (1 - form.bias)
    fraction, n = _split_normal(x * select(is_denormal, 2.0**form.mantissa, const(1.0, x.type)))
    return fraction, n - select(is_denormal, form.mantissa, const(0.0, x.type))


def _log_of_split(f: Val, n: Val, correction: Val | None = None) -> Val:
    # 1 + f = (1 + s) / (1 - s), and 2 s = f - s f: the leading term is then exact.
    s, (high, low) = f / (f + 2.0), ln2_pieces(f)
    square = s * s
    small = n * low if correction is None else fma(n, low, correction)
    return fma(n, high, f + fma(s, fma(square, polynomial(square, LOG[f.type.dtype]), -f), small))


def _with_special_logs(x: Val, ordinary: Val) -> Val:
    beyond = select(x == 0.0, -math.inf, const(math.nan, x.type))
    return select(x > 0.0, select(x < math.inf, ordinary, x), beyond)


def log(x: Val) -> Val:
    return _with_special_logs(x, _log_of_split(*_split(x)))


def log1p(x: Val) -> Val:
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    return select(total == 1.0, x, _with_special_logs(total, _log_of_split(*_split_normal(total), lost)))


def _long_log(x: Val) -> tuple[Val, Val]:
    """The logarithm of a float64 as a sum of two, to 63 bits: pow multiplies its error by up to 745."""
    f, n = _split(x)
    divisor, divisor_tail = exact_sum(const(2.0, x.type), f)
    s = f / divisor
    back, back_tail = exact_product(s, divisor)
    s_tail = (f - back - back_tail - s * divisor_tail) / divisor
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    # log(1 + f) = 2 s + s**3 * factor, whose derivative by s is 2 (1 + s**2 + s**4 + ...).
    two_thirds, two_thirds_tail = pieces(Fraction(2, 3), [53, 53])
    factor, factor_tail = exact_sum(const(two_thirds, x.type), square * polynomial(square, LOG_TAIL[DType.float64]))
    term, tail = exact_product(cube, factor)
    tail = fma(cube, factor_tail + two_thirds_tail, fma(fma(square_tail, s, cube_tail), factor, tail))
    tail = fma(s_tail, polynomial(square, (2.0, 2.0, 2.0)), tail)
    high, low = ln2_pieces(x)
    total, first_error = exact_sum(n * high, s + s)
    total, second_error = exact_sum(total, term)
    return exact_sum(total, fma(n, low, tail + first_error + second_error))


def _positive_power(x: Val, y: Val) -> Val:
    if x.type.dtype is DType.float32:
        logarithm = _with_special_logs(x, const(0.0, x.type)).to(DType.float64)
        logarithm += _log_of_split(*_split_normal(x.to(DType.float64)))
        return exp(logarithm * y.to(DType.float64)).to(DType.float32)
    logarithm, logarithm_tail = _long_log(x)
    product, tail = exact_product(_with_special_logs(x, logarithm), y)
    return exp_of_sum(product, select(abs(product) < 1000.0, fma(logarithm_tail, y, tail), 0.0))


def power(x: Val, y: Val) -> Val:
    """C's pow."""
    magnitude = select((abs(x) == 1.0) | (y == 0.0), 1.0, _positive_power(abs(x), y))
    is_whole, is_even = (intrinsic("floor", number) == number for number in (y, y * 0.5))
    signed = select(is_whole & ~is_even, intrinsic("copysign", magnitude, x), magnitude)
    return select((x < 0.0) & (x > -math.inf) & ~is_whole, math.nan, signed)
