"""The body of each kernel function."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

from graphc.graph.sizes import Size, ceil_div, is_below, stride_of, symbols_of, total
from graphc.passes.cpu.panels import tile_rows, tiled
from graphc.passes.cpu.partition import is_partial, task_grid, work_of
from graphc.passes.cpu.schedule import Schedule
from graphc.passes.cpu.target import CpuTarget, as_cpu
from graphc.passes.cpu.vectorize import by_rows, by_runs
from graphc.passes.fusion.memory import plan_scratch
from graphc.passes.plan.indexing import estimate, exact_quotient, flat_index, may_exceed
from graphc.passes.plan.scalars import Lookup
from graphc.passes.plan.steps import TASK, Access, Computed, ExternCall, Kernel, Nest, Store, Strided
from graphc.runtime.cpu.matmul import emit_matmul
from graphc.runtime.cpu.vectorizer import Span, Vectorizer, identity_of
from graphc.runtime.host.arguments import KernelArguments
from graphc.runtime.host.backend import Launch
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator, floor_divide
from graphc.runtime.loops.lir import Val


def emit_kernel(step: Kernel | ExternCall, arguments: KernelArguments, target: CpuTarget) -> Launch:
    if isinstance(step, ExternCall):
        return _emit_extern_call(step, arguments, target)
    if step.rows is None:
        _emit_lone_matmul(step.nests[0], _schedules(step)[0], arguments, target)
        return Launch(step.tasks, work_of(step), 0)
    return Launch(step.tasks, work_of(step), _emit_rows(step, step.rows, arguments, target))


def _emit_extern_call(step: ExternCall, arguments: KernelArguments, target: CpuTarget) -> Launch:
    from graphc.runtime.cpu.extern.computed import Expression
    from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, StridedArray, Task  # Most Programs have none.

    at = Evaluator(arguments)
    types = ([operand.type for operand in operands] for operands in (step.inputs, step.outputs))
    extern = EXTERN_KERNELS[step.kind](target, *types, **step.attrs)

    def operand(tensor: Strided) -> StridedArray:
        address = arguments.address(tensor.buffer).view(tensor.type.dtype) + at.size(tensor.offset)
        return StridedArray(address, list(map(at.size, tensor.type.shape)), list(map(at.size, tensor.strides)))

    with lir.when(at.size(total(tensor.type.numel for tensor in step.outputs) + step.is_effectful) > 0):
        inputs, outputs = (
            [operand(x) for x in group if isinstance(x, Strided)] for group in (step.inputs, step.outputs)
        )
        computed = [Expression(x, arguments) for x in step.inputs if isinstance(x, Computed)]
        extern.body(Task(inputs, outputs, arguments.task, arguments.scratch(), lambda n: at.inner().size(n), computed))
    return Launch(extern.tasks, extern.work * 8, extern.scratch_bytes, extern.brings_threads)


def _share(count: Val, part: Val, parts: Val) -> tuple[Val, Val]:
    """The range that `part` gets, when `count` things are shared evenly."""
    return floor_divide(count * part, parts), floor_divide(count * (part + 1), parts)


def _schedules(kernel: Kernel) -> Sequence[Schedule]:
    return cast("Sequence[Schedule]", kernel.schedules)


def _emit_lone_matmul(nest: Nest, schedule: Schedule, arguments: KernelArguments, target: CpuTarget) -> None:
    at = Evaluator(arguments)
    down, across, tiles, panels = map(at.size, task_grid(nest, target))
    block_row, height = floor_divide(arguments.task, across), tile_rows(target, tiled(nest))
    entry = floor_divide(block_row, down)
    top, bottom = _share(tiles, block_row - entry * down, down)
    rows = top * height, lir.minimum(bottom * height, at.size(nest.axes[1].extent))
    first, last = _share(panels, arguments.task - block_row * across, across)
    panel_range = first, lir.minimum(last, at.size(tiled(nest).panel.extent))
    emit_matmul(nest, schedule, at.inner({nest.axes[0]: entry}), arguments, rows, panel_range)


def _emit_rows(kernel: Kernel, rows: Size, arguments: KernelArguments, target: CpuTarget) -> Size:
    """Take this task's chunks through all the nests. Returns the bytes of scratch that a thread needs for it."""
    at, layout = Evaluator(arguments), plan_scratch(kernel, target.tuning)
    slots = [
        arguments.scratch() + at.size(start) for start in itertools.accumulate([0, *layout.slots[:-1]]) if layout.slots
    ]
    task = lir.lift(0) if kernel.tasks == 1 else arguments.task
    for nest in kernel.nests:
        for store in nest.stores:
            if is_partial(nest, store, rows):
                count = store.buffer.count if kernel.tasks == 1 else stride_of(store.offset, TASK)
                _fill(store, at.pointer(store.buffer, 0) + task * at.size(count), at.size(count))
    chunk, row_count = at.size(kernel.chunk), at.size(rows)
    for number in lir.loop(*_share(at.size(ceil_div(rows, kernel.chunk)), task, at.size(kernel.tasks))):
        start = number * chunk
        is_even = kernel.chunk == 1 or exact_quotient(rows, kernel.chunk) is not None
        stop = start + chunk if is_even else lir.minimum(start + chunk, row_count)
        for buffer, slot in layout.slot_of.items():  # Shifted, so that the nests' offsets need no change.
            arguments.override(
                buffer, slots[slot].view(buffer.dtype) + (0 - start * at.inner().size(buffer.count // rows))
            )
        for nest, schedule in zip(kernel.nests, _schedules(kernel), strict=True):
            if nest.matmul:
                _emit_matmul_rows(nest, schedule, at.inner(), arguments, rows, start, stop)
            elif schedule.takes_runs:
                _emit_nest_runs(nest, schedule, at.inner(), kernel, rows, start, stop)
            else:
                _emit_nest_rows(nest, schedule, at.inner(), kernel, rows, start, stop)
    return total(layout.slots)


def _emit_nest_rows(
    original: Nest, schedule: Schedule, at: Evaluator, kernel: Kernel, rows: Size, start: Val, stop: Val
) -> None:
    nest = by_rows(original, rows)
    spans = {}
    if rows != 1:
        each = nest.axes[0].extent // rows
        known = [size for size in (kernel.chunk * each, rows * each) if isinstance(size, int)]
        multiple = math.gcd(*known) if len(known) == 2 else each if isinstance(each, int) else 1
        spans[nest.axes[0]] = Span(start * at.size(each), stop * at.size(each), kernel.chunk * each, multiple)
    vectorizer, started, is_guarded = Vectorizer(nest, schedule, spans), set(), _may_gather_from_nothing(nest)
    for before, store in zip(original.stores, nest.stores, strict=True):
        if is_partial(original, before, rows):
            started.add(store)
        elif store in vectorizer.held_from and (is_guarded or vectorizer.adds_to_memory(store)):
            slab = at.size(store.buffer.count // rows)
            _fill(store, at.pointer(store.buffer, 0) + start * slab, (stop - start) * slab)
            started.add(store)
    with lir.when(at.size(nest.points) > 0) if is_guarded else contextlib.nullcontext():
        vectorizer.emit(at, frozenset(started), _prefetches(kernel, original, nest, rows))


def _emit_nest_runs(
    original: Nest, schedule: Schedule, at: Evaluator, kernel: Kernel, rows: Size, start: Val, stop: Val
) -> None:
    nest = by_runs(original, rows)
    assert nest is not None
    outer, run = nest.axes[:2]
    each = outer.extent * run.extent // rows
    known = [size for size in (kernel.chunk * each, run.extent) if isinstance(size, int)]
    with lir.when(at.size(nest.points) > 0):
        for entry, span in _ranges(start * at.size(each), stop * at.size(each), at.size(run.extent)):
            spans = {run: Span(*span, schedule.lengths[run], math.gcd(*known) if len(known) == 2 else 1)}
            Vectorizer(nest, schedule, spans).emit(at.inner({outer: entry}))


def _ranges(low: Val, high: Val, length: Val) -> Iterator[tuple[Val, tuple[Val, Val]]]:
    """A loop over the entries of this length that a range of positions meets, each with its part of the range."""
    for entry in lir.loop(floor_divide(low, length), floor_divide(high + length - 1, length)):
        yield entry, (lir.maximum(low - entry * length, 0), lir.minimum(high - entry * length, length))


def _may_gather_from_nothing(nest: Nest) -> bool:
    """An empty tensor takes no indices, but a load that is hoisted out of their loop would still be made."""
    symbols = (symbol for access in nest.loads for symbol in symbols_of(access.offset))
    return any(isinstance(symbol, Lookup) and not is_below(0, symbol.extent) for symbol in symbols)


def _prefetches(kernel: Kernel, original: Nest, nest: Nest, rows: Size) -> list[Access]:
    """While a nest works on cached data, have the memory fetch what the other nests would wait for."""
    large = as_cpu(lir.current_module().target).tuning.prefetched_bytes
    first_users = {buffer.root: other for other in reversed(kernel.nests) for buffer in (*other.reads, *other.writes)}
    streams = {
        buffer: user
        for buffer, user in first_users.items()
        if buffer.count == nest.points and buffer not in kernel.local and may_exceed(buffer.bytes, large)
    }
    peers = [other for other in kernel.nests if other.points == nest.points and not other.matmul]
    loads = Counter(streams.values())
    if rows == 1 or original is not max(peers, key=lambda other: estimate(other.cost) / (1 + loads[other])):
        return []
    chunk, done = kernel.chunk * (nest.points // rows), kernel.nests[: kernel.nests.index(original)]
    # What an earlier nest has been through is fetched for the next chunk.
    return [
        Access(b, flat_index(nest.axes) + chunk * (user in done)) for b, user in streams.items() if user is not original
    ][:3]


def _emit_matmul_rows(
    nest: Nest, schedule: Schedule, at: Evaluator, arguments: KernelArguments, rows: Size, start: Val, stop: Val
) -> None:
    batch, row, _ = nest.axes
    height, panels = at.size(row.extent), (lir.lift(0), at.size(tiled(nest).panel.extent))
    each = at.size(batch.extent * row.extent // rows)
    for entry, span in _ranges(start * each, stop * each, height):
        emit_matmul(nest, schedule, at.inner({batch: entry}), arguments, span, panels)


def _fill(store: Store, address: Val, count: Val) -> None:
    """Start a reduction's memory as its identity."""
    lanes = lir.current_module().target.lanes(store.buffer.dtype)

    def body(target: Val, length: Val, value: Val) -> None:
        whole = length & -lanes
        for position in lir.loop(0, whole, lanes):
            lir.store(target + position, lir.lift(value, lir.Type(value.type.dtype, lanes)))
        for position in lir.loop(whole, length):
            target[position] = value

    if count.literal == 1:
        address[0] = identity_of(store)
    else:
        lir.subroutine(f"fill_{store.buffer.dtype.short}", body, None, address, count, identity_of(store))
