"""Writing a few rows of a large variable in place, although the run can still fail.

What is overwritten goes into a journal, from which the driver restores it whenever Python gets control.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, product, stride_of, substitute
from graphc.passes.plan.indexing import flat_index, is_linear
from graphc.passes.plan.scalars import Buffer, Role, index, load
from graphc.passes.plan.steps import Copy, Journal, JournalEntry, Nest, Plan, Step, Store, new_lineage


def journal_updates(plan: Plan) -> None:
    touches, steps = defaultdict[Buffer, list[int]](list), plan.steps
    for position, step in enumerate(steps):
        for buffer in dict.fromkeys((*step.reads, *step.writes)):
            touches[buffer].append(position)
    last_failure = max((position for position, step in enumerate(steps) if plan.can_fail(step)), default=-1)
    replaced: dict[Step, list[Step]] = {}
    entries: list[JournalEntry] = []
    for commit in steps:
        if isinstance(commit, Copy) and commit.target.role is Role.STATE:
            copies, scatters = _versions(commit, steps, touches)
            if copies and touches[copies[0].target][0] < last_failure and _is_sparse(scatters, commit.target, plan):
                for copy in copies:
                    copy.target.home = commit.target
                replaced |= {copy: [] for copy in (*copies, commit)}
                for nest in scatters:
                    replaced[nest] = [*_recording(nest, entries), Journal(entries[-1:], len(entries)), nest]
    steps[:] = [new for step in steps for new in replaced.get(step, [step])]
    if entries:
        steps.append(Journal(entries, 0))


def _versions(commit: Copy, steps: list[Step], touches: dict[Buffer, list[int]]) -> tuple[list[Copy], list[Nest]]:
    """The copies and scatters that lead from a variable to its update, if each version ends where the next begins."""
    copies, scatters, buffer = list[Copy](), list[Nest](), commit.source
    while buffer.role is Role.TEMPORARY and len(touches[buffer]) > 1:
        first, *writers = (steps[position] for position in touches[buffer] if buffer in steps[position].writes)
        nests = [step for step in writers if isinstance(step, Nest) and step.scatters]
        if not isinstance(first, Copy) or len(nests) < len(writers):
            break
        users = [steps[position] for position in touches[first.source] if steps[position] is not commit]
        if users[-1] is not first or first.source.count != buffer.count:
            break
        copies, scatters, buffer = [first, *copies], nests + scatters, first.source
    return (copies, scatters) if buffer is commit.target else ([], [])


def _is_sparse(scatters: list[Nest], variable: Buffer, plan: Plan) -> bool:
    assert isinstance(variable.count, int)
    known = sum(nest.points for nest in scatters if isinstance(nest.points, int))
    return (
        variable.count * variable.dtype.itemsize >= plan.target.tuning.smallest_journaled
        and 4 * known <= variable.count
    )


def _recording(scatter: Nest, entries: list[JournalEntry]) -> list[Nest]:
    """The nests that note which runs of elements a scatter hits, and what they hold."""
    (store,), axes = scatter.stores, scatter.axes
    is_run = bool(axes) and is_linear(store.offset, axes[-1]) and stride_of(store.offset, axes[-1]) == 1
    outer = axes[: len(axes) - is_run]
    start: Size = substitute(store.offset, dict.fromkeys(axes[len(outer) :], 0))
    places, old = Buffer(DType.int64, product(a.extent for a in outer)), Buffer(store.buffer.dtype, scatter.points)
    entries.append(JournalEntry(store.buffer, places, old, axes[-1].extent if is_run else 1))
    stores = [
        (outer, Store(places, flat_index(outer), index(start))),
        (axes, Store(old, flat_index(axes), load(store.buffer, store.offset))),
    ]
    plain = dataclasses.replace(scatter, scatters=False)
    return [
        dataclasses.replace(plain, axes=tuple(a for a in loops if a.extent != 1), stores=(own,), lineage=new_lineage())
        for loops, own in stores
    ]
