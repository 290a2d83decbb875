"""Attention for one query, with keys in the lanes. A step of text generation has too few queries to fill them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.runtime.cpu.extern.computed import Expression
from graphc.runtime.cpu.extern.kernel import StridedArray
from graphc.runtime.cpu.extern.products import fill
from graphc.runtime.loops import lir
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.lir import Val, Var

LONGEST_ROW = 512  # Of keys and of values. The code is unrolled along it.
_KEYS = 256  # At a time.
_HELD = 8  # Vectors of the result that stay in registers.
_AHEAD = 8  # Rows. Those of a cache are too far apart for the processor to fetch them by itself.


def _lane_sums(vectors: list[Val]) -> Val:
    """Lane k is the sum of vector k."""
    lanes = vectors[0].type.lanes
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [
            lir.shuffle(a, b, range(0, 2 * lanes, 2)) + lir.shuffle(a, b, range(1, 2 * lanes, 2)) for a, b in pairs
        ]
    return vectors[0]


def _row(matrix: StridedArray, number: Val, columns: Sequence[int], lanes: int) -> list[Val]:
    start = matrix.address + number * matrix.strides[0]
    for column in columns:
        lir.prefetch(start + (_AHEAD * matrix.strides[0] + column))
    return [lir.load(start + column, lanes) for column in columns]


def _products(query: Val, key: StridedArray, first: Val, last: Val, lanes: int) -> Val:
    """With the keys from `first` on. Those past the `last` repeat it."""
    columns, partial = range(0, key.shape[1].literal, lanes), lir.scratch(query.type.dtype, lanes * lanes)
    for k in lir.loop(lanes):
        row = _row(key, lir.minimum(first + k, last), columns, lanes)
        total = lir.load(query, lanes) * row[0]
        for column, vector in zip(columns[1:], row[1:], strict=True):
            total = lir.fma(lir.load(query + column, lanes), vector, total)
        lir.store(partial + k * lanes, total)
    return _lane_sums([lir.load(partial + k * lanes, lanes) for k in range(lanes)])


def _mix(mixed: Val, decay: Val, weights: Val, value: StridedArray, start: Val, length: Val, lanes: int) -> None:
    width, type = value.shape[1].literal, lir.Type(mixed.type.dtype, lanes)
    for first in range(0, width, _HELD * lanes):
        columns = range(first, min(first + _HELD * lanes, width), lanes)
        sums = [Var(lir.const(0, type)) for _ in columns]
        for k in lir.loop(length):
            weight = weights[k]
            for total, vector in zip(sums, _row(value, start + k, columns, lanes), strict=True):
                total.value = lir.fma(weight, vector, total.value)
        for column, total in zip(columns, sums, strict=True):
            lir.store(mixed + column, lir.fma(lir.load(mixed + column, lanes), decay, total.value))


def capped(products: Val, cap: float) -> Val:
    return LOWERINGS[prim.tanh](products * (1 / cap)) * cap if cap else products


def attend_row(
    operands: Sequence[Expression], point: Sequence[Val], key: StridedArray, value: StridedArray, out: Val, cap: float
) -> tuple[Val, Val]:
    """Returns the peak of the scores and the total of the weights. Rows of keys and values are whole vectors."""
    (query, shown, bias), dtype, exp = operands, out.type.dtype, LOWERINGS[prim.exp]
    lanes, depth, width = lir.current_module().target.lanes(dtype), key.shape[1].literal, value.shape[1].literal
    own, mixed, scores = (lir.scratch(dtype, count) for count in (depth, width + 16, _KEYS))
    tiles = {operand: lir.scratch(operand.operand.type.dtype, _KEYS) for operand in (shown, bias)}
    query.fill(own, point, [(lir.lift(0), lir.lift(depth), depth)], [1])
    fill(mixed, width, 0)
    peak, total = (Var(lir.const(number, lir.Type(dtype))) for number in (-math.inf, 0))

    def given(operand: Expression, at: Val) -> Val:
        type = lir.Type(operand.operand.type.dtype, lanes)
        return lir.load(tiles[operand] + at, lanes) if operand.constant is None else lir.const(operand.constant, type)

    for start in lir.loop(0, key.shape[0], _KEYS):
        length = lir.minimum(key.shape[0] - start, _KEYS)
        for operand, tile in tiles.items():
            if operand.constant is None:
                operand.fill(tile, point, [(start, length, _KEYS)], [1])
        peaks, totals = Var(lir.lift(peak.value, lir.Type(dtype, lanes))), Var(lir.const(0, lir.Type(dtype, lanes)))
        for at in lir.loop(0, length, lanes):
            products = capped(_products(own, key, start + at, key.shape[0] - 1, lanes), cap)
            is_real = lir.lane_numbers(lanes, DType.int32) < (length - at).to(DType.int32)
            score = lir.select(is_real, lir.select(given(shown, at), products, 0) + given(bias, at), -math.inf)
            lir.store(scores + at, score)
            peaks.value = lir.maximum(score, peaks.value)
        before, peak.value = peak.value, lir.fold_lanes(peaks.value, lir.maximum)
        shift = lir.select(peak.value == -math.inf, 0, peak.value)
        for at in lir.loop(0, length, lanes):
            lir.store(scores + at, weights := exp(lir.load(scores + at, lanes) - shift))
            totals.value += weights
        decay = exp(before - shift)
        total.value = lir.fma(total.value, decay, lir.fold_lanes(totals.value, operator.add))
        _mix(mixed, decay, scores, value, start, length, lanes)
    factor = lir.select(key.shape[0] > 0, 1 / total.value, 0)
    for column in lir.loop(0, width, lanes):
        lir.store(out + column, lir.load(mixed + column, lanes) * factor)
    return peak.value, total.value
