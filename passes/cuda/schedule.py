"""Giving each kernel its threads. How a sum is cut up depends on the sizes alone, so a run repeats bit for bit."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from graphc.graph.sizes import Size, product, terms_of
from graphc.passes.cuda.checks import has_checks, writes_state
from graphc.passes.cuda.grids import Grid, Transposition, grid, transposition, with_turned_operands
from graphc.passes.cuda.loops import nests_of
from graphc.passes.cuda.products import TiledProduct
from graphc.passes.cuda.rows import Rows, in_rows, with_locals
from graphc.passes.cuda.scatters import Segments, applies_in_order, in_segments
from graphc.passes.cuda.sweeps import Sweep, by_summed_axes
from graphc.passes.cuda.target import VECTOR_BYTES, as_gpu
from graphc.passes.plan.indexing import estimate, flat_index
from graphc.passes.plan.outline import outline_of
from graphc.passes.plan.rows import meeting_axes
from graphc.passes.plan.scalars import Buffer, Role, load
from graphc.passes.plan.steps import TASK, Control, Copy, Duty, ExternCall, Kernel, Nest, Plan, Step, Store, axis

Form: TypeAlias = Grid | Rows | Transposition | Segments | TiledProduct


class Schedule(NamedTuple):
    """That of a whole kernel."""

    form: Form
    is_guarded: bool  # It writes state, and so does nothing once a check has failed.

    def __str__(self) -> str:
        form = self.form
        text = "tiles of {} x {}".format(*form.tile) if isinstance(form, TiledProduct) else str(form)
        return text + ", unless a check has failed" * self.is_guarded


def schedule_grids(plan: Plan) -> None:
    _Scheduler(plan).all(plan.steps)


class _Scheduler:
    def __init__(self, plan: Plan) -> None:
        self.tuning, self.has_checks = as_gpu(plan.target).tuning, has_checks(plan)
        self.mentions = Counter(buffer.root for step in plan.steps for buffer in (*step.reads, *step.writes))

    def all(self, steps: list[Step]) -> None:
        steps[:] = [new for step in steps for new in self.step(step)]

    def step(self, step: Step) -> Sequence[Step]:
        for body in step.bodies if type(step) is Control else ():
            self.all(body)
        if isinstance(step, ExternCall) and self.has_checks:
            return [step, *_staged(step)]
        nests, rows = list(nests_of(step)), step.rows if isinstance(step, Kernel) else None
        if len(nests) > 1 and rows is not None and (form := in_rows(nests, rows, self.tuning)):
            return self.rows(nests, form)
        return [kernel for nest in nests for kernel in self.alone(nest)] or [step]

    def alone(self, nest: Nest) -> list[Kernel]:
        tuning = self.tuning
        if isinstance(nest.matmul, TiledProduct):
            return [self.kernel([nest], nest.matmul)]
        if nest.scatters:
            in_order = applies_in_order(nest, tuning)
            return [self.kernel([nest], grid(nest, meeting_axes(nest), tuning) if in_order else in_segments(nest))]
        *copies, nest = with_turned_operands(nest, tuning)
        return [*(kernel for copy in copies for kernel in self.alone(copy)), *self.swept(nest)]

    def swept(self, nest: Nest) -> list[Kernel]:
        tuning, parts = self.tuning, by_summed_axes(nest, nest.axes)
        for count in range(1, len(nest.axes)) if len(parts) > 1 else ():
            rows = product(a.extent for a in nest.axes[:count])
            if estimate(rows) >= tuning.fewest_rows and (schedule := in_rows([nest], rows, tuning)):
                return self.rows([nest], schedule)
        return [
            kernel
            for part, summed in parts
            for kernel in self.grid(part, transposition(part, tuning) or grid(part, summed, tuning))
        ]

    def grid(self, nest: Nest, form: Grid | Transposition) -> list[Kernel]:
        if isinstance(form, Transposition) or form.splits == 1:
            return [self.kernel([nest], form)]
        parts = _parts([store for store in nest.stores if store.combine], form.splits)
        form = form._replace(sweep=_redirected_sweep(form.sweep, parts))
        return [self.kernel([_redirected(nest, parts)], form), *self.second_stages([nest], parts, form.splits)]

    def rows(self, nests: list[Nest], form: Rows) -> list[Kernel]:
        own = Counter(buffer.root for nest in nests for buffer in (*nest.reads, *nest.writes))
        private = [b for b, count in own.items() if b.role is Role.TEMPORARY and count == self.mentions[b]]
        form = with_locals(form, nests, private, self.tuning)
        crossing = [store for sweep in form.sweeps for store in sweep.nest.stores if form.crosses(store)]
        parts = {} if form.blocks == 1 else _parts(crossing, form.blocks)
        form = form._replace(sweeps=[_redirected_sweep(sweep, parts) for sweep in form.sweeps])
        kernel = self.kernel([_redirected(nest, parts) for nest in nests], form)
        return [kernel, *self.second_stages(nests, parts, form.blocks)]

    def second_stages(self, nests: Sequence[Nest], parts: dict[Buffer, Buffer], count: Size) -> list[Kernel]:
        """Sums of one size share a kernel."""
        by_size: dict[Size, list[tuple[Nest, Store]]] = {}
        for nest in nests:
            for store in (store for store in nest.stores if store.buffer in parts):
                by_size.setdefault(store.buffer.count, []).append((nest, store))
        kernels = []
        for size, found in by_size.items():
            axes, (part, element) = (pair := (axis(0, count), axis(1, size))), pair
            stores = tuple(
                s._replace(offset=element.size, value=load(parts[s.buffer], flat_index(axes))) for _, s in found
            )
            origins = frozenset((Duty.PARTS, where) for store in stores for where in store.buffer.reductions)
            lineage = frozenset().union(*(nest.lineage for nest, _ in found))
            nest = Nest(axes[: 1 + (size != 1)], stores, origins, lineage=lineage)
            kernels.append(self.kernel([nest], grid(nest, [part], self.tuning, may_split=False)))
        return kernels

    def kernel(self, nests: list[Nest], form: Form) -> Kernel:
        kernel = Kernel(nests)
        if isinstance(form, Rows):
            kernel.rows, kernel.local = form.row.extent, [*form.in_shared]
            kernel.local += dict.fromkeys(b.root for n in nests for b in n.writes if b.root in form.in_registers)
        schedule = Schedule(form, self.has_checks and writes_state(kernel))
        kernel.schedules, outline = [schedule], outline_of(kernel)
        # Steps that share code may start at other elements of their buffers, but not between those of a vector.
        residues = tuple(
            frozenset(
                (atoms, factor % VECTOR_BYTES) for atoms, factor in terms_of(origin).items() if factor % VECTOR_BYTES
            )
            for origin in outline.origins.values()
        )
        kernel.outline = outline._replace(shape=(outline.shape, str(schedule), residues))
        return kernel


def _parts(stores: Sequence[Store], count: Size) -> dict[Buffer, Buffer]:
    return {store.buffer: Buffer(store.buffer.dtype, count * store.buffer.count) for store in stores}


def _redirected(nest: Nest, parts: dict[Buffer, Buffer]) -> Nest:
    """Its sums go to one part for each task."""
    stores = (
        s._replace(buffer=parts[s.buffer], offset=TASK.size * s.buffer.count + s.offset) if s.buffer in parts else s
        for s in nest.stores
    )
    return dataclasses.replace(nest, stores=tuple(stores))


def _redirected_sweep(sweep: Sweep, parts: dict[Buffer, Buffer]) -> Sweep:
    return sweep._replace(nest=_redirected(sweep.nest, parts))


def _staged(step: ExternCall) -> list[Copy]:
    """A library cannot be told to do nothing once a check has failed, so what it gives reaches state by a copy."""
    copies = []
    for position, output in enumerate(step.outputs):
        if output.buffer.root.role is Role.STATE:
            step.outputs[position] = output._replace(buffer=Buffer(output.buffer.dtype, output.buffer.count))
            copies.append(Copy(output.buffer, step.outputs[position].buffer))
    return copies
