"""sin, cos and atan2."""

from __future__ import annotations

import math
from fractions import Fraction

from graphc.graph.dtypes import DType
from graphc.runtime.loops.lir import (
    Type,
    Val,
    Var,
    any_lane,
    call,
    const,
    current_module,
    fma,
    load,
    loop,
    scratch,
    select,
    store,
    subroutine,
    when,
)
from graphc.runtime.loops.vector_math.coefficients import ATAN, COS, SIN, WIDE_SIN
from graphc.runtime.loops.vector_math.floats import PI, bits, format_of, from_bits, pieces, polynomial, with_sign_of
from graphc.runtime.loops.vector_math.huge_angles import reduced_exactly

# Beyond these, reducing the argument takes more bits of pi than a few floats hold.
_LARGEST_INLINE = {DType.float32: 2.0**17, DType.float64: 2.0**20}


def sin(x: Val) -> Val:
    if x.type.dtype is DType.float32 and current_module().target.has_fma:
        # Over half a turn one polynomial serves. The same would be too rough for cos, whose peak is at zero.
        r, half_turns = _reduced(x, PI)
        return _completed("sin", x, _negated_if_odd(_sine(r, WIDE_SIN[DType.float32]), half_turns))
    return _completed("sin", x, _by_quadrant(x, 0))


def cos(x: Val) -> Val:
    return _completed("cos", x, _by_quadrant(x, 1))


def _reduced(x: Val, step: Fraction) -> tuple[Val, Val]:
    """x - n * step for the nearest whole n, and an integer that ends in the bits of n."""
    form = format_of(x)
    shifted = fma(x, float(1 / step), form.rounder)
    n = shifted - form.rounder
    for piece in pieces(step, [form.mantissa + 1] * 3 if current_module().target.has_fma else [33, 33, 33, 53]):
        x = fma(n, -piece, x)
    return x, bits(shifted)


def _sine(r: Val, coefficients: tuple[float, ...]) -> Val:
    square = r * r
    cube = fma(square, r, 0.0)  # Never -0, whose product with the negative polynomial would turn sin(-0) into +0.
    return fma(cube, polynomial(square, coefficients), r)


def _negated_if_odd(x: Val, n: Val) -> Val:
    return from_bits(bits(x) ^ (n << (8 * x.type.dtype.itemsize - 1)))


def _by_quadrant(x: Val, ahead: int) -> Val:
    """sin(x + ahead * pi / 2)"""
    dtype = x.type.dtype
    if dtype is DType.float32 and not current_module().target.has_fma:
        return _by_quadrant(x.to(DType.float64), ahead).to(dtype)
    r, quadrant = _reduced(x, PI / 2)
    return _turned_sine(r, quadrant + ahead)


def _turned_sine(r: Val, quadrant: Val) -> Val:
    """sin(r + quadrant * pi / 2), for an `r` of at most pi / 4."""
    dtype = r.type.dtype
    is_odd = quadrant << (8 * dtype.itemsize - 1) < 0
    return _negated_if_odd(select(is_odd, polynomial(r * r, (1.0, *COS[dtype])), _sine(r, SIN[dtype])), quadrant >> 1)


def _completed(name: str, x: Val, inline: Val) -> Val:
    """`inline`, except in lanes with a huge argument, which take the C library or a long reduction."""
    dtype, lanes = x.type.dtype, x.type.lanes

    def lane_by_lane(arguments: Val) -> Val:
        if not current_module().target.has_libm:
            r, quadrant = reduced_exactly(arguments.to(DType.float64))
            return _turned_sine(r, quadrant + int(name == "cos")).to(dtype)
        cells = scratch(dtype, lanes)
        store(cells, arguments)
        for lane in loop(lanes):
            cells[lane] = call(name + "f" * (dtype is DType.float32), Type(dtype), cells[lane])
        return load(cells, lanes)

    result, is_huge = Var(inline), abs(x) > _LARGEST_INLINE[dtype]
    with when(any_lane(is_huge), rarely=True):
        result.value = select(is_huge, subroutine(f"huge_{name}_{x.type}", lane_by_lane, x.type, x), inline)
    return result.value


def atan2(y: Val, x: Val) -> Val:
    is_steep, is_left = abs(y) > abs(x), bits(x) < 0
    small, large = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    # Equal sizes include 0 / 0 and inf / inf.
    ratio = select(small == large, select(small == 0.0, 0.0, const(1.0, x.type)), small / large)
    square = ratio * ratio
    angle = select(ratio == 1.0, math.pi / 4, fma(ratio * square, polynomial(square, ATAN[x.type.dtype]), ratio))
    quarter_turns = select(is_steep, 1.0, select(is_left, 2.0, const(0.0, x.type)))
    high, low = pieces(PI / 2, [format_of(x).mantissa + 1] * 2)
    turned = fma(quarter_turns, low, select(is_steep ^ is_left, -angle, angle))
    return with_sign_of(fma(quarter_turns, high, turned), y)
