"""Dividing each kernel among threads, and keeping in a thread's scratch what never leaves its rows.

A task takes a run of chunks through all of the kernel's nests. How a sum is cut up depends on the sizes alone, so
its result has the same bits for any number of threads.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from typing import NamedTuple

from graphc.graph.sizes import Size, ceil_div, max_size, min_size, product, stride_of, symbols_of, total
from graphc.passes.cpu.few_rows import in_strips, may_be_few, with_rows_cut
from graphc.passes.cpu.panels import tile_rows, tiled
from graphc.passes.cpu.target import CpuTarget, as_cpu
from graphc.passes.cpu.tuning import LINE_WORDS, CpuTuning
from graphc.passes.cpu.turns import with_runs_joined
from graphc.passes.plan.indexing import estimate, leading_axes, may_exceed, outer_terms
from graphc.passes.plan.rows import accesses, meeting_axes, stays_in_row
from graphc.passes.plan.scalars import Buffer, Role, load
from graphc.passes.plan.steps import TASK, THREADS, Control, Duty, Kernel, Nest, Plan, Step, Store, axis


def partition_kernels(plan: Plan) -> None:
    mentions = Counter(buffer.root for step in plan.steps for buffer in (*step.reads, *step.writes))
    _partition_all(plan.steps, mentions, as_cpu(plan.target))


def _partition_all(steps: list[Step], mentions: Counter[Buffer], target: CpuTarget) -> None:
    result: list[Step] = []
    for step in steps:
        for body in step.bodies if isinstance(step, Control) else ():
            _partition_all(body, mentions, target)
        nests = step.nests if isinstance(step, Kernel) else [step] if isinstance(step, Nest) else []
        if len(nests) == 1:
            for kernel in with_rows_cut(nests[0], target.tuning) or [Kernel(nests)]:
                result += _partition(kernel, mentions, target)
        else:
            result += _partition(step, mentions, target) if isinstance(step, Kernel) else [step]
    steps[:] = result


def work_of(kernel: Kernel) -> Size:
    return total(nest.points * nest.cost for nest in kernel.nests)


def _partition(kernel: Kernel, mentions: Counter[Buffer], target: CpuTarget) -> list[Step]:
    tuning = target.tuning
    if len(kernel.nests) == 1 and kernel.nests[0].matmul:
        grid = task_grid(kernel.nests[0], target)
        kernel.rows, kernel.tasks = None, kernel.nests[0].axes[0].extent * grid.down * grid.across
        return [kernel]
    if kernel.nests[0].scatters:
        kernel.nests = [_scatter_in_strips(kernel.nests[0], tuning)]
    elif len(kernel.nests) == 1 and estimate(kernel.nests[0].points) >= tuning.fewest_transposed:
        kernel.nests = [with_runs_joined(kernel.nests[0])]
    rows = kernel.rows = _own_rows(kernel.nests[0], tuning) if kernel.rows is None else kernel.rows
    own = Counter(buffer.root for nest in kernel.nests for buffer in (*nest.reads, *nest.writes))
    spilling = {a.buffer.root for nest in kernel.nests for a in accesses(nest) if not stays_in_row(nest, a, rows)}
    kernel.local = [b for b in own if b.role is Role.TEMPORARY and own[b] == mentions[b] and b not in spilling]
    crossing = [(n, s) for n in kernel.nests for s in n.stores if is_partial(n, s, rows)]

    widest = max((nest.points // rows for nest in kernel.nests), key=estimate)
    is_turned = any(_turns(nest, (leading_axes(nest, rows) or 1) - 1) for nest in kernel.nests)
    chunk = max_size(tuning.chunk_points // max_size(widest, 1), LINE_WORDS if is_turned else 1)
    kernel.chunk = min_size(chunk // 8 * 8 if isinstance(chunk, int) and chunk > 8 else chunk, max_size(rows, 1))
    chunks = ceil_div(rows, kernel.chunk)
    tasks = min_size(min_size(chunks, work_of(kernel) // tuning.task_work), tuning.most_tasks)
    for _, store in crossing:  # Adding up the tasks' parts must stay a small share of the work.
        terms = widest * rows // max_size(store.buffer.count, 1)
        tasks = min_size(tasks, max_size(terms // 64, min_size(terms // 8, 2)))
    for nest, store in crossing:
        in_turn = max_size(nest.axes[0].extent, outer_terms(nest, store)) if nest.axes[1:] else chunks
        tasks = max_size(tasks, min_size(in_turn // target.accuracy.longest_sum, chunks))
    kernel.tasks = max_size(tasks, 1)
    if not crossing or kernel.tasks == 1:
        return [kernel]
    return [kernel, *(_split_sum(kernel, store, tuning) for _, store in crossing)]


def _scatter_in_strips(nest: Nest, tuning: CpuTuning) -> Nest:
    """A scatter of long rows, with strips of their columns as its first loop if it has too little else to share out."""
    rows, meeting = _own_rows(nest, tuning), meeting_axes(nest)
    wide = [a for a in nest.axes if meeting and a not in meeting and nest.axes.index(a) > nest.axes.index(meeting[0])]
    if not wide or not isinstance(rows, int) or not isinstance(wide[0].extent, int):
        return nest
    width, inner = wide[0].extent, estimate(product(a.extent for a in wide[1:]))
    most = min(tuning.scatter_tasks // rows, width * inner // tuning.narrowest_strip, width - 1)
    if estimate(nest.points * nest.cost) < tuning.work_for_threads or most < 2:
        return nest
    strips = next(count for count in range(most, 0, -1) if width % count == 0)
    return in_strips(nest, wide[0], strips, 0) if strips > 1 else nest


def _turns(nest: Nest, position: int) -> bool:
    """Whether an outer axis runs through some large buffer, so that a chunk of it should span cache lines."""
    large = (access for access in accesses(nest) if access.buffer.count == nest.points)
    if nest.matmul or position + 1 >= len(nest.axes) or 2 * estimate(nest.axes[position].extent) < LINE_WORDS:
        return False
    return any(stride_of(access.offset, nest.axes[position]) == 1 for access in large)


def is_partial(nest: Nest, store: Store, rows: Size) -> bool:
    """Whether a reduction gathers from several rows, so that each task needs a result of its own."""
    if store.combine is None or nest.scatters:
        return False
    return TASK in symbols_of(store.offset) or not stays_in_row(nest, store, rows)


def _own_rows(nest: Nest, tuning: CpuTuning) -> Size:
    """For a nest on its own: its outer axes, until a row is small."""
    if nest.scatters:
        meeting = meeting_axes(nest)
        return product(a.extent for a in itertools.takewhile(lambda a: a not in meeting, nest.axes[:-1]))
    if not nest.axes[nest.padded_from is not None :]:
        return 1
    count = 1
    while count < len(nest.axes) - 1 and _is_large_row(nest, count, tuning):
        kept = [[a in symbols_of(store.offset) for a in nest.axes[: count + 1]] for store in nest.stores]
        extent, rows = nest.axes[count].extent, estimate(product(a.extent for a in nest.axes[:count]))
        is_ragged = not may_exceed(extent, 8 * LINE_WORDS) and extent % LINE_WORDS != 0 and _turns(nest, count)
        if any(len(set(flags)) > 1 for flags in kept):
            break
        if is_ragged and 2 * rows >= tuning.fewest_rows:  # Chunks would leave few whole squares.
            break
        count += 1
    return product(a.extent for a in nest.axes[:count])


def _is_large_row(nest: Nest, count: int, tuning: CpuTuning) -> bool:
    """Whether what lies inside so many axes fills the cache, or may be much work for which there are few rows."""
    rows, points = (product(a.extent for a in axes) for axes in (nest.axes[:count], nest.axes[count:]))
    if estimate(points) > 4 * tuning.chunk_points:
        return True
    return may_be_few(rows, tuning) and count + 2 < len(nest.axes) and may_exceed(points * nest.cost, tuning.task_work)


def _split_sum(kernel: Kernel, store: Store, tuning: CpuTuning) -> Kernel:
    """Redirect a store to one part for each task, and return the kernel that combines the parts."""
    count = store.buffer.count
    spacing = ceil_div(count, 16) * 16 if count != 1 else 1  # Tasks do not share cache lines that they write often.
    parts = Buffer(store.buffer.dtype, kernel.tasks * spacing)
    redirected = store._replace(buffer=parts, offset=TASK.size * spacing + store.offset)
    position = next(k for k, nest in enumerate(kernel.nests) if store in nest.stores)
    nest = kernel.nests[position]
    kernel.nests[position] = dataclasses.replace(
        nest, stores=tuple(redirected if s == store else s for s in nest.stores)
    )
    element, task = axis(0, count), axis(1, kernel.tasks)
    combined = Store(store.buffer, element.size, load(parts, task.size * spacing + element.size), store.combine)
    tasks = min_size(max_size(parts.count // tuning.chunk_points // 16, 1), tuning.most_tasks)
    chunk = min_size(max_size(count, 1), 256)
    axes = (element, task) if count != 1 else (task,)
    origins = frozenset((Duty.PARTS, where) for where in store.buffer.reductions)
    return Kernel([Nest(axes, (combined,), origins, lineage=nest.lineage)], count, chunk, tasks)


class TaskGrid(NamedTuple):
    """A product's result has `tiles` by `panels` register tiles, shared evenly by `down` by `across` tasks."""

    down: Size
    across: Size
    tiles: Size
    panels: Size


