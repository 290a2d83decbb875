"""A Plan as a module: its kernels, and the code that takes the steps in order."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from time import CLOCK_MONOTONIC
from typing import Any, NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.errors import CheckError
from graphc.graph.sizes import Size, total
from graphc.graph.types import TensorType
from graphc.passes.optimize.shapes import Guard
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar, in_order
from graphc.passes.plan.slots import MemoryPlan
from graphc.passes.plan.steps import (
    Control,
    Copy,
    ExternCall,
    Fail,
    Form,
    HostCall,
    Journal,
    Kernel,
    Leave,
    Plan,
    SetSizes,
    Step,
    stretches,
    walk,
)
from graphc.runtime.host.allocation import Allocator
from graphc.runtime.host.backend import Backend
from graphc.runtime.host.caller import Caller, Interface
from graphc.runtime.host.cells import Cells
from graphc.runtime.host.entry import PYTHON
from graphc.runtime.host.journal import ENTRY_WORDS
from graphc.runtime.host.launches import Defined, define_kernels, start
from graphc.runtime.host.overflow import exceeds, risky_parts
from graphc.runtime.host.recipes import describe_recipes
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val

_NANOSECONDS_BETWEEN_POLLS = 50_000_000  # Taking the GIL from a busy thread costs 5 ms.


class Generated(NamedTuple):
    module: lir.Module
    plan: dict[str, Any]  # What a workspace needs to know, as JSON data.
    functions: dict[Step, str]  # The function that runs each kernel, in the order of the "time" cells.


class Driver:
    """For kernels that share the host's memory and are over when they return. Another back end has a subclass."""

    def __init__(
        self, plan: Plan, memory: MemoryPlan, backend: Backend, caller: Caller | None = None, *, timed: bool = False
    ) -> None:
        """With `timed`, each kernel adds to its cells: its nanoseconds and launches, and its last start and end."""
        self.plan, self.backend, self.tuning, self.timed = plan, backend, plan.target.tuning, timed
        self.module, self.cells = lir.Module(backend.host_target), Cells(memory, plan.fed, self.tuning)
        self.caller = caller or PYTHON
        self.allocator = Allocator(plan, self.cells, self.caller)
        self.kernels: dict[Step, Defined] = {}
        self.faults: list[Any] = []
        self.host_calls: list[Any] = []

    def generate(self, feeds: Sequence[tuple[str, TensorType]], guards: Sequence[Guard], is_piece: bool) -> Generated:
        plan, module, cells = self.plan, self.module, self.cells
        module.shares_routines = is_piece
        self.kernels = define_kernels(self.launched(), module, cells, self.backend)
        of_kernels = set(module.functions)
        self.caller.define_entry(module, cells, Interface(plan, feeds, guards, self.faults), lambda: self.run(guards))
        if is_piece and not any(isinstance(step, Control) and step.form is Form.LOOP for step in walk(plan.steps)):
            module.unoptimized = module.functions.keys() - of_kernels
        return Generated(module, self.described(), {step: kernel.function for step, kernel in self.kernels.items()})

    def launched(self) -> Iterable[Kernel | ExternCall]:
        return (step for step in walk(self.plan.steps) if isinstance(step, Kernel | ExternCall))

    def described(self) -> dict[str, Any]:
        cells, recipes = self.cells, describe_recipes(self.plan, self.cells.memory.kept)
        description = {"cell count": len(cells.numbers), "cells": cells.described(), "faults": self.faults}
        return description | {"host calls": self.host_calls, "recipes": recipes}

    def run(self, guards: Sequence[Guard]) -> None:
        entries = max((step.count for step in self.plan.steps if isinstance(step, Journal)), default=0)
        for word in range(entries * ENTRY_WORDS):  # They must be adjacent.
            self.cells.index("journal", word)
        early = (size for size in _unstored_sizes(walk(self.plan.steps)) if not self.plan.is_late(size))
        self.allocator.refuse_overflows([*early, *(side for guard in guards for side in (guard.left, guard.right))])
        self.allocator.on_entry(kernel.launch.scratch_bytes for kernel in self.kernels.values())
        work = self.work(self.plan.steps)
        loops = any(isinstance(step, Control) and step.form is Form.LOOP for step in walk(self.plan.steps))
        enough = self.tuning.work_without_gil
        with lir.when(self.cells.size(enough if loops or self.plan.is_late(work) else work) >= enough):
            self.caller.before_long_work(self.cells)
        self.steps(self.plan.steps)

    def work(self, steps: Sequence[Step]) -> Size:
        launches = [self.kernels[step].launch.work for step in walk(steps) if step in self.kernels]
        copies = [step.target.count for step in walk(steps) if isinstance(step, Copy)]
        return total(launches + copies) + self.tuning.work_of_a_step * (len(steps) + 1)

    def steps(self, steps: Sequence[Step]) -> None:
        items: list[Step | Sequence[Step]] = [item for stretch in stretches(steps) for item in (stretch, *stretch)]
        # A Leave comes first in a run of its own, and so stays in the function that holds its loop.
        for _, run in itertools.groupby(items, lambda item: isinstance(item, Leave)):
            self.cells.for_each(run, lambda item: self.reserve(item) if isinstance(item, Sequence) else self.step(item))

    def reserve(self, stretch: Sequence[Step]) -> None:
        written = (buffer for step in stretch if not isinstance(step, Control) for buffer in step.writes)
        scratch_sizes = (self.kernels[step].launch.scratch_bytes for step in stretch if step in self.kernels)
        self.allocator.refuse_overflows(filter(self.plan.is_late, _unstored_sizes(stretch)))
        self.allocator.after_barrier(written, scratch_sizes)

    def step(self, step: Step) -> None:
        cells = self.cells
        if isinstance(step, Kernel | ExternCall):
            self.launch(self.kernels[step])
        elif isinstance(step, Copy):
            if self.allocator.is_late_fetch(step.target):
                self.allocator.make_fetch(step.target.source)
            self.copy(step)
        elif isinstance(step, Control):
            self.control(step)
        elif isinstance(step, HostCall):
            self.call_host(step)
        elif isinstance(step, Journal):
            self.journal(step)
        elif isinstance(step, SetSizes):
            for symbol, value in zip(step.values, self.read(step.scalars()), strict=True):
                cells.at(symbol)[0] = value
        elif isinstance(step, Leave):
            lir.leave_if(~self.read([step.condition])[0])
        else:
            assert isinstance(step, Fail)
            self.check(step)

    def copy(self, step: Copy) -> None:
        cells = self.cells
        lir.copy_bytes(cells.address(step.target), cells.address(step.source), cells.size(step.target.bytes))

    def read(self, scalars: Sequence[Scalar]) -> list[Val]:
        return Evaluator(self.cells).scalars(scalars)

    def journal(self, step: Journal) -> None:
        cells = self.cells
        if step.count:
            (variable, places, old, length), size = step.entries[0], step.entries[0].old.dtype.itemsize
            addresses = (cells.address(buffer).view(lir.I64) for buffer in (variable, places, old))
            for word, number in enumerate((*addresses, *map(cells.size, (places.count, size, length * size)))):
                cells.at("journal", (step.count - 1) * ENTRY_WORDS + word)[0] = number
        cells.at("journaled")[0], cells.is_journaling = step.count, bool(step.count)

    def check(self, step: Fail) -> None:
        at = Evaluator(self.cells)
        self.check_overflow(step)
        with lir.when(at.scalars([step.failed])[0], rarely=True):
            self.cells.call_back("fail", self.fault(step), *(x.view(DType.int64) for x in at.scalars(step.culprits)))

    def fault(self, step: Fail) -> int:
        """The number by which a failure of this check is reported."""
        self.faults.append([step.error, step.message, step.location.origin, [c.dtype.label for c in step.culprits]])
        return len(self.faults) - 1

    def check_overflow(self, step: Fail) -> None:
        at, origin = Evaluator(self.cells), step.location.origin
        sizes = (
            node.offset for node in in_order([step.failed]) if node.op is Leaf.INDEX and step.error is CheckError.SHAPE
        )
        if overflows := [exceeds(at, size) for size in risky_parts(sizes)]:
            with lir.when(functools.reduce(operator.or_, overflows), rarely=True):
                self.cells.call_back("fail", len(self.faults))
            self.faults.append([CheckError.SHAPE, "the sizes are so large that they overflow 64 bits", origin, []])

    def call_host(self, step: HostCall) -> None:
        """The code passes each buffer's address and sizes. The attributes, a user's text among them, stay data."""
        cells, positions = self.cells, itertools.count()

        def place(operand: tuple[Buffer, TensorType]) -> None:
            for number in (self.address(operand[0]).view(lir.I64), *map(cells.size, operand[1].shape)):
                cells.at("passed", next(positions))[0] = number

        cells.for_each(zip((*step.reads, *step.writes), step.types, strict=True), place)
        cells.call_back("host", len(self.host_calls))
        self.host_calls.append([step.attrs, [[t.dtype.label, t.rank] for t in step.types], len(step.reads)])

    def address(self, buffer: Buffer) -> Val:
        return self.cells.address(buffer)

    def launch(self, kernel: Defined) -> None:
        cells, began = self.cells, _clock() if self.timed else None
        start(kernel, cells, self.backend)
        if began is not None:
            ended = _clock()
            spent, count, first, last = (cells.at("time", kernel.number, field) for field in range(4))
            spent[0], count[0], first[0], last[0] = spent[0] + (ended - began), count[0] + 1, began, ended

    def control(self, step: Control) -> None:
        if step.form is Form.PREPARE:
            with lir.when(self.cells.get("stale") != 0):
                self.cells.for_each(enumerate(step.bodies), lambda recipe: self.prepare(*recipe))
                self.cells.at("stale")[0] = 0
        elif step.condition is not None:
            with lir.when(self.read([step.condition])[0]):
                self.steps(step.bodies[0])
            with lir.otherwise():
                self.steps(step.bodies[1])
        else:
            with lir.forever():
                self.steps(step.bodies[0])
                self.poll(self.work(step.bodies[0]))

    def prepare(self, number: int, body: Sequence[Step]) -> None:
        with lir.when(self.cells.get("stale", number) != 0):
            self.steps(body)
            with lir.when(self.cells.get("stale", number) > 1, rarely=True):  # Python wants to free the sources.
                self.cells.call_back("prepared", number)
            self.cells.at("stale", number)[0] = 0

    def poll(self, work: Size) -> None:
        """Let Python handle signals, such as Ctrl-C, every so often."""
        done = self.cells.at("work since poll")
        done[0] = done[0] + self.cells.size(work)
        with lir.when(done[0].view(DType.uint64) > self.tuning.work_between_clocks, rarely=True):
            done[0], now, last = 0, _clock(), self.cells.at("last poll")
            with lir.when(now - last[0] > _NANOSECONDS_BETWEEN_POLLS):
                last[0] = now
                self.cells.call_back("poll")


def _unstored_sizes(steps: Iterable[Step]) -> list[Size]:
    nests = (nest for step in steps if isinstance(step, Kernel) for nest in step.nests)
    return [nest.points for nest in nests if all(b.count != nest.points for b in (*nest.reads, *nest.writes))]


def _clock() -> Val:
    def read() -> Val:
        time = lir.scratch(DType.int64, 2)
        lir.call("clock_gettime", lir.I32, lir.const(CLOCK_MONOTONIC, lir.I32), time)
        return time[0] * 1_000_000_000 + time[1]

    nanoseconds: Val = lir.subroutine("nanoseconds", read, lir.I64)
    return nanoseconds
