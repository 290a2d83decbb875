"""Removing copies, by giving both ends one Buffer. This is what updates parameters, carries and scatters in place."""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict

from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.steps import Control, Copy, Form, Nest, Plan, Step


def remove_copies(plan: Plan) -> None:
    mentions = Counter(buffer for step in plan.steps for buffer in (*step.reads, *step.writes))
    _Region(plan, plan.steps, mentions).run()


class _Region:
    """One list of steps, with the positions at which each Buffer is touched."""

    def __init__(self, plan: Plan, steps: list[Step], mentions: Counter[Buffer]) -> None:
        self.plan, self.steps, self.mentions = plan, steps, mentions
        self.touches: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, step in enumerate(steps):
            for buffer in (*step.reads, *step.writes):
                self.touches[buffer.root].append(position)
        self.last_failure = max((position for position, step in enumerate(steps) if plan.can_fail(step)), default=-1)

    def run(self) -> None:
        copies = [(position, step) for position, step in enumerate(self.steps) if isinstance(step, Copy)]
        for position, copy in copies:
            source, target = copy.source.root, copy.target.root
            is_handed_over = self.may_move(source, target) and self.touches[source][-1] == position
            if is_handed_over and self.is_private(target) and self.touches[target][0] == position:
                self.move(source, target)  # The copy takes over a buffer that nothing needs any more.
        for position, copy in reversed(copies):  # State comes last, and gains most from being written in place.
            source, target = copy.source.root, copy.target.root
            if self.may_move(source, target) and self.target_is_free(source, target, position):
                self.move(source, target)
        for step in self.steps:
            for body in step.bodies if isinstance(step, Control) else ():
                _Region(self.plan, body, self.mentions).run()
        self.steps[:] = [s for s in self.steps if not (isinstance(s, Copy) and s.source.root is s.target.root)]

    def is_private(self, buffer: Buffer) -> bool:
        return buffer.role is Role.TEMPORARY and len(self.touches[buffer]) == self.mentions[buffer]

    def may_move(self, source: Buffer, target: Buffer) -> bool:
        if target.role is Role.FETCH and (target.count == 0 or self.plan.is_late(target.count)):
            return False  # Its array is made at the copy, when its shape is final.
        return source is not target and self.is_private(source) and source.count == target.count

    def target_is_free(self, source: Buffer, target: Buffer, position: int) -> bool:
        """Whether `source` can be computed where `target` is, without anyone missing the old content."""
        first, others = self.touches[source][0], self.touches[target]
        if target.role is Role.STATE and first <= self.last_failure:
            return False
        if self.touches[source][-1] > position and not self.stays_equal(source, target, position):
            return False
        between = others[bisect.bisect_left(others, first) : bisect.bisect_left(others, position)]
        return not between or (
            between[-1] == first and _reads_only_what_it_overwrites(self.steps[first], source, target)
        )

    def stays_equal(self, source: Buffer, target: Buffer, position: int) -> bool:
        """Whether neither end of the copy is written after it."""
        later = {at for buffer in (source, target) for at in self.touches[buffer] if at > position}
        steps = [
            s
            for s in map(self.steps.__getitem__, later)
            if not isinstance(s, Copy) or s.source.root is not s.target.root
        ]
        return not any(buffer.root in (source, target) for step in steps for buffer in step.writes)

    def move(self, guest: Buffer, host: Buffer) -> None:
        guest.home = host
        self.touches[host] = sorted(self.touches[host] + self.touches.pop(guest))
        self.mentions[host] += self.mentions.pop(guest)


def _reads_only_what_it_overwrites(step: Step, source: Buffer, target: Buffer) -> bool:
    if isinstance(step, Copy):
        return step.target.root is source and step.source.root is target
    if isinstance(step, Control) and step.form is Form.BRANCH:
        return all(_is_done_with(target, body, source) for body in step.bodies)
    if not isinstance(step, Nest) or step.scatters:
        return False
    (store,) = step.stores
    reads = [access.offset for access in step.loads if access.buffer.root is target]
    return store.buffer.root is source and not store.combine and all(offset == store.offset for offset in reads)


def _is_done_with(target: Buffer, steps: list[Step], source: Buffer) -> bool:
    """Whether the steps leave `target` as it is, and have read it by the time that they write `source`."""
    has_begun = False
    for step in steps:
        reads, writes = ({buffer.root for buffer in buffers} for buffers in (step.reads, step.writes))
        if target in writes or (target in reads and has_begun):
            return False
        if target in reads and source in writes and not _reads_only_what_it_overwrites(step, source, target):
            return False
        has_begun |= source in writes
    return True
