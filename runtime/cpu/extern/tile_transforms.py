"""The transforms of Winograd's method, on squares of vectors that run across channels."""

from __future__ import annotations

import functools
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphc.graph.dtypes import Array, DType
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, ValLike, Var

LINE = CACHE_LINE // 4  # After each point's numbers, which would otherwise share cache sets.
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
