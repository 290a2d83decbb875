"""The host's side of a Plan on a GPU. It queues kernels, and waits only where it must know a value."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.passes.cuda.checks import has_checks, is_on_device
from graphc.passes.cuda.loops import ResidentLoop, outside_kernels
from graphc.passes.cuda.target import WARP, as_gpu
from graphc.passes.optimize.shapes import Guard
from graphc.passes.plan.scalars import Buffer, Role, Scalar
from graphc.passes.plan.slots import MemoryPlan
from graphc.passes.plan.steps import (
    Control,
    Copy,
    ExternCall,
    Fail,
    Kernel,
    Leave,
    Nest,
    Plan,
    SetSizes,
    Step,
    is_barrier,
    loaded_by,
)
from graphc.runtime.cuda.caller import DeviceCaller
from graphc.runtime.cuda.commands import Command
from graphc.runtime.cuda.launching import FAULT_WORDS, DeviceModule, Launcher
from graphc.runtime.cuda.resident import record_fault, run_resident_loop
from graphc.runtime.host.backend import Backend, Launch
from graphc.runtime.host.caller import Caller
from graphc.runtime.host.driver import Driver
from graphc.runtime.host.launches import Defined, start
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import WORDS, Val

_MOST_CHECKS = 16  # In one kernel.
_COMMIT_WORDS = 16


class GpuDriver(Driver):
    caller: DeviceCaller

    def __init__(
        self, plan: Plan, memory: MemoryPlan, backend: Backend, caller: Caller | None = None, *, timed: bool = False
    ) -> None:
        assert caller is None
        super().__init__(plan, memory, backend, DeviceCaller(), timed=timed)
        self.target = as_gpu(plan.target)
        self.module.device = self.device = DeviceModule(self.target)
        self.has_checks, self.answers, self.has_loops = has_checks(plan), 0, False
        self.unchecked: list[Fail] = []  # Checks wait for the next step, so that they can share a kernel.

    def launched(self) -> Iterable[Kernel | ExternCall]:
        return (step for step in outside_kernels(self.plan.steps) if isinstance(step, Kernel | ExternCall))

    def described(self) -> dict[str, Any]:
        device, constants = self.device, bytearray(self.device.constant_bytes)
        for content, offset in device.constants.items():
            constants[offset : offset + len(content)] = content
        return super().described() | {
            "kernels": device.kernels,
            "constants": base64.b64encode(constants).decode(),
            "feeds": [[type.dtype.label, type.rank] for type in self.caller.feeds],
            "fetch count": len(self.plan.fetches),
            "has checks": self.has_checks,
            "has products": device.has_products,
            "record words": FAULT_WORDS + self.answers if self.has_checks or self.answers else 0,
            # No step is taken twice between two of a loop's looks at the queue.
            "queue words": device.queued_words
            + self.has_loops * (device.queued_words + self.target.tuning.queued_words),
        }

    def launcher(self) -> Launcher:
        return Launcher(self.cells, self.cells.get)

    def address(self, buffer: Buffer) -> Val:
        return self.launcher().address(buffer)

    def run(self, guards: Sequence[Guard]) -> None:
        self.device.queued_words = 0  # It has counted each function once, and each launch counts again.
        super().run(guards)

    def steps(self, steps: Sequence[Step]) -> None:
        super().steps(steps)
        self.settle_checks()

    def step(self, step: Step) -> None:
        tested = step.tested if isinstance(step, Control) else step.reads
        if not (tested and isinstance(step, Fail | SetSizes | Leave | Control)):
            self.settle_checks()
        super().step(step)

    def check(self, step: Fail) -> None:
        if not is_on_device(step):
            return super().check(step)
        if len(self.unchecked) == _MOST_CHECKS:
            self.settle_checks()
        self.check_overflow(step)
        self.unchecked.append(step)

    def settle_checks(self) -> None:
        """What follows a check of sizes is safe only if that has passed."""
        if any(map(is_barrier, self.unchecked)):
            self.ask([])
            self.cells.call_back("wait")
        elif self.unchecked:
            self.ask([])

    def ask(self, scalars: Sequence[Scalar]) -> None:
        """Queue one thread that makes the pending checks, and leaves these values in the record."""
        checks, self.unchecked = self.unchecked, []
        self.answers = max(self.answers, len(scalars))
        with self.launcher().kernel("check" if checks else "read", 1, WARP) as inside, lir.when(inside.thread == 0):
            for check in checks:
                record_fault(inside, check, self.fault(check))
            for position, value in enumerate(inside.evaluator().scalars(scalars), FAULT_WORDS):
                inside.record()[position] = value.to(DType.int64)

    def read(self, scalars: Sequence[Scalar]) -> list[Val]:
        if not loaded_by(scalars):
            return super().read(scalars)
        self.ask(scalars)
        return [answer.to(scalar.dtype) for answer, scalar in zip(self.answered(len(scalars)), scalars, strict=True)]

    def answered(self, count: int) -> list[Val]:
        self.answers = max(self.answers, count)
        self.cells.call_back("wait")
        return [self.cells.get("answers").view(WORDS)[FAULT_WORDS + position] for position in range(count)]

    def copy(self, step: Copy) -> None:
        launcher, size = self.launcher(), self.cells.size(step.target.bytes)
        target, source = map(launcher.address, (step.target, step.source))
        if step.target.root.role is Role.STATE and self.has_checks:
            arguments = (self.cells.base, target, source, size)
            lir.subroutine("commit", self.commit, None, *arguments)
            self.device.queued_words += _COMMIT_WORDS
        else:
            with lir.when(size > 0):
                launcher.enqueue(Command.COPY, target, source, size)

    def commit(self, base: Val, target: Val, source: Val, size: Val) -> None:
        """A copy that does nothing once a check has failed."""
        launcher = Launcher(self.cells, lambda name: base[self.cells.index(name)])
        launcher.is_guarded = True
        for inside, number in launcher.for_each("commit", (size + 15) // 16):
            to, origin, first, end = inside.given(target), inside.given(source), 16 * number, inside.given(size)
            with lir.when(first + 16 <= end):
                words = lir.load((origin + first).view(DType.int32), 4, aligned=True)
                lir.store((to + first).view(DType.int32), words, aligned=True)
            with lir.otherwise():
                for byte in lir.loop(first, end):
                    to[byte] = origin[byte]

    def launch(self, kernel: Defined) -> None:
        self.device.queued_words += cast(int, kernel.launch.work)
        with self.timing(kernel.number):
            start(kernel, self.cells, self.backend)

    @contextlib.contextmanager
    def timing(self, number: int | None) -> Iterator[None]:
        if self.timed and number is not None:
            self.cells.call_back("send")
        yield
        if self.timed and number is not None:
            self.cells.call_back("timed", *(self.cells.index("time", number, field) for field in range(4)))

    def control(self, step: Control) -> None:
        if not isinstance(step, ResidentLoop):
            return super().control(step)
        self.reserve(step.bodies[0])
        with self.cells.function(name := f"loop{len(self.module.functions)}"):
            run_resident_loop(self.launcher(), step, self.fault)
        inside = [inner for inner in step.bodies[0] if isinstance(inner, Kernel | Nest)]
        first = len(self.kernels) if inside else None  # To a profile, the first of them takes all the time.
        self.kernels |= {x: Defined(k, name, b"", Launch(1, 0, 0), []) for k, x in enumerate(inside, first or 0)}
        with lir.forever():
            with self.timing(first):
                lir.call(name, lir.I64, self.cells.base)
            lir.leave_if(lir.const(True, lir.BOOL) if step.ends_in_time else self.answered(1)[0] != 0)

    def poll(self, work: Size) -> None:
        self.has_loops = True
        with lir.when(self.cells.get("queue").view(WORDS)[0] > self.target.tuning.queued_words):
            self.cells.call_back("wait")
        super().poll(work)
