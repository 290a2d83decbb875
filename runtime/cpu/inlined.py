"""A shallow matrix product with code of its own, whose epilogue takes the sums straight from the registers.

The shared kernel leaves them in scratch for a second sweep, which costs up to a third of a product of few steps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from graphc.graph.dtypes import DType
from graphc.graph.sizes import stride_of
from graphc.passes.cpu.panels import tile_rows, tiled
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.passes.plan.scalars import Leaf
from graphc.passes.plan.steps import Access, Nest
from graphc.runtime.cpu.dots import multiply_step
from graphc.runtime.cpu.vector_access import VectorStep
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val, Var


class InlinedMatmul:
    """Goes through all panels for each tile of rows, so that results are written in order. `streams` are prefetched."""

    def __init__(self, nest: Nest, at: Evaluator, streams: Sequence[Access], is_left_cold: bool) -> None:
        self.nest, self.at, self.streams, self.matmul = nest, at, streams, tiled(nest)
        target, (_, self.row, self.column) = as_cpu(lir.current_module().target), nest.axes
        self.height, self.lanes = tile_rows(target, self.matmul), target.lanes(self.matmul.dtype)
        self.depth = cast(int, self.matmul.depth)
        self.fetches_left = is_left_cold and stride_of(self.matmul.row_offset, self.row) == self.depth
        self.step_offsets = self._step_offsets() if self.matmul.segment.extent != 1 else None

    def _step_offsets(self) -> Val:
        matmul, table = self.matmul, lir.scratch(DType.int64, self.depth)
        for segment in lir.loop(self.at.size(matmul.segment.extent)):
            for k in lir.loop(run := self.at.size(matmul.run.extent)):
                here = self.at.inner({matmul.segment: segment, matmul.run: k})
                table[segment * run + k] = here.size(matmul.left.offset - matmul.row_offset)
        return table

    def emit(self, rows: tuple[Val, Val], panels: tuple[Val, Val]) -> None:
        whole = rows[1] - (rows[1] - rows[0]) % self.height
        for top in lir.loop(rows[0], whole, self.height):
            self._across([top + k for k in range(self.height)], panels)
        for top in lir.loop(whole, rows[1], 2):
            self._across([top, lir.minimum(top + 1, rows[1] - 1)], panels)

    def _across(self, rows: Sequence[Val], panels: tuple[Val, Val]) -> None:
        lines = [self.at.inner({self.row: row}) for row in rows]
        lefts = [line.pointer(self.matmul.left.buffer, self.matmul.row_offset) for line in lines]
        whole, rest = divmod(cast(int, self.column.extent), self.matmul.width)
        for panel in lir.loop(panels[0], lir.minimum(panels[1], whole)) if whole else ():
            self._tile(lines, lefts, panel, self.matmul.width)
        if rest:
            with lir.when((panels[0] <= whole) & (whole < panels[1])):
                self._tile(lines, lefts, lir.lift(whole), rest)

    def _tile(self, lines: Sequence[Evaluator], lefts: list[Val], panel: Val, columns: int) -> None:
        starts, steps = range(0, columns, self.lanes), []
        for line, totals in zip(lines, self._sums(lefts, panel, len(starts)), strict=True):
            for start, total in zip(starts, totals, strict=True):
                first, count = panel * self.matmul.width + start, lir.lift(min(self.lanes, columns - start))
                steps.append((start, step := VectorStep(line, self.column, first, self.lanes, count)))
                self._compute(step, total.value)
        for start, step in steps:  # After all loads, since a row may be there twice and be updated in place.
            for store in self.nest.stores:
                step.store(store.buffer, store.offset, step.first.values[store.value])
            for buffer, offset in self.streams:
                if len(lines) == self.height and start * buffer.dtype.itemsize % CACHE_LINE == 0:
                    lir.prefetch(step.first.pointer(buffer, offset + self.height * stride_of(offset, self.row)))

    def _sums(self, lefts: list[Val], panel: Val, vectors: int) -> list[list[Var]]:
        matmul, zero = self.matmul, lir.const(0, lir.Type(self.matmul.dtype, self.lanes))
        sums = [[Var(zero) for _ in range(vectors)] for _ in lefts]
        for k in lir.loop(self.depth):
            here = self.at.inner({matmul.panel: panel, matmul.step: k, matmul.lane: lir.lift(0)})
            table = self.step_offsets
            along = k * here.size(stride_of(matmul.left.offset, matmul.run)) if table is None else table[k]
            multiply_step(matmul.dot, [left + along for left in lefts], [here.pointer(*matmul.right)], sums)
            if self.fetches_left:  # The next tile's rows are one run.
                lir.prefetch(lefts[-1] + (self.depth + k * self.height))
        return sums

    def _compute(self, step: VectorStep, total: Val) -> None:
        for node in self.nest.nodes:
            if node.op is Leaf.MATMUL:
                step.first.values[node] = total
            else:
                step.compute(node)
