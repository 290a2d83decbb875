"""Payne and Hanek's reduction of an angle of any size: of 2 / pi, only the bits that reach the result are used."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphc.graph.dtypes import DType
from graphc.runtime.loops.lir import F64, Val, const, lift, select, table
from graphc.runtime.loops.vector_math.floats import bits

_WIDTH, _LIMBS = 24, 8  # The product has 190 bits after the point, of which 53 are unsure and 62 may cancel.
_MASK = (1 << _WIDTH) - 1
_LEADING = 3 * _WIDTH  # Zeros before the point, for the smallest angles.
_PLACES = 50 * _WIDTH


@functools.cache
def _two_over_pi() -> bytes:
    """From every limb on, two of them."""
    one = 1 << (_PLACES + 64)

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_PLACES // 4))

    number = (2 * one << _PLACES) // (16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239))
    shifts = range(_PLACES + _LEADING - 2 * _WIDTH, -1, -_WIDTH)
    return np.array([number >> shift & (1 << 2 * _WIDTH) - 1 for shift in shifts], np.int64).tobytes()


def reduced_exactly(x: Val) -> tuple[Val, Val]:
    """x - n * pi / 2 for the nearest whole n, and n modulo 4. It takes one float64 of a magnitude of at least 1."""
    mantissa, exponent = (bits(x) & (2**52 - 1)) | 2**52, ((bits(x) >> 52) & 0x7FF) - 1075
    first = exponent + (_LEADING - 2)  # The bits before this one give multiples of 4.
    start, shift = table(_two_over_pi(), DType.int64) + first // _WIDTH, _WIDTH - first % _WIDTH
    window = [(start[k] >> shift) & _MASK for k in reversed(range(_LIMBS))]
    factors, limbs, carry = [(mantissa >> _WIDTH * k) & _MASK for k in range(3)], [], lift(0)
    for place in range(_LIMBS):
        total = sum((factor * window[place - k] for k, factor in enumerate(factors[: place + 1])), carry)
        limbs.append(total & _MASK)
        carry = total >> _WIDTH
    is_above = (limbs[-1] >> (_WIDTH - 3)) & 1  # A half: then the next multiple is nearer, and the rest negative.
    quadrant, rest = (limbs[-1] >> (_WIDTH - 2)) + is_above, const(0.0, F64)
    for place, limb in enumerate(limbs):
        digits = (limb ^ -is_above) & (_MASK >> 2 * (place == _LIMBS - 1))
        rest = rest + digits.to(DType.float64) * 2.0 ** (_WIDTH * (place - _LIMBS) + 2)
    r = select((is_above == 1) ^ (x < 0.0), -rest, rest) * (math.pi / 2)
    return r + (x - x), select(x < 0.0, -quadrant, quadrant)  # An infinity gives NaN.
