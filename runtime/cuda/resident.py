"""A loop that runs inside one kernel: a block takes its steps, with what they write in shared memory."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph.dtypes import DType
from graphc.passes.cuda.loops import ResidentLoop, nests_of
from graphc.passes.cuda.sweeps import by_summed_axes, flattened, for_team
from graphc.passes.cuda.target import VECTOR_BYTES, WARP, power_of_two
from graphc.passes.plan.indexing import estimate
from graphc.passes.plan.rows import meeting_axes
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.steps import Copy, Fail, Leave, Step
from graphc.runtime.cuda.launching import FAULT_WORDS, Inside, Launcher
from graphc.runtime.cuda.nests import Hazards
from graphc.runtime.cuda.points import Registers
from graphc.runtime.cuda.sweeping import Team
from graphc.runtime.cuda.warps import barrier
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val


def record_fault(inside: Inside, check: Fail, number: int) -> None:
    """For one thread. The first fault stays."""
    at, record = inside.evaluator(), inside.record()
    with lir.when(at.scalars([check.failed])[0] & (record[0] == 0), rarely=True):
        record[0] = number + 1
        for position, culprit in enumerate(at.scalars(check.culprits), 1):
            record[position] = culprit.view(DType.int64)


def run_resident_loop(launcher: Launcher, loop: ResidentLoop, fault: Callable[[Fail], int]) -> None:
    """Unless it surely ends in time, it leaves in the record whether it has."""
    (body,), tuning = loop.bodies, launcher.tuning
    points = [estimate(nest.points) for step in body for nest in nests_of(step)]
    threads = power_of_two(max(points, default=1), WARP, tuning.block_threads)
    with launcher.kernel("loop", 1, threads) as inside:
        room, staged = tuning.local_bytes, dict[Buffer, tuple[Val, Val]]()
        for buffer in dict.fromkeys(buffer.root for buffer in loop.writes):
            if isinstance(buffer.bytes, int) and buffer.bytes + VECTOR_BYTES <= room:
                room -= buffer.bytes + VECTOR_BYTES
                shared = lir.shared(buffer.dtype, estimate(buffer.count))
                if buffer in loop.outlasting:
                    staged[buffer] = shared, inside.address(buffer).view(buffer.dtype)
                inside.overrides[buffer] = shared
        for buffer, (shared, home) in staged.items():
            _copy(inside, shared, home, buffer)
        barrier(threads)
        has_ended, hazards = lir.Var(lir.const(False, lir.BOOL)), Hazards(threads)
        team = Team(inside, threads, Registers(loop.writes))
        for _ in lir.loop(tuning.resident_steps):
            for step in body:
                _take(step, team, hazards, has_ended, fault)
            hazards.wait()
        barrier(threads)
        for buffer, (shared, home) in staged.items():
            _copy(inside, home, shared, buffer)
        if not loop.ends_in_time:
            with lir.when(inside.thread == 0):
                inside.record()[FAULT_WORDS] = has_ended.value.to(DType.int64)


def _copy(inside: Inside, target: Val, source: Val, buffer: Buffer) -> None:
    for position in lir.loop(inside.thread, inside.size(buffer.count), inside.threads):
        target[position] = source[position]


def _take(step: Step, team: Team, hazards: Hazards, has_ended: lir.Var, fault: Callable[[Fail], int]) -> None:
    inside = team.inside

    def wait_for(reads: list[Buffer], writes: list[Buffer]) -> None:
        if any(buffer.root not in inside.overrides for buffer in writes):  # Its slot may be another's until now.
            hazards.wait()
        hazards.before(reads, writes)

    if isinstance(step, Leave | Fail | Copy):
        wait_for(step.reads, list(step.writes))
    if isinstance(step, Leave):
        has_ended.value = ~inside.evaluator().scalars([step.condition])[0]
        lir.leave_if(has_ended.value)
    elif isinstance(step, Fail):
        with lir.when(inside.thread == 0):
            record_fault(inside, step, fault(step))
        has_ended.value = inside.evaluator().scalars([step.failed])[0]
        lir.leave_if(has_ended.value)
    elif isinstance(step, Copy):
        target, source = (inside.address(buffer).view(buffer.dtype) for buffer in (step.target, step.source))
        _copy(inside, target, source, step.target)
        team.registers.overwrite([step.target])
    for nest in nests_of(step):
        parts = [(nest, meeting_axes(nest))] if nest.scatters else by_summed_axes(nest, nest.axes)
        for part, summed in parts:
            wait_for(part.reads, part.writes)
            team.sweep(for_team(flattened(part, part.axes, summed), team.size, 4, inside.launcher.tuning))
