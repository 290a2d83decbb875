"""The random ops of eager mode, in NumPy: the numbers of `random_bits`, in pieces that stay in the cache.

Op by op, their formulas would make a dozen passes over memory, with temporaries of eight times the result's size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np

from graphc.graph.arrays import quiet
from graphc.graph.dtypes import Array, DType
from graphc.graph.sizes import Size
from graphc.graph.types import MAX_RANK
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.mode import mode

GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # A shift and a factor each.
LAST_SHIFT = 31
PRECISIONS = {DType.float64: 53, DType.float32: 24, DType.float16: 11, DType.bfloat16: 8}

_PIECE = 1 << 14
_ALL_BITS = 2**64 - 1
_STEPS = np.arange(_PIECE, dtype=np.uint64) * np.uint64(GOLDEN_GAMMA)
_ROUNDS = [(np.uint64(shift), np.uint64(factor)) for shift, factor in MIXING_ROUNDS]


def is_drawn_in_numpy(shape: Sequence[Size]) -> TypeGuard[tuple[int, ...]]:
    """A shape that no tensor can have is left to the formula, whose ops say what is wrong with it."""
    sizes = [size for size in shape if isinstance(size, int) and size > 0]
    is_on_host = in_dynamic_mode() and not (mode.device and mode.device[0])
    return is_on_host and len(sizes) == len(shape) <= MAX_RANK and math.prod(sizes) < 2**58


def converted(piece: Array, dtype: DType) -> Array:
    """As `cast` does it, which takes bfloat16 through float32."""
    return (piece.astype(np.float32) if dtype is DType.bfloat16 else piece).astype(dtype.numpy, copy=False)


def in_pieces(shape: tuple[int, ...], dtype: DType, draw: Callable[[range], Array]) -> Array:
    """An array of what `draw` gives for each range of its row-major positions."""
    result = np.empty(shape, dtype.numpy)
    flat, context = result.reshape(-1), quiet()
    for start in range(0, flat.size, _PIECE):
        stop = min(start + _PIECE, flat.size)
        flat[start:stop] = context.run(converted, context.run(draw, range(start, stop)), dtype)
    return result


def leading_bits(key: int, positions: range, count: int) -> Array:
    """The first `count` of the 64 random bits at each position."""
    for shift, factor in MIXING_ROUNDS:
        key = (key ^ key >> shift) * factor & _ALL_BITS
    first = (key ^ key >> LAST_SHIFT) + positions.start * GOLDEN_GAMMA
    bits: Array = _STEPS[: len(positions)] + np.uint64(first & _ALL_BITS)
    shifted = np.empty_like(bits)
    for distance, multiplier in _ROUNDS:
        bits ^= np.right_shift(bits, distance, shifted)
        bits *= multiplier
    if count > LAST_SHIFT:  # This step leaves the bits before that place as they are.
        bits ^= np.right_shift(bits, np.uint64(LAST_SHIFT), shifted)
    return np.right_shift(bits, np.uint64(64 - count), shifted)


def unit(key: int, positions: range, dtype: DType) -> Array:
    """Uniform in [0, 1). The result is float32 for half precision."""
    precision = PRECISIONS[dtype]
    whole = leading_bits(key, positions, precision).view(np.int64)
    drawn = whole.astype(np.float64) if dtype is DType.float64 else whole.astype(np.int32).astype(np.float32)
    drawn *= 2.0**-precision
    return drawn


def uniform(key: int, positions: range, low: Array, high: Array, dtype: DType) -> Array:
    """Uniform in [low, high), computed in the bounds' dtype and rounded to a real `dtype`."""
    drawn = unit(key, positions, DType.float64 if low.dtype == np.float64 else DType.float32)
    if math.isinf(span := high - low):
        drawn = (low / 2 + (high / 2 - low / 2) * drawn) * 2
    else:
        drawn *= span
        drawn += low
    drawn = converted(drawn, dtype)
    drawn[drawn == converted(high, dtype)] = converted(low, dtype)
    return drawn


def standard_normal(key: int, positions: range, dtype: DType) -> Array:
    """Box-Muller's real part, in float32 or float64."""
    radius, angle = unit(key, positions, dtype), unit(key ^ _ALL_BITS, positions, dtype)
    np.log(np.subtract(1, radius, radius), radius)
    radius *= -2
    angle *= 2 * math.pi
    np.sqrt(radius, radius)
    radius *= np.cos(angle, angle)
    return radius
