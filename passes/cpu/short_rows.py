"""Joining a short innermost axis to the one before it, where only small tensors stand in the way.

Group normalisation of channels that lie last is the usual case: a group's few channels cannot fill a vector, but all
groups' can, once each statistic is repeated for its channels and each sum is kept for every channel at first.
"""

from __future__ import annotations

import dataclasses

from graphc.graph.sizes import Size
from graphc.passes.cpu.schedule import step_along
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CpuTuning
from graphc.passes.plan.indexing import collapse_axes, estimate, flat_index, may_exceed, reindexed
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar, load
from graphc.passes.plan.steps import Duty, Nest, Plan, Store, axis, new_lineage, replace_nests


def join_short_rows(plan: Plan) -> None:
    tuning = as_cpu(plan.target).tuning
    replace_nests(plan.steps, lambda nest: _joined(nest, tuning))


def _joined(nest: Nest, tuning: CpuTuning) -> list[Nest]:
    if len(nest.axes) < 3 or nest.scatters or may_exceed(nest.axes[-1].extent, tuning.longest_joined):
        return [nest]
    (outer, inner), (store,) = nest.axes[-2:], nest.stores

    def is_joined(offset: Size) -> bool:
        step = step_along(offset, inner)
        return step is not None and step_along(offset, outer) == step * inner.extent

    def is_small(buffer: Buffer, offset: Size) -> bool:
        """Whether it has one element for each short row, and is used often enough to be worth repeating."""
        is_per_row = (step_along(offset, outer), step_along(offset, inner)) == (1, 0)
        return is_per_row and estimate(buffer.count * inner.extent) * tuning.fewest_reuses <= estimate(nest.points)

    apart = [node for node in nest.nodes if not is_joined(node.offset)]
    if not all(node.op is Leaf.LOAD and is_small(node.detail, node.offset) for node in apart):
        return [nest]
    if not (is_joined(store.offset) or (store.combine and is_small(store.buffer, store.offset))):
        return [nest]
    before, after, replacements = dict[Buffer, Nest](), list[Nest](), dict[Scalar, Scalar]()
    for node in apart:
        if node.detail not in before:
            before[node.detail] = _repeating(node.detail, inner.extent, nest)
        replacements[node] = load(before[node.detail].writes[0], node.offset * inner.extent + inner.size, node.dtype)
    if not is_joined(store.offset):
        wide = Buffer(store.buffer.dtype, store.buffer.count * inner.extent)
        after.append(_folding(wide, store, inner.extent, nest))
        store = store._replace(buffer=wide, offset=store.offset * inner.extent + inner.size)
    joined = reindexed(dataclasses.replace(nest, stores=(store,)), nest.axes, {}, replacements)
    return [*before.values(), collapse_axes(joined), *after]


def _repeating(source: Buffer, times: Size, user: Nest) -> Nest:
    axes = (axis(0, source.count), axis(1, times))
    store = Store(Buffer(source.dtype, source.count * times), flat_index(axes), load(source, axes[0].size))
    return Nest(axes, (store,), frozenset((Duty.PACK, where) for _, where in user.origins), lineage=new_lineage())


def _folding(wide: Buffer, original: Store, times: Size, user: Nest) -> Nest:
    axes = (axis(0, original.buffer.count), axis(1, times))
    store = Store(original.buffer, axes[0].size, load(wide, flat_index(axes)), original.combine)
    origins = frozenset((Duty.PARTS, where) for where in original.buffer.reductions)
    return Nest(axes, (store,), origins, lineage=user.lineage)
