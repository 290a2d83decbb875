"""The left operand of `pmaddubsw`, laid out in batches of K, each in a form in which its sums cannot overflow.

Sums of 16 bits hold any weights' products with bytes that add up to at most 255, as those after a `relu` mostly do.
A row whose bytes do not is split into their low five bits, which stay, and their high three, which become a further
row. If many are so large, the sums get half as many steps. If that does not help either, the batch is heavy.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from graphc.graph.dtypes import DType
from graphc.passes.cpu.dots import I8, I32, U8, Dot
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.runtime.cpu.dots import even_and_odd, pair_sums, regrouped
from graphc.runtime.cpu.lookahead import TileArguments
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Type, Val, Var

STEPS = 4  # Of a batch. Each is a word of four bytes, whose halves go to separate sums.
HALF = STEPS // 2
HEAVY = 0  # In place of the steps that one sum may have.
LOW_BITS = 5  # Eight such bytes add up to at most 255.
_OVER_255 = ~0x00FF00FF  # The bits that tell so of either half of a word.


class ByteRows:
    """Each batch has three planes, with the words of one row after another.

    The first plane is a copy. The second has the high bits of split rows, and the third their offsets in the results.
    For a heavy batch those two have its even and its odd bytes, as 16-bit numbers.
    """

    def __init__(self, dot: Dot, block: TileArguments) -> None:
        target = as_cpu(lir.current_module().target)
        self.dot, self.block, self.tuning, self.lanes = dot, block, target.tuning, target.lanes(I32)
        self.depth = block.segments * block.run
        self.batches = (self.depth + (STEPS - 1)) // STEPS
        self.most_batches = -(-self.tuning.deepest_block(dot) // STEPS)
        most_rows = -(-self.tuning.most_rows // self.lanes) * self.lanes
        self.plane = most_rows * STEPS
        self.words = lir.scratch(I32, self.most_batches * 3 * self.plane)
        self.spans, self.split_counts = (lir.scratch(DType.int64, self.most_batches) for _ in range(2))
        self.row_offsets = lir.scratch(DType.int64, most_rows)
        self.step_offsets = lir.scratch(DType.int64, self.most_batches * STEPS)
        self.large = lir.scratch(DType.int64, -(-most_rows // 64))  # A bit for each row of the batch at hand.
        self._find_offsets()
        for batch in lir.loop(self.batches):
            self._lay_out(batch)

    def planes(self, batch: Val) -> list[Val]:
        return [self.words + (batch * 3 + k) * self.plane for k in range(3)]

    def _find_offsets(self) -> None:
        """Past their ends, rows and steps repeat."""
        block = self.block
        for row in lir.loop((block.rows + (self.lanes - 1)) & -self.lanes):
            self.row_offsets[row] = block.row_offsets[lir.minimum(row, block.rows - 1)]
        for segment in lir.loop(block.segments):
            for k in lir.loop(block.run):
                self.step_offsets[segment * block.run + k] = block.segment_offsets[segment] + k * block.step
        for step in lir.loop(self.depth, self.batches * STEPS):
            self.step_offsets[step] = self.step_offsets[0]

    def _lay_out(self, batch: Val) -> None:
        offsets, planes = [self.step_offsets[batch * STEPS + k] for k in range(STEPS)], self.planes(batch)
        starts, count, span = [self.block.left + offset for offset in offsets], Var(0), Var(STEPS)

        def copied(row: Val, words: Val) -> Val:
            lir.store(planes[0] + row * STEPS, words)
            return words

        def adjacent(row: Val) -> Val:
            lir.prefetch((at := starts[0] + self.row_offsets[row]) + CACHE_LINE)
            return copied(row, lir.load(at.view(I32), STEPS))

        def scattered(row: Val) -> Val:
            return copied(row, lir.vector([lir.load((at + self.row_offsets[row]).view(I32)) for at in starts]))

        with lir.when(functools.reduce(operator.and_, (offsets[k] == offsets[0] + 4 * k for k in range(1, STEPS)))):
            count.value = self._mark_large(adjacent, STEPS)
        with lir.otherwise():
            count.value = self._mark_large(scattered, STEPS)
        most = self.block.rows * self.tuning.most_split // 100
        with lir.when(count.value > most):
            count.value = self._mark_large(lambda row: lir.load(planes[0] + row * STEPS, STEPS), HALF)
            span.value = HALF
        with lir.when(count.value > most):
            self._widen(*planes)
            span.value = HEAVY
        with lir.otherwise():
            self._split(*planes)
        self.spans[batch], self.split_counts[batch] = span.value, count.value

    def _mark_large(self, words_of: Callable[[Val], Val], span: int) -> Val:
        """Mark and count the rows whose sums over so many steps may not fit."""
        lanes, rows, count = self.lanes, self.block.rows, Var(0)
        for first in lir.loop(0, rows, 64):
            bits = Var(0)
            for top in lir.loop(first, lir.minimum(first + 64, rows), lanes):
                words = [words_of(top + k) for k in range(lanes)]
                vectors = [regrouped(_joined(words[k::STEPS]), U8) for k in range(STEPS)]
                a, b, c, d = (regrouped(pair_sums(self.dot, x, lir.const(1, x.type.of(I8))), I32) for x in vectors)
                halves = [_add_neighbours(a, b), _add_neighbours(c, d)]  # No 16 bits carry into the next.
                sums = _add_neighbours(*(each if span == STEPS else each & _OVER_255 for each in halves))
                is_large = ((sums & _OVER_255) != 0).view(Type(U8 if lanes == 8 else DType.uint16))
                bits.value |= is_large.to(DType.int64) << (top - first)
            real = bits.value & lir.select(rows - first < 64, (1 << ((rows - first) & 63)) - 1, -1)
            self.large[first >> 6] = real
            count.value += lir.intrinsic("ctpop", real)
        return count.value

    def _split(self, copy: Val, high: Val, places: Val) -> None:
        count = Var(0)
        for first in lir.loop(0, self.block.rows, 64):
            bits = Var(self.large[first >> 6])
            with lir.forever():
                lir.leave_if(bits.value == 0)
                row = first + lir.intrinsic("ctpop", ~bits.value & (bits.value - 1))
                numbers = regrouped(lir.load(copy + row * STEPS, STEPS), U8)
                lir.store(copy + row * STEPS, regrouped(numbers & ((1 << LOW_BITS) - 1), I32))
                lir.store(high + count.value * STEPS, regrouped(numbers >> LOW_BITS, I32))
                places[count.value] = (row * self.block.spacing).to(I32)
                bits.value, count.value = bits.value & (bits.value - 1), count.value + 1

    def _widen(self, copy: Val, *planes: Val) -> None:
        for k in lir.loop(0, self.block.rows * STEPS, self.lanes):
            for plane, numbers in zip(planes, even_and_odd(regrouped(lir.load(copy + k, self.lanes), U8)), strict=True):
                lir.store(plane + k, regrouped(numbers, I32))


def _add_neighbours(a: Val, b: Val) -> Val:
    """Within each 128 bits, the sums of the pairs of `a` and then of `b`: one instruction."""
    lanes = a.type.lanes
    firsts = [start + side + k for start in range(0, lanes, 4) for side in (0, lanes) for k in (0, 2)]
    return lir.shuffle(a, b, firsts) + lir.shuffle(a, b, [lane + 1 for lane in firsts])


def _joined(parts: Sequence[Val]) -> Val:
    if len(parts) == 1:
        return parts[0]
    low, high = _joined(parts[: len(parts) // 2]), _joined(parts[len(parts) // 2 :])
    return lir.shuffle(low, high, range(2 * low.type.lanes))
