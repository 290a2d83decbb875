"""The transforms of Winograd's method, on squares of vectors that run across channels."""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from graphc.graph.dtypes import Array, DType
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, ValLike, Var

LINE = CACHE_LINE // 4  # After each point's numbers, which would otherwise share cache sets.
WIDEST_RANGE = 1024.0  # Of magnitudes that share a transform. It costs the smaller ones ten of their 24 bits.
Square: TypeAlias = tuple[Val, ValLike, ValLike]  # An address, and the strides of rows and columns.


def _weighted(factors: Sequence[float], vectors: Sequence[Val]) -> Val:
    terms = sorted(((float(f), x) for f, x in zip(factors, vectors, strict=True) if f), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for factor, vector in terms[1:]:
        total = total + vector if factor == 1 else total - vector if factor == -1 else lir.fma(vector, factor, total)
    return total


def evaluate(matrix: Array, vectors: Sequence[Val]) -> list[Val]:
    """The rows for opposite points share their even and their odd terms."""
    rows = [_weighted(matrix[0], vectors)]
    for row in matrix[1:-1:2]:
        even, odd = (_weighted(row[parity::2], vectors[parity::2]) for parity in (0, 1))
        rows += [even + odd, even - odd]
    return [*rows, _weighted(matrix[-1], vectors)]


def interpolate(matrix: Array, vectors: Sequence[Val]) -> list[Val]:
    pairs = list(zip(vectors[1:-1:2], vectors[2:-1:2], strict=True))
    shared = [[vectors[0], *(sign(*pair) for pair in pairs), vectors[-1]] for sign in (operator.add, operator.sub)]
    return [_weighted([row[0], *row[1:-1:2], row[-1]], shared[power % 2]) for power, row in enumerate(matrix)]


def transform_across(
    apply: Callable[[Array, Sequence[Val]], list[Val]], matrix: Array, channels: ValLike, source: Square, target: Square
) -> Val:
    """Apply a matrix down the columns and then along the rows. Returns whether an interpolated one is not finite."""
    (height, side), lanes = matrix.shape, lir.current_module().target.lanes(DType.float32)

    def body(
        channels: Val, source: Val, row_in: Val, column_in: Val, target: Val, row_out: Val, column_out: Val
    ) -> Val:
        halfway, total = (
            lir.scratch(DType.float32, height * side * lanes),
            Var(lir.const(0, lir.Type(DType.float32, lanes))),
        )
        for channel in lir.loop(0, channels, lanes):
            for column in lir.loop(side):
                top = source + (channel + column * column_in)
                for place, vector in enumerate(apply(matrix, [lir.load(top + row_in * k, lanes) for k in range(side)])):
                    lir.store(halfway + (column + place * side) * lanes, vector)
            for row in lir.loop(height):
                vectors = apply(matrix, [lir.load(halfway + (row * side + k) * lanes, lanes) for k in range(side)])
                for place, vector in enumerate(vectors):
                    lir.store(target + (channel + row * row_out + column_out * place), vector)
                if apply is interpolate:
                    total.value += functools.reduce(operator.add, vectors)
        return lir.any_lane(total.value - total.value != 0)

    name = f"{apply.__name__}_{zlib.crc32(matrix.tobytes()):x}"
    is_spoilt: Val = lir.subroutine(name, body, lir.BOOL, channels, *source, *target)
    return is_spoilt


def _magnitudes(start: Val, count: ValLike) -> Val:
    """The largest in each lane, of `count` numbers that fill whole vectors."""
    lanes = lir.current_module().target.lanes(DType.float32)
    largest = Var(lir.const(0, lir.Type(DType.int32, lanes)))
    for offset in lir.loop(0, count, lanes):  # As integers they are in the same order, and cheaper to compare.
        largest.value = lir.maximum(largest.value, abs(lir.load(start + offset, lanes)).view(DType.int32))
    return largest.value


def _pixels(square: Square, side: int) -> Iterator[tuple[Val, Val]]:
    start, down, across = square
    return ((i * side + j, start + (i * down + j * across)) for i in lir.loop(side) for j in lir.loop(side))


def largest_in(square: Square, side: int, count: ValLike) -> Val:
    largest = Var(lir.const(0, lir.Type(DType.int32)))
    for _, pixel in _pixels(square, side):
        largest.value = lir.maximum(largest.value, lir.fold_lanes(_magnitudes(pixel, count), lir.maximum))
    return largest.value.view(DType.float32)


def is_uneven(square: Square, side: int, count: int, *, minds_zeros: bool) -> Val:
    """Whether all numbers of some pixel are so far below the tile's largest that its rounding would drown them."""
    lanes = lir.current_module().target.lanes(DType.float32)
    each, top = lir.scratch(DType.int32, side * side * lanes), Var(lir.const(0, lir.Type(DType.int32, lanes)))
    for number, pixel in _pixels(square, side):
        lir.store(each + number * lanes, found := _magnitudes(pixel, count))
        top.value = lir.maximum(top.value, found)
    least = lir.fold_lanes(top.value, lir.maximum).view(DType.float32) * (1 / WIDEST_RANGE)
    is_drowned = Var(lir.const(False, lir.BOOL))
    for number in lir.loop(side * side):
        found = lir.load(each + number * lanes, lanes).view(DType.float32)
        matters = minds_zeros or lir.any_lane(found != 0.0) | (least > WIDEST_RANGE)
        is_drowned.value |= ~lir.any_lane(found >= least) & matters
    return is_drowned.value
