"""Exact products of bytes from `pmaddubsw`, which multiplies twice as many as `pmaddwd` but has only 16 bits for sums.

For each batch of K, a call proves from its own operands that those bits suffice. Mostly `ByteRows` sees to that. Where
it leaves a batch heavy, small weights may serve:

- The instruction saturates only if two neighbours add up to more than 128.
- Sums of its results may wrap. They start from -128 times their weights, and so end as those of a left operand between
  -128 and 127. That fits if the weights' magnitudes add up to at most 255.

What is left is widened, and takes `pmaddwd`. All ways give the same integers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

from graphc.graph.dtypes import DType
from graphc.passes.cpu.dots import I8, I16, I32, U8, Dot, pair_dot
from graphc.passes.cpu.panels import tile_height
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.runtime.cpu.byte_rows import HALF, HEAVY, LOW_BITS, STEPS, ByteRows
from graphc.runtime.cpu.dots import added_pairs, even_and_odd, left_operand, multiply_step, pair_sums, regrouped
from graphc.runtime.cpu.lookahead import TileArguments, unpacked
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Type, Val, Var


def multiply_bytes(dot: Dot, width: int, record: Val) -> None:
    products = _ByteProducts(dot, width, unpacked(dot, record))
    for panel in lir.loop(products.block.panels):
        products.emit(panel)


class _ByteProducts:
    """Panels are packed, as those of several bytes to a word always are.

    For narrow sums a batch's weights stay in the registers while all rows pass by, so the results are in memory.
    """

    def __init__(self, dot: Dot, width: int, block: TileArguments) -> None:
        self.dot, self.width, self.block, self.left = dot, width, block, ByteRows(dot, block)
        self.pairs, self.lanes = pair_dot(lir.current_module().target)._replace(right=I16), self.left.lanes
        self.columns, self.zero = range(0, width, self.lanes), lir.const(0, Type(I32, self.lanes))
        # What small weights save, by the steps of a sum. They are looked for as long as that has paid.
        self.gains = {STEPS: block.rows, HALF: block.rows // 3}
        self.credits = {span: Var(gain) for span, gain in self.gains.items()}
        most_wide = 2 * STEPS * self.left.most_batches
        self.wide_weights, self.wide_rows = lir.scratch(I32, most_wide * width), lir.scratch(DType.int64, most_wide)

    def emit(self, panel: Val) -> None:
        block, size, whole = self.block, STEPS * self.width, self.left.depth // STEPS
        right = block.right + panel * block.panel_stride
        self.ahead = lir.select(panel + 1 == block.panels, block.following, right + block.panel_stride)
        self.results, self.wide_count = block.results + panel * self.width, Var(0)
        self.owed = [Var(self.zero) for _ in self.columns]  # To every row, for the starts of the narrow sums.
        with lir.when(block.adds == 0):
            for _, results in self._rows():
                for column in self.columns:
                    lir.store(results + column, self.zero)
        last = self._padded(right + whole * size, self.left.depth % STEPS)
        for batch in self._batches(panel):
            self.right = lir.select(batch < whole, right + batch * size, last)
            with lir.when(self.left.spans[batch] == HEAVY):
                self._heavy(batch)
            with lir.otherwise():
                self._light(batch)
        with lir.when(self.wide_count.value != 0):
            self._wide_tiles()
        owed = [each.value for each in self.owed]
        with lir.when(lir.any_lane(functools.reduce(operator.or_, owed) != 0)):
            for _, results in self._rows():
                self._add(results, owed)

    def _padded(self, right: Val, steps: Val) -> Val:
        """A batch of weights that has zeros after these steps."""
        batch, count = lir.scratch(I32, STEPS * self.width), steps * self.width
        with lir.when(steps != 0):
            for k in lir.loop(0, count, self.lanes):
                lir.store(batch + k, lir.load(right + k, self.lanes))
            for k in lir.loop(count, STEPS * self.width, self.lanes):
                lir.store(batch + k, self.zero)
        return batch

    def _batches(self, panel: Val) -> Iterator[Val]:
        """A loop over them, in which each fetches its share of the next panel and of the epilogue's buffers."""
        block, size, row_bytes = self.block, STEPS * self.width, self.width * self.block.stream_itemsize
        streams = Var(lir.select((panel * row_bytes) % CACHE_LINE < row_bytes, block.rows * block.streams, 0))
        share = streams.value // lir.maximum(self.left.batches, 1) + 1
        for batch in lir.loop(self.left.batches):
            for k in range(0, size, CACHE_LINE // I32.itemsize):
                lir.prefetch(self.ahead + batch * size + k)
            with lir.when(streams.value > 0):
                for stream in lir.loop(lir.maximum(streams.value - share, 0), streams.value):
                    lir.prefetch(block.upcoming[stream].view(lir.BYTES) + panel * row_bytes)
                streams.value -= share
            yield batch

    def _rows(self) -> Iterator[tuple[Val, Val]]:
        """A loop over them, which gives the place of each in a plane, and its results."""
        results = Var(self.results)
        for at in lir.loop(0, self.block.rows * STEPS, STEPS):
            yield at, results.value
            results.value += self.block.spacing

    def _weights(self, steps: range) -> list[list[Val]]:
        starts = (self.right + step * self.width for step in steps)
        return [[regrouped(lir.load(start + column, self.lanes), I8) for column in self.columns] for start in starts]

    def _add(self, results: Val, sums: Sequence[Val]) -> None:
        for column, each in zip(self.columns, sums, strict=True):
            lir.store(results + column, each + lir.load(results + column, self.lanes))

    def _widened(self, sums: Sequence[Val], factor: int = 1) -> list[Val]:
        return [added_pairs(each, factor) for each in sums]

    def _narrow_sums(self, words: Val, weights: list[list[Val]]) -> list[Val]:
        steps = ((left_operand(self.dot, words + k, self.lanes), step) for k, step in enumerate(weights))
        return _column_sums([[pair_sums(self.dot, four, each) for each in step] for four, step in steps])

    def _light(self, batch: Val) -> None:
        (copy, high, places), weights = self.left.planes(batch), self._weights(range(STEPS))
        for span in (STEPS, HALF):
            with lir.when(self.left.spans[batch] == span):
                for at, results in self._rows():
                    parts = (self._narrow_sums(copy + (at + k), weights[k : k + span]) for k in range(0, STEPS, span))
                    self._add(results, _column_sums([self._widened(sums) for sums in parts]))
        for k in lir.loop(self.left.split_counts[batch]):
            sums = self._narrow_sums(high + k * STEPS, weights)
            self._add(self.results + places[k].to(DType.int64), self._widened(sums, 1 << LOW_BITS))

    def _heavy(self, batch: Val) -> None:
        copy, *wide = self.left.planes(batch)
        with lir.when(~self._narrow_if_small(copy, range(STEPS))):
            for steps in (range(HALF), range(HALF, STEPS)):
                with lir.when(~self._narrow_if_small(copy, steps)):
                    self._defer(wide, steps)

    def _narrow_if_small(self, copy: Val, steps: range) -> Val:
        credit, price = self.credits[len(steps)], self.left.tuning.weight_check
        is_small = Var(credit.value >= price)
        with lir.when(is_small.value):
            weights, ones = self._weights(steps), lir.const(1, Type(I8, 4 * self.lanes))
            pairs = [[pair_sums(self.dot, ones.view(U8), each) for each in step] for step in weights]
            sizes = _column_sums([[pair_sums(self.dot, abs(w).view(U8), ones) for w in step] for step in weights])
            largest = functools.reduce(lir.maximum, (abs(each) for step in pairs for each in step))
            is_small.value = ~lir.any_lane((largest > 128) | (functools.reduce(lir.maximum, sizes) > 255))
            credit.value -= price
            with lir.when(is_small.value):
                credit.value += self.gains[len(steps)]
                totals = _column_sums(pairs)
                starts = [total * -128 for total in totals]
                for owed, more in zip(self.owed, self._widened(totals, 128), strict=True):
                    owed.value += more
                for at, results in self._rows():
                    sums = self._narrow_sums(copy + (at + steps.start), weights)
                    self._add(results, self._widened(_column_sums([starts, sums])))
        return is_small.value

    def _defer(self, planes: Sequence[Val], steps: range) -> None:
        """Widen the weights of these steps, and leave them to tiles whose sums stay in the registers."""
        for step, weights in zip(steps, self._weights(steps), strict=True):
            for plane, vectors in zip(planes, zip(*map(even_and_odd, weights), strict=True), strict=True):
                self.wide_rows[self.wide_count.value] = (plane + step).view(lir.I64)
                for column, each in zip(self.columns, vectors, strict=True):
                    lir.store(self.wide_weights + (self.wide_count.value * self.width + column), regrouped(each, I32))
                self.wide_count.value += 1

    def _wide_tiles(self) -> None:
        rows, height = self.block.rows, tile_height(lir.current_module().target, I32, self.width)
        whole = rows - rows % height
        for top in lir.loop(0, whole, height):
            self._wide_tile(top, height)
        for top in lir.loop(whole, rows, 2):  # The planes and the results have an even number of rows.
            self._wide_tile(top, 2)

    def _wide_tile(self, top: Val, height: int) -> None:
        sums = [[Var(self.zero) for _ in self.columns] for _ in range(height)]
        for step in lir.loop(self.wide_count.value):
            words = self.wide_rows[step].view(lir.pointer(I32)) + top * STEPS
            rows = [words + row * STEPS for row in range(height)]
            multiply_step(self.pairs, rows, [self.wide_weights + step * self.width], sums)
        for row, totals in enumerate(sums):
            self._add(self.results + (top + row) * self.block.spacing, [total.value for total in totals])


def _column_sums(rows: Sequence[Sequence[Val]]) -> list[Val]:
    return [functools.reduce(operator.add, column) for column in zip(*rows, strict=True)]
