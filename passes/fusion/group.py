"""Grouping nests into kernels: the second half of fusion.

Nests are taken in order. Each tries the kernels that hold most of its data, and may pull the few steps that it
depends on ahead of that kernel to do so. The order of the steps is always a valid one, so no cycle can arise.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import Counter, defaultdict

from graphc.graph.sizes import Size, stride_of
from graphc.passes.fusion.merge import merged, row_choices
from graphc.passes.plan.indexing import estimate
from graphc.passes.plan.rows import accesses, stays_in_row
from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.steps import Control, Kernel, Nest, Plan, Step, is_barrier, walk
from graphc.passes.tuning import Tuning


def group_nests(plan: Plan) -> None:
    _group(plan, plan.steps)
    _remove_unread_stores(plan)


def _group(plan: Plan, steps: list[Step]) -> None:
    schedule = _Schedule(plan, Counter(buffer for step in steps for buffer in set(step.reads)))
    waiting: list[Nest] = []  # What lays out an operand goes where its matrix product goes, if it can.
    for step in steps:
        for body in step.bodies if isinstance(step, Control) else ():
            _group(plan, body)
        if waiting and not (isinstance(step, Nest) and step.matmul and schedule.add_together(waiting[0], step)):
            schedule.add(waiting.pop())
        if waiting:
            waiting.clear()
        elif isinstance(step, Nest) and step.feeds_matmul and step is not steps[-1]:
            waiting.append(step)
        else:
            schedule.add(step)
    steps[:] = sorted(schedule.place, key=schedule.place.__getitem__)


class _Schedule:
    def __init__(self, plan: Plan, reading: Counter[Buffer]) -> None:
        self.plan, self.tuning = plan, plan.target.tuning
        self.reading = reading  # How many steps read each buffer.
        self.place: dict[Step, tuple[float, ...]] = {}  # Sorts in order, and has room before any step.
        self.needs: dict[Step, set[Step]] = {}
        self.writers: dict[Buffer, Step] = {}
        self.readers: defaultdict[Buffer, dict[Step, None]] = defaultdict(dict)
        self.failures: list[Step] = []
        self.barrier: Step | None = None
        self.counter = itertools.count()

    def add(self, step: Step) -> None:
        home = None
        if isinstance(step, Nest) and not step.feeds_matmul and not self.turns_shared(step):
            home = self.find_home([step])
        self.record(step, home or (Kernel([step]) if isinstance(step, Nest) else step))

    def turns_shared(self, nest: Nest) -> bool:
        """Whether it lays out anew what others read as it lies. A nest that stored both could not turn squares."""
        if len(nest.axes) < 2 or nest.scatters or nest.matmul or nest.stores[0].combine:
            return False
        inner = min(nest.axes, key=lambda a: stride_of(nest.stores[0].offset, a) != 1)
        large = [
            access for access in nest.loads if access.buffer.count == nest.points and access.buffer in self.writers
        ]
        return (
            len(large) == 1
            and self.reading[large[0].buffer] > 1
            and estimate(stride_of(large[0].offset, inner)) >= self.tuning.fewest_channels
            and estimate(large[0].buffer.bytes) > self.tuning.largest_slab
            and estimate(nest.cost) <= self.tuning.cheap_cost
        )

    def add_together(self, feeder: Nest, user: Nest) -> bool:
        """Put both in one kernel, so that each batch entry's operand is laid out by the thread that will use it."""
        assert user.matmul is not None
        _, rows, columns = (estimate(a.extent) for a in user.axes)
        if rows * max(columns, estimate(user.matmul.depth)) * user.matmul.dtype.itemsize > self.tuning.largest_slab:
            return False  # The product does better in bands, beside the nests that make or use its large matrix.
        home = self.find_home([feeder, user])
        if home is None:
            home = Kernel([feeder])
            if not _admit(home, user, self.tuning):
                return False
        self.record(feeder, home)
        self.record(user, home)
        return True

    def dependencies(self, step: Step) -> tuple[set[Step], set[Step]]:
        """The steps that it shares data with, and those that must be over before it starts."""
        reads, writes = [b.root for b in step.reads], [b.root for b in step.writes]
        needs = {self.writers[buffer] for buffer in reads + writes if buffer in self.writers}
        needs.update(other for buffer in writes for other in self.readers[buffer])
        # State is written only once nothing can fail any more.
        after = set(self.failures if any(buffer.role is Role.STATE for buffer in writes) else ())
        return needs, after.union([self.barrier] if self.barrier else ())

    def record(self, step: Step, home: Step) -> None:
        if home not in self.place:
            self.place[home], self.needs[home] = (next(self.counter), math.inf), set()
        self.needs[home] |= set().union(*self.dependencies(step)) - {home}
        for buffer in step.writes:  # It comes after all who used the buffer, so it can stand for them from now on.
            self.writers[buffer.root] = home
            self.readers[buffer.root] = {home: None} if home in self.readers[buffer.root] else {}
        for buffer in step.reads:
            self.readers[buffer.root][home] = None
        if is_barrier(step):
            self.barrier, self.failures = home, []
        elif self.plan.can_fail(step):
            self.failures.append(home)

    def find_home(self, nests: list[Nest]) -> Kernel | None:
        needs, after = (set().union(*found) for found in zip(*map(self.dependencies, nests), strict=True))
        shared: Counter[Step] = Counter()
        for nest in nests:
            for buffer in dict.fromkeys(buffer.root for buffer in (*nest.reads, *nest.writes)):
                if buffer in self.writers:
                    shared[self.writers[buffer]] += 2 * estimate(buffer.bytes)
                if _is_streamed(buffer, nest, self.tuning) and not nests[-1].matmul:
                    for other in itertools.islice(reversed(self.readers[buffer]), 2):
                        shared[other] += estimate(buffer.bytes)
        for kernel, _ in shared.most_common(self.tuning.most_candidates):
            if isinstance(kernel, Kernel) and kernel not in after and (kernel in needs or not kernel.nests[0].matmul):
                pulled, trial = self.to_pull(kernel, needs | after), Kernel(list(kernel.nests), kernel.rows)
                if pulled is not None and all(_admit(trial, nest, self.tuning) for nest in nests):
                    kernel.nests, kernel.rows = trial.nests, trial.rows
                    for step in pulled:
                        self.place[step] = (*self.place[kernel][:-1], next(self.counter), math.inf)
                    return kernel
        return None

    def to_pull(self, kernel: Kernel, needs: set[Step]) -> list[Step] | None:
        """The steps that must move ahead of `kernel`, in their order, or None if they cannot."""
        pending = [step for step in needs if self.place[step] > self.place[kernel]]
        found = set(pending)
        while pending:
            step = pending.pop()
            if kernel in self.needs[step] or is_barrier(step) or len(found) > self.tuning.most_pulled:
                return None
            later = [other for other in self.needs[step] - found if self.place[other] > self.place[kernel]]
            found.update(later)
            pending += later
        return sorted(found, key=self.place.__getitem__)


