"""Transposing a small operand once, where a nest would gather its lanes from it over and over.

The weight of a depthwise convolution is the usual case: its taps are adjacent, but the vectors run across channels.
"""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.sizes import Size
from graphc.passes.cpu.schedule import step_along
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CpuTuning
from graphc.passes.plan.indexing import estimate, is_linear, reindexed
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar, load
from graphc.passes.plan.steps import Duty, Nest, Plan, Store, axis, new_lineage, replace_nests


def pack_factors(plan: Plan) -> None:
    tuning = as_cpu(plan.target).tuning
    replace_nests(plan.steps, lambda nest: _with_packed(nest, tuning))


def _with_packed(nest: Nest, tuning: CpuTuning) -> list[Nest]:
    if len(nest.axes) < 2 or nest.scatters:
        return [nest]
    inner, copies, replacements = nest.axes[-1], dict[tuple[Buffer, int], Nest](), dict[Scalar, Scalar]()
    if estimate(inner.extent) < tuning.fewest_channels:
        return [nest]
    loads = [node for node in nest.nodes if node.op is Leaf.LOAD and not node.args]
    for node in loads:
        source, step = node.detail, step_along(node.offset, inner)
        if not (isinstance(step, int) and step > 1 and source.count % step == 0):
            continue
        reads = estimate(nest.points) * sum(other.detail is source for other in loads)
        offset: Size = node.offset % step * (source.count // step) + node.offset // step
        if reads >= tuning.fewest_reuses * estimate(source.count) and all(is_linear(offset, a) for a in nest.axes):
            if (source, step) not in copies:
                copies[source, step] = _transposed(source, step, nest)
            replacements[node] = load(copies[source, step].stores[0].buffer, offset, node.dtype)
    return [*copies.values(), reindexed(nest, nest.axes, {}, replacements)]


def _transposed(source: Buffer, columns: int, user: Nest) -> Nest:
    column, row = axis(0, columns), axis(1, source.count // columns)
    value = load(source, row.size * columns + column.size)
    store = Store(Buffer(source.dtype, source.count), column.size * row.extent + row.size, value)
    origins = frozenset((Duty.PACK, where) for name, where in user.origins if name == prim.mul.name) or user.origins
    return Nest((column, row), (store,), origins, lineage=new_lineage())
