"""A nest as vectorized loops."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Call, Size, Symbol, atoms_of, product, substitute
from graphc.passes.cpu.schedule import Schedule, reduces, step_along
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.passes.plan.indexing import offsets_of
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar
from graphc.passes.plan.steps import Access, Axis, Combine, Nest, Store
from graphc.runtime.cpu.vector_access import VectorStep, transposed
from graphc.runtime.loops import lir
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val
from graphc.tracing.reference import neutral


class Span(NamedTuple):
    """The part of an axis that one pass covers."""

    start: Val
    stop: Val
    length: Size  # The most that it can be.
    multiple: int  # What it is known to be a multiple of.


def identity_of(store: Store, lanes: int = 1) -> Val:
    assert store.combine is not None
    return lir.const(neutral(store.combine, store.buffer.dtype), lir.Type(store.buffer.dtype, lanes))


def _combine(store: Store, a: Val, b: Val) -> Val:
    assert store.combine is not None
    return LOWERINGS[store.combine.primitive](*lir.unify(a, b))


class Vectorizer:
    """Builds the loops of a nest's Schedule, each over its whole axis or over its span. The caller sets other axes."""

    def __init__(self, nest: Nest, schedule: Schedule, spans: Mapping[Axis, Span]) -> None:
        self.nest, self.spans, self.target = nest, spans, as_cpu(lir.current_module().target)
        self.lengths, self.lanes, self.sums_columns, self.transposes, self.abreast, *_ = schedule
        self.order = list(self.lengths)
        # A reduction stays in registers across the innermost loops that its offset does not depend on.
        self.held_from = {store: self._held_from(store) for store in nest.stores if store.combine and not nest.scatters}
        self.sums: dict[Store, lir.Var] = {}
        self.blocks: dict[Store, lir.Var] = {}

    def _held_from(self, store: Store) -> int:
        return next(
            (depth + 1 for depth in reversed(range(len(self.order))) if not reduces(store, self.order[depth])), 0
        )

    def adds_to_memory(self, store: Store) -> bool:
        """Whether an element is combined into more than once, so that it has to start as the identity."""
        outer = self.order[: min(self.held_from[store], len(self.order) - 2 * self.sums_columns)]
        return any(reduces(store, a) for a in outer)

    def _depth(self, symbols: frozenset[Symbol]) -> int:
        return next((depth + 1 for depth in reversed(range(len(self.order))) if self.order[depth] in symbols), 0)

    def emit(
        self, outer: Evaluator, started: frozenset[Store] = frozenset(), prefetches: Sequence[Access] = ()
    ) -> None:
        """`started` has the reductions whose memory already holds a partial result."""
        self.started = started
        self.prefetches = [
            access for access in prefetches if self.lanes > 1 and step_along(access.offset, self.order[-1]) == 1
        ]
        self._level(0, outer.inner())

    def _hoist(self, depth: int, at: Evaluator) -> None:
        """Compute what the loops inside the first `depth` do not change."""
        for node in self.nest.nodes:
            if self._depth(node.symbols) == depth:
                at.compute(node)
        for atom in (atom for offset in offsets_of(self.nest) for atom in atoms_of(offset)):
            if isinstance(atom, Call) and self._depth(atom.symbols) == depth:
                at.atom(atom)

    def _level(self, depth: int, at: Evaluator) -> None:
        self._hoist(depth, at)
        opened = [store for store, start in self.held_from.items() if start == depth < len(self.order)]
        for store in opened:
            self.sums[store] = lir.Var(identity_of(store, self.lanes))
            count = product(self.lengths[a] for a in self.order[depth:])
            is_short = isinstance(count, int) and count <= self.target.accuracy.longest_sum * self.lanes // 4
            if store.combine is Combine.ADD and store.buffer.dtype.is_float and not is_short:
                self.blocks[store] = lir.Var(identity_of(store, self.lanes))
        if depth == len(self.order):
            self._body(VectorStep(at, Axis("none", 1), lir.lift(0), 1))
        elif depth == len(self.order) - 1 - self.sums_columns:
            self._innermost(at)
        else:
            span = self._span(self.order[depth], at)
            start = self._squares(at, span) if self.transposes and depth == len(self.order) - 2 else span.start
            for position in lir.loop(start, span.stop) if start is not span.stop else ():
                self._level(depth + 1, at.inner({self.order[depth]: position}))
        for store in opened:
            total = (
                self.sums[store].value + self.blocks[store].value if store in self.blocks else self.sums[store].value
            )
            total = lir.fold_lanes(total, lambda a, b, store=store: _combine(store, a, b))  # type: ignore[misc]
            address = at.pointer(store.buffer, store.offset)
            lir.store(address, _combine(store, lir.load(address), total) if store in self.started else total)

    def _span(self, axis: Axis, at: Evaluator) -> Span:
        return self.spans.get(axis) or Span(lir.lift(0), at.size(axis.extent), axis.extent, 1)

    def _rest(self, span: Span) -> Val:
        """How many points are left over after the whole vectors."""
        length = span.stop - span.start
        if length.literal is not None:
            return lir.lift(length.literal % self.lanes)
        if span.multiple % self.lanes == 0 or span.multiple == span.length:
            return lir.lift(span.multiple % self.lanes)
        return length & (self.lanes - 1)

    def _squared(self, axis: Axis, span: Span) -> Val:
        """How far squares reach along an axis. The last may overlap the one before, if storing twice does no harm."""
        is_whole = axis not in self.spans and isinstance(axis.extent, int) and axis.extent >= self.lanes
        if is_whole and {b.root for b in self.nest.reads}.isdisjoint(b.root for b in self.nest.writes):
            return span.stop
        rest = self._rest(span)
        return span.stop if rest.literal == 0 else span.stop - rest

    def _squares(self, at: Evaluator, rows: Span) -> Val:
        """Do the last two loops a square at a time, and return the first row that is left to do."""
        across, along, lanes = self.order[-2], self.order[-1], self.lanes
        columns = self._span(along, at)
        done, whole = self._squared(across, rows), self._squared(along, columns)
        turned = [n for n in self.nest.nodes if n.op is Leaf.LOAD and step_along(n.offset, along) not in (0, 1)]
        for row_step in lir.loop(rows.start, done, lanes):
            top = lir.minimum(row_step, done - lanes)
            for column_step in lir.loop(columns.start, whole, lanes):
                left = lir.minimum(column_step, whole - lanes)
                starts = [VectorStep(at.inner({along: left + k}), across, top, lanes) for k in range(lanes)]
                squares = {n: transposed([step.load(n.detail, n.offset) for step in starts]) for n in turned}
                for row, known in self._rows_of(squares):
                    self._hoist(len(self.order) - 1, line := at.inner({across: top + row}))
                    self._body(VectorStep(line, along, left, lanes), known)
            for position in lir.loop(top, top + lanes) if whole is not columns.stop else ():
                line = at.inner({across: position})
                self._hoist(len(self.order) - 1, line)
                for column in lir.loop(whole, columns.stop):
                    self._body(VectorStep(line, along, column, 1))
        return done

    def _rows_of(self, squares: Mapping[Scalar, list[Val]]) -> Iterator[tuple[Val | int, dict[Scalar, Val]]]:
        """Each row of turned squares, from the registers. A long nest gets a loop, so that its code is not repeated."""
        if sum(self.order[-1] in node.symbols for node in self.nest.nodes) <= self.target.tuning.largest_transposed:
            yield from ((row, {node: rows[row] for node, rows in squares.items()}) for row in range(self.lanes))
            return
        copies = {node: lir.scratch(node.dtype, self.lanes**2) for node in squares}
        for node, rows in squares.items():
            for row, vector in enumerate(rows):
                lir.store(copies[node] + row * self.lanes, vector)
        for number in lir.loop(self.lanes):
            yield number, {node: lir.load(copy + number * self.lanes, self.lanes) for node, copy in copies.items()}

    def _panel(self, at: Evaluator, filled: Size) -> None:
        """One row of a panel, of which the last may be padded."""
        count = lir.minimum(at.size(filled), self.lanes) if not isinstance(filled, int) else lir.lift(filled)
        if count.literal is None:
            with lir.when(count == self.lanes):
                self._body(VectorStep(at, self.order[-1], lir.lift(0), self.lanes))
            last = substitute(filled, {a: a.extent - 1 for a in self.order})
            with lir.otherwise():
                self._body(VectorStep(at, self.order[-1], lir.lift(0), self.lanes, at.inner().size(last)))
        else:
            self._body(VectorStep(at, self.order[-1], lir.lift(0), self.lanes, count))

    def _innermost(self, at: Evaluator) -> None:
        axis, lanes = self.order[-1], 1 if self.transposes else self.lanes
        if self.nest.padded_from is not None:
            return self._panel(at, self.nest.padded_from)
        span = self._span(axis, at)
        rest = self._rest(span) if lanes > 1 else lir.lift(0)
        whole = span.stop - rest

        body = self._column if self.sums_columns else self._body

        def steps(start: Val, stop: Val) -> None:
            for position in lir.loop(start, stop, lanes):
                body(VectorStep(at, axis, position, lanes))

        if self.blocks:
            length = self.target.tuning.sum_block_steps * lanes
            for block in lir.loop(span.start, whole, length):
                steps(block, lir.minimum(block + length, whole))
                self._end_block()
        elif not isinstance(span.length, int) or span.length >= lanes:
            steps(span.start, whole)
        if rest.literal is None:
            with lir.when(rest > 0):
                body(VectorStep(at, axis, whole, lanes, rest))
        elif rest.literal:
            body(VectorStep(at, axis, whole, lanes, rest))

    def _column(self, step: VectorStep) -> None:
        """Take one vector of columns down all the rows."""
        down, span = self.order[-2], self._span(self.order[-2], step.first)
        columns = [s for s in self.nest.stores if reduces(s, down) and not reduces(s, step.axis)]
        self.sums |= {store: lir.Var(identity_of(store, self.lanes)) for store in columns}
        above = {node for node in self.nest.nodes if step.axis in node.symbols and down not in node.symbols}
        self._compute(step, above)
        length = span.stop - span.start
        is_even = self.abreast == 1 or (length.literal is not None and length.literal % self.abreast == 0)
        done = span.stop if is_even else span.stop - length % self.abreast
        for top in lir.loop(span.start, done, self.abreast):
            self._rows(step, above, [top + k for k in range(self.abreast)])
        for row in () if is_even else lir.loop(done, span.stop):
            self._rows(step, above, [row])
        for store in columns:
            total = self.sums.pop(store).value
            if store in self.started:
                total = _combine(store, step.load(store.buffer, store.offset, reloaded=True), total)
            step.store(store.buffer, store.offset, total)

    def _rows(self, column: VectorStep, above: Container[Scalar], rows: Sequence[Val]) -> None:
        """Consecutive rows, node by node, so that what they share is loaded once and dropped soon."""
        down, steps, loaded = self.order[-2], [], dict[tuple[Buffer, Size], Val]()
        for row in rows:
            self._hoist(len(self.order) - 1, line := column.first.inner({down: row}))
            steps.append(VectorStep(line, column.axis, column.start, column.lanes, column.count))
        for node in (node for node in self.nest.nodes if column.axis in node.symbols and node not in above):
            for below, step in enumerate(steps):
                if node.op is Leaf.LOAD and not node.args:
                    key = node.detail, substitute(node.offset, {down: down.size + below})
                    if key not in loaded:
                        loaded[key] = step.load(node.detail, node.offset)
                    step.first.values[node] = loaded[key]
                else:
                    step.compute(node)
        for step in steps:
            self._body(step, step.first.values)

    def _end_block(self) -> None:
        for store, total in self.blocks.items():
            total.value = total.value + self.sums[store].value
            self.sums[store].value = identity_of(store, self.lanes)

    def _compute(self, step: VectorStep, nodes: Container[Scalar]) -> None:
        for node in (node for node in self.nest.nodes if node in nodes):
            step.compute(node)

    def _body(self, step: VectorStep, known: Mapping[Scalar, Val] | None = None) -> None:
        at = step.first
        at.values |= known or {}
        self._compute(step, {node for node in self.nest.nodes if step.axis in node.symbols}.difference(known or ()))
        for buffer, offset in self.prefetches:
            for ahead in range(0, step.lanes, CACHE_LINE // buffer.dtype.itemsize):
                lir.prefetch(at.pointer(buffer, offset) + ahead)
        for store in self.nest.stores:
            if store in self.sums:
                old = self.sums[store].value
                new = self._accumulated(store, old, at)
                self.sums[store].value = new if step.mask is None else lir.select(step.mask, new, old)
            elif store.combine and (self.nest.scatters or store in self.started):
                step.store(
                    store.buffer,
                    store.offset,
                    self._accumulated(store, step.load(store.buffer, store.offset, reloaded=True), at),
                )
            elif self.nest.padded_from is not None and step.mask is not None:
                lir.store(at.pointer(store.buffer, store.offset), lir.select(step.mask, at.values[store.value], 0))
            else:
                step.store(store.buffer, store.offset, at.values[store.value])

    def _accumulated(self, store: Store, old: Val, at: Evaluator) -> Val:
        term = store.value
        if (
            store.combine is Combine.ADD
            and term.op is prim.mul
            and term.dtype is not DType.bool
            and not self.nest.scatters
        ):
            return lir.fma(at.operand(term, term.args[0]), at.operand(term, term.args[1]), old)
        return _combine(store, old, at.values[term])
