"""The entry point of a compiled Program: a Python function in native code that does a whole run.

It takes a tuple of arrays and returns the list of fetches, or None if the arrays are not exactly what the code was
compiled for. Whatever needs Python, such as memory or an error, it gets by calling back one of the workspace's functions.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from time import CLOCK_MONOTONIC
from typing import Any, NamedTuple

import numpy as np

from graphc.ir.dtypes import DType
from graphc.ir.sizes import Atom, Call, Size, Symbol, as_symbol, ceil_div, terms_of, total
from graphc.ir.types import TensorType
from graphc.passes.fusion.memory import ALIGNMENT, Layout, MemoryPlan
from graphc.passes.fusion.partition import TASK_WORK, THREADS
from graphc.passes.fusion.plan import Control, Copy, Fail, Kernel, Leave, Opaque, Plan, SetSizes, Step, walk
from graphc.passes.fusion.scalars import Buffer
from graphc.passes.shape_inference import Guard
from graphc.passes.target import Target
from graphc.runtime import loopir as ir
from graphc.runtime import pool
from graphc.runtime.codegen import Launch, emit_kernel
from graphc.runtime.evaluator import Evaluator
from graphc.runtime.kernel_places import KERNEL_SIGNATURE, KernelPlaces
from graphc.runtime.loopir import Val
from graphc.runtime.loopir_text import function_text
from graphc.runtime.pool import WORDS
from graphc.runtime.support import ARRAY_DATA, ARRAY_SHAPE

ENTRY = "entry"
LARGE_FETCH = 128 << 10  # From here on, malloc would map fresh pages for each run.
_LARGEST_BUFFER = 2.0**56
_WORK_WITHOUT_GIL = 16 * TASK_WORK
_WORK_BETWEEN_POLLS = 1 << 30
_WORK_OF_A_STEP = 2000


class Generated(NamedTuple):
    module: ir.Module
    plan: dict[str, Any]  # What a workspace needs to know, as JSON data.
    functions: dict[Step, str]  # The function that runs each kernel, in the order of the "time" cells.


def generate(
    plan: Plan,
    memory: MemoryPlan,
    feeds: Sequence[tuple[str, TensorType]],
    guards: Sequence[Guard],
    target: Target,
    *,
    timed: bool = False,
) -> Generated:
    """With `timed`, each kernel adds to its cells: its nanoseconds, its launches, and when it last began and ended."""
    return _Driver(plan, memory, ir.Module(target), timed).build(feeds, guards)


class _Driver:
    """A cell's key is a Symbol, or a name with its details. Those that the workspace fills are in `workspace.py`."""

    cells: Val
    fetched: Val

    def __init__(self, plan: Plan, memory: MemoryPlan, module: ir.Module, timed: bool) -> None:
        self.plan, self.memory, self.module, self.timed = plan, memory, module, timed
        self.keys: dict[tuple[Hashable, ...], int] = {}
        self.known_on_entry = plan.fed | {THREADS}
        self.entering = False
        self.faults: list[Any] = []
        self.launches: dict[Step, tuple[str, bytes, Launch]] = {}
        self.bodies: dict[str, str] = {}
        self.starts = {name: _slot_starts(getattr(memory, name)) for name in ("arena", "kept")}

    def cell(self, *key: Hashable) -> int:
        return self.keys.setdefault(key, len(self.keys))

    def locate(self, item: Hashable) -> tuple[int, int]:
        """The cell that holds a size or a base address, and the offset from that address."""
        if not isinstance(item, Buffer):
            named = {THREADS: ("threads",), "scratch": ("region", "scratch")}
            return self.cell(*named.get(item, (item,))), 0  # type: ignore[arg-type]
        if item.role != "temporary":
            return self.cell(item.role, item.source), 0
        if item in self.memory.late.slot_of:
            return self.cell("region", self.memory.late.slot_of[item]), 0
        name = "kept" if item in self.memory.kept.slot_of else "arena"
        slot = getattr(self.memory, name).slot_of[item]
        start = self.starts[name][slot]
        return (self.cell("region", name), start) if isinstance(start, int) else (self.cell("slot", slot), 0)

    def address(self, buffer: Buffer) -> Val:
        if buffer.root.role == "constant":
            return ir.table(buffer.root.source, buffer.dtype)
        cell, offset = self.locate(buffer.root)
        return self.cells[cell].view(ir.BYTES) + offset

    def provided(self, atom: Atom) -> Val | None:
        is_ready = isinstance(atom, Symbol) or (not self.entering and atom.symbols <= self.known_on_entry)
        return self.cells[self.locate(atom)[0]] if is_ready else None

    def size(self, size: Size) -> Val:
        return Evaluator(self).size(size)

    def build(self, feeds: Sequence[tuple[str, TensorType]], guards: Sequence[Guard]) -> Generated:
        for step in walk(self.plan.steps):
            if isinstance(step, Kernel | Opaque):
                self.define_kernel(step)
        with self.module.function("run", [WORDS, WORDS], ir.I64) as (self.cells, self.fetched):
            self.allocate()
            self.release_gil()
            self.steps(self.plan.steps)
            ir.give(1)
        self.entering = True
        with self.module.function(ENTRY, [WORDS, WORDS], WORDS) as (workspace, arrays):
            self.cells = ir.call("PyLong_AsVoidPtr", WORDS, workspace)
            with ir.when(
                ir.subroutine("take_feeds", lambda *a: self.take_feeds(*a, feeds, guards), ir.I64, self.cells, arrays)
                == 0
            ):
                none = self.cells[self.cell("none")].view(WORDS)
                ir.call("Py_IncRef", None, none)
                ir.give(none)
            self.finish(ir.call("PyList_New", WORDS, len(self.plan.fetches)))
        cells = [[number, *key] for key, number in self.keys.items() if not isinstance(key[0], Atom)]  # type: ignore[index,misc]
        plan = {"cell count": len(self.keys), "cells": cells, "faults": self.faults}
        return Generated(self.module, plan, {step: name for step, (name, _, _) in self.launches.items()})

    def finish(self, fetched: Val) -> None:
        with ir.when(fetched.view(ir.I64) != 0):
            succeeded, thread = ir.call("run", ir.I64, self.cells, fetched), self.cells + self.cell("thread state")
            with ir.when(thread[0] != 0):
                ir.call("PyEval_RestoreThread", None, thread[0])
                thread[0] = 0
            with ir.when(succeeded != 0):
                ir.give(fetched)
            ir.call("Py_DecRef", None, fetched)
        ir.give(0)

    def define_kernel(self, step: Kernel | Opaque) -> None:
        name = f"kernel{len(self.bodies)}"
        with self.module.function(name, KERNEL_SIGNATURE) as params:
            places = KernelPlaces(params, self.locate, self.known_on_entry)
            launch = emit_kernel(step, places)
        body = function_text(self.module.functions[name]).partition("\n")[2]
        if self.bodies.setdefault(body, name) != name:
            del self.module.functions[name]
        self.launches[step] = (self.bodies[body], np.array(places.entries(), np.int64).tobytes(), launch)

    def take_feeds(
        self, cells: Val, arrays: Val, feeds: Sequence[tuple[str, TensorType]], guards: Sequence[Guard]
    ) -> Val:
        outer, self.cells = self.cells, cells
        known: set[Symbol] = set()
        conditions: list[tuple[Val, Size]] = []
        for position, (name, type) in enumerate(feeds):
            array = ir.call("PyTuple_GetItem", WORDS, arrays, position)
            wanted = (cells[self.cell("ndarray")], cells[self.cell("dtype", type.dtype.name)], type.rank)
            with ir.when(ir.call("graphc_accepts", ir.I64, array, *wanted) == 0):
                ir.give(0)
            cells[self.cell("feed", name)] = array[ARRAY_DATA]
            for axis, size in enumerate(type.shape):
                actual, symbol = array[ARRAY_SHAPE].view(WORDS)[axis], as_symbol(size)
                if symbol is None or symbol in known:
                    conditions.append((actual, size))
                else:
                    known.add(symbol)
                    cells[self.cell(symbol)] = actual
        at, valid = Evaluator(self), ir.const(True, ir.BOOL)
        for actual, size in conditions:
            valid &= actual == at.size(size)
        for relation, left, right in guards:
            valid &= at.size(left) == at.size(right) if relation == "equal" else at.size(left) <= at.size(right)
        for key, cell in list(self.keys.items()):  # Each size that kernels need is worked out here, once.
            if isinstance(key[0], Call):
                cells[cell] = at.atom(key[0])
        self.cells = outer
        return valid.to(DType.int64)

    def invoke(self, function: Val, *numbers: ir.ValLike) -> Val:
        """Call back into Python, and end the run if that raises."""
        arguments = self.cells + self.cell("argument", 0)
        for position, number in enumerate(numbers):
            arguments[position] = number
        result = ir.call("graphc_invoke", WORDS, function, arguments, len(numbers))
        with ir.when(result.view(ir.I64) == 0, rarely=True):
            ir.give(0)
        return result  # type: ignore[no-any-return]

    def notify(self, name: str, *numbers: ir.ValLike) -> None:
        """Call a function that returns None. The reference to None is not worth taking the GIL again for."""
        self.invoke(self.cells[self.cell(name)], *numbers)

    def allocate(self) -> None:
        for position in range(max(5, *(type.rank for _, type in self.plan.fetches), 0)):
            self.cell("argument", position)
        buffers = {b.root.bytes for step in self.plan.steps for b in step.writes if not self.plan.is_late(b.count)}
        self.refuse_overflow(*sorted(buffers, key=str))
        for position, (buffer, _) in enumerate(self.plan.fetches):
            if not self.is_late_fetch(buffer):
                self.allocate_fetch(position)
        self.reserve("kept", total(self.memory.kept.slots))
        self.reserve("arena", total(self.memory.arena.slots))
        at = Evaluator(self)
        for slot, start in enumerate(self.starts["arena"]):
            if not isinstance(start, int):
                self.cells[self.cell("slot", slot)] = self.cells[self.cell("region", "arena")] + at.size(start)
        early = {
            launch.scratch_bytes
            for _, _, launch in self.launches.values()
            if not self.plan.is_late(launch.scratch_bytes)
        }
        fixed = max((size for size in early if isinstance(size, int)), default=0)
        for size in [fixed, *sorted((size for size in early if not isinstance(size, int)), key=str)]:
            self.reserve_scratch(size)

    def is_late_fetch(self, buffer: Buffer) -> bool:
        return buffer.role == "fetch" and any(map(self.plan.is_late, self.plan.fetches[buffer.source][1].shape))

    def refuse_overflow(self, *sizes: Size) -> None:
        """A size that does not fit in an int64 must not wrap around to a small allocation."""
        at = Evaluator(self)
        for size in sizes:
            if not isinstance(size, int) or size > _LARGEST_BUFFER:
                magnitude = ir.const(0.0, ir.F64)
                for monomial, coefficient in terms_of(size).items():
                    term = ir.const(float(abs(coefficient)), ir.F64)
                    for atom in monomial:
                        term = term * at.atom(atom).to(DType.float64)
                    magnitude = magnitude + term
                with ir.when(magnitude > _LARGEST_BUFFER, rarely=True):
                    self.notify("grow", -1, -1)

    def allocate_fetch(self, position: int) -> None:
        buffer, type = self.plan.fetches[position]
        at = Evaluator(self)
        small, large = (self.cells[self.cell(name, position, type.dtype.name)] for name in ("empty", "recycled"))
        array = self.invoke(ir.select(at.size(buffer.bytes) < LARGE_FETCH, small, large), *map(at.size, type.shape))
        self.cells[self.cell("fetch", position)] = array[ARRAY_DATA]
        gil = ir.call("PyGILState_Ensure", ir.I32) if self.is_late_fetch(buffer) else None
        ir.call("PyList_SetItem", ir.I32, self.fetched, position, array)
        if gil is not None:
            ir.call("PyGILState_Release", None, gil)

    def reserve(self, region: Hashable, size: Size) -> None:
        """Have a region of at least this many bytes. If it has to grow, its content is lost."""
        if size != 0:
            needed, capacity = self.size(size), self.cell("capacity", region)
            self.cell("region", region)
            with ir.when(needed > self.cells[capacity], rarely=True):
                self.notify("grow", capacity, needed)

    def reserve_scratch(self, size: Size) -> None:
        if size != 0:
            self.reserve("scratch", ceil_div(size, ALIGNMENT) * ALIGNMENT * THREADS.size)
            each = self.cells[self.cell("capacity", "scratch")] // self.size(THREADS.size)
            self.cells[self.cell("scratch spacing")] = each & -ALIGNMENT

    def release_gil(self) -> None:
        works = [launch.work for _, _, launch in self.launches.values()]
        works += [step.target.count for step in walk(self.plan.steps) if isinstance(step, Copy)]
        unbounded = any(isinstance(step, Control) and step.form == "loop" for step in walk(self.plan.steps))
        work = _WORK_WITHOUT_GIL if unbounded or any(map(self.plan.is_late, works)) else total(works)
        with ir.when(self.size(work) >= _WORK_WITHOUT_GIL):
            self.cells[self.cell("thread state")] = ir.call("PyEval_SaveThread", ir.I64)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Kernel | Opaque | Copy):
                self.size_late_buffers(step)
            if isinstance(step, Kernel | Opaque):
                self.launch(step)
            elif isinstance(step, Copy):
                ir.copy_bytes(self.address(step.target), self.address(step.source), self.size(step.target.bytes))
            elif isinstance(step, Control):
                self.control(step)
            else:
                assert isinstance(step, Fail | SetSizes | Leave)
                self.statement(step)

    def size_late_buffers(self, step: Step) -> None:
        for buffer in dict.fromkeys(buffer.root for buffer in step.writes):
            if buffer in self.memory.late.slot_of:
                self.refuse_overflow(buffer.bytes)
                self.reserve(self.memory.late.slot_of[buffer], buffer.bytes)
            elif self.is_late_fetch(buffer):
                self.allocate_fetch(buffer.source)

    def launch(self, step: Kernel | Opaque) -> None:
        name, entries, launch = self.launches[step]
        if self.plan.is_late(launch.scratch_bytes):
            self.reserve_scratch(launch.scratch_bytes)
        table, began = ir.table(entries, DType.int64), self.clock() if self.timed else None
        if launch.tasks == 1 and launch.brings_threads == 0:
            ir.call(name, None, self.cells, table, 0, 0)
        else:
            at, threads = Evaluator(self), self.cells[self.cell("pool")].view(WORDS)
            worthwhile = at.size(launch.work) >= 2 * TASK_WORK
            if launch.brings_threads != 0:
                threads[pool.PARKED] = (at.size(launch.brings_threads) != 0).to(DType.int64)
                worthwhile &= at.size(launch.brings_threads) == 0
            arguments = (ir.address_of(name), self.cells, table, at.size(launch.tasks), worthwhile.to(DType.int64))
            ir.call("graphc_parallel", None, threads, *arguments)
        if began is not None:
            ended, number = self.clock(), list(self.launches).index(step)
            spent, count, first, last = (self.cells + self.cell("time", number, field) for field in range(4))
            spent[0], count[0], first[0], last[0] = spent[0] + (ended - began), count[0] + 1, began, ended

    def clock(self) -> Val:
        def read() -> Val:
            time = ir.scratch(DType.int64, 2)
            ir.call("clock_gettime", ir.I32, ir.const(CLOCK_MONOTONIC, ir.I32), time)
            return time[0] * 1_000_000_000 + time[1]

        return ir.subroutine("nanoseconds", read, ir.I64)  # type: ignore[no-any-return]

    def statement(self, step: Fail | SetSizes | Leave) -> None:
        at = Evaluator(self)
        if isinstance(step, SetSizes):
            for symbol, value in zip(step.values, at.scalars(step.scalars()), strict=True):
                self.cells[self.cell(symbol)] = value
        elif isinstance(step, Leave):
            ir.leave_if(~at.scalars([step.condition])[0])
        else:
            with ir.when(at.scalars([step.failed])[0], rarely=True):
                self.notify("fail", len(self.faults), *(value.view(DType.int64) for value in at.scalars(step.culprits)))
            self.faults.append([step.error, step.message, step.location.origin, [c.dtype.name for c in step.culprits]])

    def control(self, step: Control) -> None:
        if step.form == "prepare":
            with ir.when(self.cells[self.cell("stale")] != 0):
                self.steps(step.bodies[0])
                self.cells[self.cell("stale")] = 0
        elif step.condition is not None:
            with ir.when(Evaluator(self).scalars([step.condition])[0]):
                self.steps(step.bodies[0])
            with ir.otherwise():
                self.steps(step.bodies[1])
        else:
            with ir.forever():
                self.steps(step.bodies[0])
                self.poll(step.bodies[0])

    def poll(self, body: Sequence[Step]) -> None:
        """Let Python handle signals, such as Ctrl-C, every few tens of milliseconds."""
        works = [self.launches[step][2].work for step in walk(body) if step in self.launches]
        works += [step.target.count for step in walk(body) if isinstance(step, Copy)]
        done = self.cells + self.cell("work since poll")
        done[0] = done[0] + self.size(total(works) + _WORK_OF_A_STEP * (len(body) + 1) // 8)
        with ir.when(done[0].view(DType.uint64) > _WORK_BETWEEN_POLLS, rarely=True):
            done[0] = 0
            self.notify("poll")


def _slot_starts(layout: Layout) -> list[Size]:
    return list(itertools.accumulate([0, *layout.slots]))[:-1]