def block_limits(nest: Nest, tuning: CpuTuning) -> tuple[int, int]:
    """The most rows and columns of a matrix product that are collected at a time."""
    rows, width = tuning.most_rows, tiled(nest).width
    group = tuning.group_bytes * (2 if tiled(nest).dot.saturates else 1)  # Over which a copy of the rows pays off.
    columns = max(group // tiled(nest).dtype.itemsize // width, 1) * width
    m, n = (a.extent for a in nest.axes[1:])
    return (
        min(rows, m) if isinstance(m, int) else rows,
        min(columns, -(-n // width) * width) if isinstance(n, int) else columns,
    )


def task_grid(nest: Nest, target: CpuTarget) -> TaskGrid:
    """Tall blocks, since each streams its columns of the right operand once; and enough of them for the threads."""
    tuning, matmul = target.tuning, tiled(nest)
    entries, rows = nest.axes[0].extent, nest.axes[1].extent
    tile, panels = tile_rows(target, matmul), max_size(matmul.panel.extent, 1)
    tiles = max_size(ceil_div(rows, tile), 1)
    worthwhile = max_size(nest.points * nest.cost // tuning.task_work, 1)
    wanted = ceil_div(min_size(8 * THREADS.size, worthwhile), max_size(entries, 1))
    down = max_size(ceil_div(tiles, tuning.most_rows // tile), min_size(ceil_div(wanted, panels), tiles))
    across = min_size(ceil_div(wanted, down), panels)
    if matmul.dot.saturates:  # Its kernel copies the left operand for each group of columns, so those stay whole.
        groups = ceil_div(panels * matmul.width, max(block_limits(nest, tuning)[1], 1))
        down = max_size(down, min_size(ceil_div(wanted, groups), min_size(rows // tuning.fewest_matrix_rows, tiles)))
        across = min_size(min_size(ceil_div(wanted, down), panels), ceil_div(groups, THREADS.size) * THREADS.size)
    return TaskGrid(down, across, tiles, panels)
