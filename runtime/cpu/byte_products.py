"""Exact products of bytes from `pmaddubsw`, which multiplies twice as many as `pmaddwd` but has only 16 bits for sums.

Trained weights are mostly small, and each call finds out from its own weights how to stay within those bits:

- The instruction saturates if two neighbours add up to more than 128, so such a step is taken as two halves.
- Sums of its results may wrap. They start from -128 times their weights, and so end as those of a left operand between
  -128 and 127. That fits while the weights' magnitudes add up to at most 255, so a batch of steps ends before then.

Weights that need too many halves and short batches are left to the ordinary tiles, which give the same integers.
"""

from __future__ import annotations

import functools
import operator

from graphc.graph.dtypes import DType
from graphc.passes.cpu.dots import Dot, pair_dot, saturating_dot
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.runtime.cpu.dots import left_operand, multiply_add, pair_sums, regrouped
from graphc.runtime.cpu.lookahead import TileArguments, unpacked
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Type, Val, ValLike, Var

_BATCH = 3  # Steps of four bytes whose sums stay narrow. Four would mostly be too many for weights that use all 8 bits.
_U8, _I8, _I16, _I32 = DType.uint8, DType.int8, DType.int16, DType.int32


def multiply_bytes(dot: Dot, height: int, width: int, record: Val, tiles: Val) -> Val:
    """Compute so many tiles of rows for the first panels, as far as that pays, and return the number of those."""
    target = as_cpu(lir.current_module().target)
    if dot != pair_dot(target) or (quads := saturating_dot(target)) is None:
        return lir.lift(0)

    def body(record: Val, tiles: Val) -> Val:
        return _ByteProducts(quads, unpacked(dot, record), height, width, tiles).emit()

    tuning, block, done = target.tuning, unpacked(dot, record), Var(0)
    fits = (block.rows <= tuning.most_rows) & (block.segments * block.run <= tuning.deepest_block) & (block.step == 2)
    may_pay = block.rows * tuning.byte_speed > (block.rows + tuning.byte_set_up) * 100
    with lir.when(fits & may_pay & (block.run >= tuning.shortest_byte_run) & (tiles != 0)):
        panels: Val = lir.subroutine(f"byte_products_{height}x{width}", body, lir.I64, record, tiles)
        done.value = panels
    return done.value