def _is_streamed(buffer: Buffer, nest: Nest, tuning: Tuning) -> bool:
    """Whether reading the buffer is a good part of the nest's work, and so worth sharing with another reader."""
    return 2 * estimate(buffer.count) >= max(estimate(nest.points), tuning.smallest_stream)


def _conflicts(a: Nest, b: Nest) -> set[Buffer]:
    """The buffers that one of the nests writes and the other touches."""
    (a_reads, a_writes), (b_reads, b_writes) = (({x.root for x in n.reads}, {x.root for x in n.writes}) for n in (a, b))
    return (a_writes & (b_reads | b_writes)) | (b_writes & a_reads)


def _admit(kernel: Kernel, nest: Nest, tuning: Tuning) -> bool:
    """Add the nest to the kernel, if that is valid and keeps shared data in registers or within a row."""
    buffers = {buffer for member in (*kernel.nests, nest) for buffer in (*member.reads, *member.writes)}
    if len(buffers) > tuning.most_buffers:
        return False
    conflicts = [_conflicts(member, nest) for member in kernel.nests]
    last = max((position for position, found in enumerate(conflicts) if found), default=0)
    inputs = {buffer.root for buffer in nest.reads if _is_streamed(buffer, nest, tuning)}
    for position in range(last, len(kernel.nests)):
        host = kernel.nests[position]
        if conflicts[position] or not inputs.isdisjoint(buffer.root for buffer in host.reads):
            both = merged(host, nest, tuning)
            if both is not None:
                nests = [*kernel.nests[:position], both, *kernel.nests[position + 1 :]]
                if len(nests) == 1 or _adopt(kernel, nests, both, tuning):
                    kernel.nests = nests
                    return True
    if len(kernel.nests) < tuning.most_nests and _adopt(kernel, [*kernel.nests, nest], nest, tuning):
        kernel.nests.append(nest)
        return True
    return False


def _adopt(kernel: Kernel, nests: list[Nest], new: Nest, tuning: Tuning) -> bool:
    """Find rows within which all the nests keep to the data that they share."""
    touches = Counter(root for nest in nests for root in {access.buffer.root for access in accesses(nest)})
    shared = {buffer.root for nest in nests for buffer in nest.writes if touches[buffer.root] > 1}
    own = [estimate(access.buffer.bytes) for access in accesses(new) if access.buffer.root in shared]

    def fits(rows: Size) -> bool:
        if rows != kernel.rows and max(own, default=4 * estimate(new.points)) > tuning.largest_slab * estimate(rows):
            return False
        return all(stays_in_row(n, a, rows) for n in nests for a in accesses(n) if a.buffer.root in shared)

    rows = next(filter(fits, row_choices(nests, kernel.rows, tuning)), None)
    kernel.rows = kernel.rows if rows is None else rows
    return rows is not None


def _remove_unread_stores(plan: Plan) -> None:
    """A value that was handed over in registers need not reach memory."""
    steps = [step for step in walk(plan.steps) if not isinstance(step, Control)]
    readers = Counter(buffer.root for step in plan.steps for buffer in step.reads)
    for kernel in reversed(steps):
        if isinstance(kernel, Kernel):
            nests = []
            for nest in reversed(kernel.nests):
                stores = tuple(
                    s for s in nest.stores if s.buffer.root.role is not Role.TEMPORARY or readers[s.buffer.root]
                )
                if len(stores) < len(nest.stores):
                    readers.subtract(buffer.root for buffer in nest.reads)
                    nest = dataclasses.replace(nest, stores=stores)
                    readers.update(buffer.root for buffer in nest.reads if stores)
                nests += [nest] if stores else []
            kernel.nests = nests[::-1]
    for body in [plan.steps, *(body for step in walk(plan.steps) if isinstance(step, Control) for body in step.bodies)]:
        body[:] = [step for step in body if not isinstance(step, Kernel) or step.nests]
