"""Giving each nest of each kernel its Schedule.

A schedule is for the loops that one task runs at a time: a chunk of rows, or a block of a matrix product's results.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from graphc.graph.sizes import Call, Size, Symbol, atoms_of, min_size
from graphc.passes.cpu.panels import tile_rows, tiled
from graphc.passes.cpu.partition import block_limits
from graphc.passes.cpu.schedule import Schedule, choose_schedule, step_along, transposition
from graphc.passes.cpu.target import CpuTarget, as_cpu
from graphc.passes.cpu.tuning import LINE_WORDS, CpuTuning
from graphc.passes.plan.indexing import estimate, flatten_leading, leading_axes, offsets_of, reindexed
from graphc.passes.plan.outline import outline_of
from graphc.passes.plan.scalars import Buffer, Leaf, load, lookups_in
from graphc.passes.plan.steps import Kernel, Nest, Plan, walk

IMAGE = Symbol("image")


def vectorize(plan: Plan) -> None:
    target, known = as_cpu(plan.target), dict[Hashable, Kernel]()
    for kernel in (step for step in walk(plan.steps) if isinstance(step, Kernel)):
        outline = outline_of(kernel)  # The steps of an unrolled loop are alike, and there may be thousands.
        if (first := known.setdefault(outline.shape, kernel)) is not kernel:
            kernel.schedules, kernel.outline = first.schedules, outline._replace(shape=outline_of(first).shape)
        else:
            kernel.schedules = [
                _matmul_schedule(nest, target) if nest.matmul else _rows_schedule(nest, kernel, target)
                for nest in kernel.nests
            ]


def by_rows(nest: Nest, rows: Size) -> Nest:
    """The nest with the axes that number its rows as one, so that a chunk of rows is a range of the first axis."""
    return flatten_leading(nest, leading_axes(nest, rows) or 0)


def by_runs(nest: Nest, rows: Size) -> Nest | None:
    """The same, but for the last of those axes, which stays linear. A chunk is then one or more ranges of it."""
    count = leading_axes(nest, rows) or 0
    return flatten_leading(nest, count - 1) if count > 1 else None


def _rows_schedule(original: Nest, kernel: Kernel, target: CpuTarget) -> Schedule:
    assert kernel.rows is not None
    if runs := by_runs(original, kernel.rows):
        outer, run, *inner = runs.axes
        lengths = {run: min_size(kernel.chunk * (outer.extent * run.extent // kernel.rows), run.extent)}
        turned = transposition(runs, lengths | {a: a.extent for a in inner}, target)
        if turned and run in list(turned.lengths)[-2:]:
            return turned._replace(takes_runs=True)
    nest = by_rows(original, kernel.rows)
    chunk = {} if kernel.rows == 1 else {nest.axes[0]: kernel.chunk * (nest.axes[0].extent // kernel.rows)}
    return choose_schedule(nest, {a: chunk.get(a, a.extent) for a in nest.axes if a.extent != 1}, target)


class Epilogue(NamedTuple):
    """The stores of a matrix product's nest, as a nest that reads the results from a `block` of scratch."""

    nest: Nest
    block: Buffer
    rows: int
    columns: int
    spacing: int  # Of the block's rows.
    # A result that is stored channels first is linear only within an image. Then this is the number of a row's image,
    image: Call | None
    within_image: Nest  # and this nest, which runs an image at a time, has IMAGE in its place.


def epilogue_of(nest: Nest, target: CpuTarget) -> Epilogue:
    _, row, column = nest.axes
    (rows, columns), height = block_limits(nest, target.tuning), tile_rows(target, tiled(nest))
    # The kernel for `pmaddubsw` adds to a panel's results over and over, so its rows must not share cache sets.
    spacing = (-(-columns // LINE_WORDS) | 1) * LINE_WORDS if tiled(nest).dot.saturates else columns
    block = Buffer(tiled(nest).dtype, -(-rows // height) * height * spacing)
    leaves = {node: load(block, row.size * spacing + column.size) for node in nest.nodes if node.op is Leaf.MATMUL}
    stores = reindexed(Nest(nest.axes, nest.stores, nest.origins), nest.axes, {}, leaves)
    divisions = {atom for offset in offsets_of(stores) for atom in atoms_of(offset) if row in atom.symbols} - {row}
    image = divisions.pop() if len(divisions) == 1 else None
    is_turned = any(step_along(store.offset, column) != 1 for store in stores.stores)
    if is_turned and isinstance(image, Call) and image.function == "div" and image.args[0] == row.size:
        within = reindexed(stores, stores.axes, {image: IMAGE.size})
        return Epilogue(stores, block, rows, columns, spacing, image, within)
    return Epilogue(stores, block, rows, columns, spacing, None, stores)


def _is_worth_inlining(nest: Nest, tuning: CpuTuning) -> bool:
    """A shallow product with many results, whose right operand stays cached, and whose epilogue is short and plain."""
    (_, row, column), matmul = nest.axes, tiled(nest)
    if not isinstance(matmul.depth, int) or not isinstance(column.extent, int) or not matmul.dot.is_plain:
        return False
    return (
        0 < matmul.depth <= min(tuning.deepest_inlined, tuning.depth_block)
        and matmul.depth * column.extent * matmul.dtype.itemsize <= tuning.bytes_beside_matmul
        and estimate(row.extent) * column.extent >= tuning.fewest_inlined
        and estimate(nest.cost - matmul.depth) <= tuning.longest_inlined
        and not any(store.combine or step_along(store.offset, column) != 1 for store in nest.stores)
        and all(step_along(offset, column) in (0, 1) for offset in offsets_of(nest))
        and not any(node.op is Leaf.INDEX or lookups_in(node.offset) for node in nest.nodes)
    )


def _matmul_schedule(nest: Nest, target: CpuTarget) -> Schedule:
    (_, row, column), matmul, epilogue = nest.axes, tiled(nest), epilogue_of(nest, target)
    lengths = {row: epilogue.rows, column: column.extent if matmul.panel.extent == 1 else epilogue.columns}
    schedule = choose_schedule(epilogue.within_image, {a: n for a, n in lengths.items() if a.extent != 1}, target)
    if isinstance(column.extent, int) and column.extent % matmul.width == 0:  # Then no vector need be masked.
        schedule = schedule._replace(lanes=min(schedule.lanes, matmul.width & -matmul.width))
    return schedule._replace(is_inlined=_is_worth_inlining(nest, target.tuning))