class _ByteProducts:
    """A step here is two of the block's."""

    def __init__(self, dot: Dot, block: TileArguments, height: int, width: int, tiles: Val) -> None:
        target = as_cpu(lir.current_module().target)
        self.dot, self.block, self.height, self.width, self.tiles = dot, block, height, width, tiles
        self.tuning, self.pairs, self.lanes = target.tuning, pair_dot(target), target.lanes(_I32)
        self.columns, self.depth = range(0, width, self.lanes), block.segments * block.run
        deepest = self.tuning.deepest_block
        lines = -(-2 * (deepest + self.lanes) // CACHE_LINE)  # With room for a last whole vector.
        self.spacing = (lines | 1) * CACHE_LINE  # So that rows do not share cache sets.
        self.left = lir.scratch(_U8, (self.tuning.most_rows + height) * self.spacing)
        most_batches = deepest * self.tuning.byte_speed // (100 * 2 * _BATCH) + 3
        self.batches = lir.scratch(_I32, most_batches * (_BATCH + 1) * width)  # The steps' weights, and the start.
        self.places = lir.scratch(DType.int64, most_batches * _BATCH)  # Of each step, in a row of `left`.

    def emit(self) -> Val:
        block, offset = self.block, Var(lir.const(0, lir.I32))
        for panel in lir.loop(block.panels):
            count, sums = self._batch_weights(panel)
            with lir.when(panel == 0):
                offset.value = self._narrow_left()
            for tile in lir.loop(self.tiles):
                self._tile(panel, tile, count, [total * offset.value for total in sums])
        return block.panels

    def _narrow_left(self) -> Val:
        """Copy it as unsigned bytes, and return by how much those less 128 fall short of it."""
        block, lanes = self.block, self.lanes
        bits, rows = Var(lir.const(0, Type(_I16, 2 * lanes))), self.tiles * self.height
        rest = block.run % lanes
        is_inside = lir.lane_numbers(lanes, _I32) < rest.to(_I32)

        def copy(source: Val, target: Val, mask: Val | None = None) -> None:
            numbers = regrouped(lir.load(source.view(_I32), lanes, mask), _I16)
            bits.value |= numbers
            lir.store(target, numbers.to(_U8))

        for row in lir.loop(rows):
            for segment in lir.loop(block.segments):
                source = block.left + (block.row_offsets[row] + block.segment_offsets[segment])
                target, whole = self.left + (row * self.spacing + 2 * segment * block.run), 2 * (block.run - rest)
                for k in lir.loop(0, whole, 2 * lanes):
                    copy(source + k, target + k)
                with lir.when(rest != 0):
                    copy(source + whole, target + whole, is_inside)
        with lir.when(is_signed := lir.any_lane(bits.value < 0)):
            for row in lir.loop(rows):
                for k in lir.loop(0, 2 * self.depth, 4 * lanes):
                    at = self.left + (row * self.spacing + k)
                    lir.store(at, lir.load(at, 4 * lanes) ^ 0x80)
        return (~is_signed).to(_I32) * 128

    def _weights(self, panel: Val, step: Val) -> list[Val]:
        block, lanes = self.block, self.lanes
        first, is_last = block.right + (panel * block.panel_stride + step * block.depth_stride), step + 1 == self.depth
        second = lir.select(is_last, lir.table(bytes(2 * self.width), first.type.dtype), first + block.depth_stride)
        in_turn = [lane + lanes * half for lane in range(lanes) for half in (0, 1)]
        pairs = ((lir.load(first + column, lanes), lir.load(second + column, lanes)) for column in self.columns)
        return [regrouped(lir.shuffle(*pair, in_turn), _I8) for pair in pairs]

    def _added(self, weights: Val) -> Val:
        return pair_sums(self.dot, lir.const(1, weights.type.of(_U8)), weights)

    def _widened(self, narrow: Val, total: Val) -> Val:
        return multiply_add(self.pairs, narrow, lir.const(1, narrow.type), total)

    def _batch_weights(self, panel: Val) -> tuple[Val, list[Val]]:
        """Fill `batches` and `places`. Returns their count and each column's sum, or leaves if that would not pay."""
        zero, nothing = lir.const(0, Type(_I16, 2 * self.lanes)), lir.const(0, Type(_I32, self.lanes))
        count, filled = Var(0), Var(0)
        loads, sums, totals = ([Var(start) for _ in self.columns] for start in (zero, zero, nothing))

        def put(slot: ValLike, vectors: list[Val]) -> None:
            for column, vector in zip(self.columns, vectors, strict=True):
                lir.store(self.batches + ((count.value * (_BATCH + 1) + slot) * self.width + column), vector)

        def close() -> None:
            for slot in lir.loop(filled.value, _BATCH):
                put(slot, [nothing] * len(self.columns))
                self.places[count.value * _BATCH + slot] = 0
            put(_BATCH, [regrouped(own.value * -128, _I32) for own in sums])
            for load, own, total in zip(loads, sums, totals, strict=True):
                load.value, own.value, total.value = zero, zero, self._widened(own.value, total.value)
            count.value, filled.value = count.value + 1, 0

        def append(step: Val, weights: list[Val]) -> None:
            added = [pair_sums(self.dot, abs(each).view(_U8), lir.const(1, each.type)) for each in weights]
            heavier = (load.value + more for load, more in zip(loads, added, strict=True))
            with lir.when((filled.value == _BATCH) | lir.any_lane(functools.reduce(lir.maximum, heavier) > 255)):
                close()
            put(filled.value, [regrouped(each, _I32) for each in weights])
            self.places[count.value * _BATCH + filled.value] = 2 * step
            for load, own, more, each in zip(loads, sums, added, weights, strict=True):
                load.value, own.value = load.value + more, own.value + self._added(each)
            filled.value += 1

        rows = self.block.rows
        most = self.depth * rows * self.tuning.byte_speed // (100 * 2 * _BATCH * (rows + self.tuning.byte_set_up))
        for step in lir.loop(0, self.depth, 2):
            weights = self._weights(panel, step)
            largest = functools.reduce(lir.maximum, (abs(self._added(each)) for each in weights))
            with lir.when(lir.any_lane(largest > 128), rarely=True):
                append(step, halves := [each >> 1 for each in weights])
                append(step, list(map(operator.sub, weights, halves)))
            with lir.otherwise():
                append(step, weights)
            with lir.when(count.value >= most, rarely=True):
                lir.give(panel)
        close()
        return count.value, [total.value for total in totals]

    def _tile(self, panel: Val, tile: Val, count: Val, starts: list[Val]) -> None:
        block, lanes, top = self.block, self.lanes, tile * self.height
        corner, left = block.results + (top * block.spacing + panel * self.width), self.left + top * self.spacing
        places = [[corner + (row * block.spacing + column) for column in self.columns] for row in range(self.height)]
        for row in places:
            for at, start in zip(row, starts, strict=True):
                lir.store(at, start + lir.select(block.adds != 0, lir.load(at, lanes), 0))
        for stream in lir.loop(top * block.streams, (top + self.height) * block.streams):
            lir.prefetch(block.upcoming[stream].view(block.results.type) + panel * self.width)
        ahead = lir.select(panel + 1 == block.panels, block.following, block.right + (panel + 1) * block.panel_stride)
        pace = self.depth * block.depth_stride // (self.tiles * count) + 1
        for batch in lir.loop(count):
            lir.prefetch(ahead + (tile * count + batch) * pace)
            self._add_batch(batch, left, places)

    def _add_batch(self, batch: Val, left: Val, results: list[list[Val]]) -> None:
        """The weights take the registers, so the wide sums stay in memory."""

        def vectors(slot: int, dtype: DType) -> list[Val]:
            first = self.batches + (batch * (_BATCH + 1) + slot) * self.width
            return [regrouped(lir.load(first + column, self.lanes), dtype) for column in self.columns]

        steps = [(left + self.places[batch * _BATCH + slot], vectors(slot, _I8)) for slot in range(_BATCH)]
        starts = vectors(_BATCH, _I16)
        for row, places in enumerate(results):
            sums = starts
            for at, weights in steps:
                four = left_operand(self.dot, at + row * self.spacing, self.lanes)
                sums = [own + pair_sums(self.dot, four, each) for own, each in zip(sums, weights, strict=True)]
            for at, own in zip(places, sums, strict=True):
                lir.store(at, self._widened(own, lir.load(at, self.lanes)))
