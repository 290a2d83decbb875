"""exp, and the functions that are built on it."""

from __future__ import annotations

import math

from graphc.graph.dtypes import DType
from graphc.runtime.loops.lir import Val, const, fma, intrinsic, maximum, minimum, select
from graphc.runtime.loops.vector_math.coefficients import ERF, ERF_SLOPE, EXP, EXPM1, LOG_ERFC
from graphc.runtime.loops.vector_math.floats import bits, format_of, from_bits, ln2_pieces, polynomial, with_sign_of

_LN2 = math.log(2)


def _clamped(x: Val, low: float, high: float) -> Val:
    return minimum(high, maximum(low, x))  # In this order of operands, NaN passes.


def _doublings(x: Val, step: float, offset: int) -> tuple[Val, Val]:
    """n = round(x / step), and n + offset in the exponent field of an integer."""
    form = format_of(x)
    shifted = fma(x, 1 / step, form.rounder + offset)
    return shifted - (form.rounder + offset), bits(shifted) << form.mantissa


def _reduced(x: Val, may_be_positive: bool = True) -> tuple[Val, Val, Val, Val]:
    """exp(x) = exp(r - n * low) * scale * rest, where `low` is the second of `ln2_pieces`. Returns r, n, scale, rest.

    2**n takes two factors to reach from zero to infinity. Only the last product can then be denormal, and far below
    that range it is plain zero, which costs no processor any extra time.
    """
    form = format_of(x)
    lowest, rest = -(form.bias + 2 * form.mantissa) * _LN2, const(2.0 ** -(3 * form.mantissa), x.type)
    if not may_be_positive:
        n, exponent = _doublings(x := maximum(lowest, x), _LN2, form.bias + 3 * form.mantissa)
        return fma(n, -ln2_pieces(x)[0], x), n, from_bits(exponent), rest
    x = _clamped(x, lowest, (form.bias + 1.25) * _LN2)
    n, exponent = _doublings(x, _LN2, 2 * form.bias)
    rest = select(bits(x) < 0, rest, 2.0)
    return fma(n, -ln2_pieces(x)[0], x), n, from_bits(exponent - bits(rest)), rest


def exp(x: Val, may_be_positive: bool = True) -> Val:
    r, n, scale, rest = _reduced(x, may_be_positive)
    return polynomial(fma(n, -ln2_pieces(x)[1], r), (1.0, *EXP[x.type.dtype])) * scale * rest


def exp_of_sum(x: Val, tail: Val) -> Val:
    """exp(x + tail) for a tiny `tail`, closely enough that a representable result is exact."""
    head, n, scale, rest = _reduced(x)
    tail = fma(n, -ln2_pieces(x)[1], tail)
    r = head + tail
    return (head + fma(r * r, polynomial(r, EXPM1[x.type.dtype]), tail) + 1.0) * scale * rest


def expm1(x: Val) -> Val:
    form, (high, low) = format_of(x), ln2_pieces(x)
    clamped = _clamped(x, -2 * form.mantissa * _LN2, (form.bias + 1.25) * _LN2)
    n, exponent = _doublings(clamped, _LN2, form.bias - 1)
    r = fma(n, -low, fma(n, -high, clamped))
    half_scale = from_bits(exponent)  # 2**n itself may overflow where the result does not.
    half = fma(fma(r * r, polynomial(r, EXPM1[x.type.dtype]), r), half_scale, half_scale - 0.5)
    return select(abs(x) < 2.0 ** -(form.mantissa + 2), x, half + half)


def tanh(x: Val) -> Val:
    """t / (t + 2) with t = expm1(2 |x|), which is odd and never beyond 1. The division hides a sloppy reduction."""
    form = format_of(x)
    size = minimum(form.mantissa * _LN2, abs(x))
    n, exponent = _doublings(size, _LN2 / 2, form.bias)
    r, scale = fma(n, -_LN2 / 2, size), from_bits(exponent)
    doubled = [coefficient * 2 ** (degree + 1) for degree, coefficient in enumerate((1.0, *EXPM1[x.type.dtype]))]
    t = fma(scale * r, polynomial(r, doubled), scale - 1.0)
    return with_sign_of(t / (t + 2.0), x)


def erf(x: Val) -> Val:
    dtype = x.type.dtype
    if dtype is DType.float32:
        # Unlike a quotient of polynomials, this form damps rounding errors as it nears 1, and never exceeds it.
        x = _clamped(x, -5.0, 5.0)
        slope = fma(x, polynomial(x * x, ERF_SLOPE[dtype]), x)
        return slope / intrinsic("sqrt", fma(slope, slope, 1.0))
    size = minimum(6.0, abs(x))
    near = fma(size, polynomial(size * size, ERF[dtype]), size)
    return with_sign_of(select(size < 1.0, near, 1.0 - exp(polynomial(size - 1.0, LOG_ERFC[dtype]))), x)
