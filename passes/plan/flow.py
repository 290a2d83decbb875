"""The flow of data through a Plan: for each read, the steps that may have written last.

A pass may merge, move and drop steps, and give two buffers one memory. None of that may change this flow. So comparing
it before and after a pass finds every dependency that was broken: a read that comes too early or too late, two writes
that changed places, or a buffer that was overwritten while it was still needed.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from graphc.passes.plan.scalars import Buffer, Role
from graphc.passes.plan.steps import Control, Copy, Form, Kernel, Nest, Plan, Step

# A nest is known by the numbers of its lineage, any other step by itself, and what a run starts with by its Buffer.
Names: TypeAlias = frozenset[Hashable]
_Contents: TypeAlias = ChainMap[Buffer, Names]  # By root.


class Read(NamedTuple):
    step: Step | None  # None for what the caller finds after the run.
    names: Names
    buffer: Buffer
    writers: Names  # Empty if nothing has written it. A copy hands on those of its source.


def reads_of(plan: Plan) -> list[Read]:
    walk, contents = _Walk(), ChainMap[Buffer, Names]()
    walk.steps(plan.steps, contents)
    updated = [root for root in contents if root.role is Role.STATE]
    walk.read(None, frozenset([None]), [*(buffer for buffer, _ in plan.fetches), *updated], contents)
    return walk.reads


def _writers(buffer: Buffer, contents: _Contents) -> Names:
    root = buffer.root
    return contents.get(root, frozenset() if root.role in (Role.TEMPORARY, Role.FETCH) else frozenset([root]))


class _Walk:
    def __init__(self) -> None:
        self.reads: list[Read] = []
        self.started: set[Buffer] = set()  # Those that a nest has stored into.

    def read(self, step: Step | None, names: Names, buffers: Iterable[Buffer], contents: _Contents) -> None:
        self.reads += [Read(step, names, buffer, _writers(buffer, contents)) for buffer in dict.fromkeys(buffers)]

    def steps(self, steps: Sequence[Step], contents: _Contents) -> None:
        for step in steps:
            if isinstance(step, Kernel):
                self.steps(step.nests, contents)
            elif isinstance(step, Control):
                self.control(step, contents)
            else:
                names: Names = getattr(step, "lineage", None) or frozenset([step])
                self.read(step, names, [*step.reads, *self.continued(step)], contents)
                written = _writers(step.source, contents) if isinstance(step, Copy) else names
                contents.update({buffer.root: written for buffer in step.writes})

    def continued(self, step: Step) -> list[Buffer]:
        """The buffers that a step writes a further part of, so that it relies on their content as a reader does."""
        if not isinstance(step, Nest):
            return []
        continued = [buffer for buffer in step.writes if step.scatters or buffer in self.started]
        self.started.update(step.writes)
        return continued

    def control(self, step: Control, contents: _Contents) -> None:
        if step.form is Form.PREPARE:
            return self.steps([inner for body in step.bodies for inner in body], contents)
        self.read(step, frozenset([step]), step.tested, contents)
        outcomes = [contents.new_child() for _ in step.bodies]
        for body, outcome in zip(step.bodies, outcomes, strict=True):
            self.steps(body, outcome)
        if step.form is Form.LOOP:  # The next round reads what this one leaves, and there may be no round at all.
            entering = (buffer for buffer in step.reads if _writers(buffer, contents))
            self.read(step, frozenset([step]), entering, outcomes[0])
            outcomes.append(contents.new_child())
        changed = dict.fromkeys(root for outcome in outcomes for root in outcome.maps[0])
        contents.update({root: frozenset().union(*(_writers(root, each) for each in outcomes)) for root in changed})
