"""The body of each kernel function."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import Counter
from typing import NamedTuple

from graphc.graph.sizes import Size, ceil_div, is_below, stride_of, symbols_of, total
from graphc.passes.cpu.panels import tile_rows
from graphc.passes.cpu.partition import TASK, is_partial, product_blocks, work_of
from graphc.passes.fusion.memory import plan_scratch
from graphc.passes.plan.indexing import estimate, exact_quotient, flat_index, flatten_leading, leading_axes, may_exceed
from graphc.passes.plan.scalars import Lookup
from graphc.passes.plan.steps import Access, Kernel, Nest, Opaque, Store, Strided
from graphc.runtime.cpu.extern.routine import ROUTINES, Call, Operand
from graphc.runtime.cpu.matmul import emit_product
from graphc.runtime.cpu.vectorizer import Span, Sweep, identity_of
from graphc.runtime.host.arguments import KernelPlaces
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator, floor_divide
from graphc.runtime.loops.lir import Val

_PREFETCHED_BYTES = 1 << 20  # Smaller buffers are taken to be cached.


class Launch(NamedTuple):
    """What the entry point needs to know to run a kernel."""

    tasks: Size
    work: Size
    scratch_bytes: Size
    brings_threads: Size = 0


def emit_kernel(step: Kernel | Opaque, places: KernelPlaces) -> Launch:
    if isinstance(step, Opaque):
        return _emit_opaque(step, places)
    if step.rows is None:
        _emit_lone_product(step.nests[0], places)
        return Launch(step.tasks, work_of(step), 0)
    return Launch(step.tasks, work_of(step), _emit_rows(step, step.rows, places))


def _emit_opaque(step: Opaque, places: KernelPlaces) -> Launch:
    at = Evaluator(places)
    types = ([operand.type for operand in operands] for operands in (step.inputs, step.outputs))
    routine = ROUTINES[step.kind](lir.current_module().target, *types, **step.attrs)

    def operand(tensor: Strided) -> Operand:
        address = places.address(tensor.buffer).view(tensor.type.dtype) + at.size(tensor.offset)
        return Operand(address, list(map(at.size, tensor.type.shape)), list(map(at.size, tensor.strides)))

    with lir.when(at.size(total(tensor.type.numel for tensor in step.outputs) + step.is_effectful) > 0):
        inputs, outputs = (list(map(operand, operands)) for operands in (step.inputs, step.outputs))
        routine.body(Call(inputs, outputs, places.task, places.scratch(), lambda size: at.inner().size(size)))
    return Launch(routine.tasks, routine.work * 8, routine.scratch_bytes, routine.brings_threads)


def _share(count: Val, part: Val, parts: Val) -> tuple[Val, Val]:
    """The range that `part` gets, when `count` things are shared evenly."""
    return floor_divide(count * part, parts), floor_divide(count * (part + 1), parts)


def _emit_lone_product(nest: Nest, places: KernelPlaces) -> None:
    assert nest.product is not None
    at, target = Evaluator(places), lir.current_module().target
    down, across, tiles, panels = map(at.size, product_blocks(nest, target))
    block_row, height = floor_divide(places.task, across), tile_rows(target, nest.product)
    entry = floor_divide(block_row, down)
    top, bottom = _share(tiles, block_row - entry * down, down)
    rows = top * height, lir.minimum(bottom * height, at.size(nest.axes[1].extent))
    first, last = _share(panels, places.task - block_row * across, across)
    emit_product(
        nest,
        at.inner({nest.axes[0]: entry}),
        places,
        rows,
        (first, lir.minimum(last, at.size(nest.product.panel.extent))),
    )


def _emit_rows(kernel: Kernel, rows: Size, places: KernelPlaces) -> Size:
    """Take this task's chunks through all the nests. Returns the bytes of scratch that a thread needs for it."""
    at, layout = Evaluator(places), plan_scratch(kernel)
    slots = [
        places.scratch() + at.size(start) for start in itertools.accumulate([0, *layout.slots[:-1]]) if layout.slots
    ]
    task = lir.lift(0) if kernel.tasks == 1 else places.task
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
            places.override(
                buffer, slots[slot].view(buffer.dtype) + (0 - start * at.inner().size(buffer.count // rows))
            )
        for nest in kernel.nests:
            if nest.product:
                _emit_product_rows(nest, at.inner(), places, rows, start, stop)
            else:
                _emit_nest_rows(nest, at.inner(), kernel, rows, start, stop)
    return total(layout.slots)


def _emit_nest_rows(original: Nest, at: Evaluator, kernel: Kernel, rows: Size, start: Val, stop: Val) -> None:
    nest = flatten_leading(original, leading_axes(original, rows) or 0)
    spans = {}
    if rows != 1:
        each = nest.axes[0].extent // rows
        known = [size for size in (kernel.chunk * each, rows * each) if isinstance(size, int)]
        multiple = math.gcd(*known) if len(known) == 2 else each if isinstance(each, int) else 1
        spans[nest.axes[0]] = Span(start * at.size(each), stop * at.size(each), kernel.chunk * each, multiple)
    sweep, started, is_guarded = Sweep(nest, spans), set(), _may_gather_from_nothing(nest)
    for before, store in zip(original.stores, nest.stores, strict=True):
        if is_partial(original, before, rows):
            started.add(store)
        elif store in sweep.held_from and (is_guarded or sweep.adds_to_memory(store)):
            slab = at.size(store.buffer.count // rows)
            _fill(store, at.pointer(store.buffer, 0) + start * slab, (stop - start) * slab)
            started.add(store)
    with lir.when(at.size(nest.points) > 0) if is_guarded else contextlib.nullcontext():
        sweep.emit(at, frozenset(started), _prefetches(kernel, original, nest, rows))


def _may_gather_from_nothing(nest: Nest) -> bool:
    """An empty tensor takes no indices, but a load that is hoisted out of their loop would still be made."""
    symbols = (symbol for access in nest.loads for symbol in symbols_of(access.offset))
    return any(isinstance(symbol, Lookup) and not is_below(0, symbol.extent) for symbol in symbols)


def _prefetches(kernel: Kernel, original: Nest, nest: Nest, rows: Size) -> list[Access]:
    """While a nest works on cached data, have the memory fetch what the other nests would wait for."""
    first_users = {buffer.root: other for other in reversed(kernel.nests) for buffer in (*other.reads, *other.writes)}
    streams = {
        buffer: user
        for buffer, user in first_users.items()
        if buffer.count == nest.points and buffer not in kernel.local and may_exceed(buffer.bytes, _PREFETCHED_BYTES)
    }
    peers = [other for other in kernel.nests if other.points == nest.points and not other.product]
    loads = Counter(streams.values())
    if rows == 1 or original is not max(peers, key=lambda other: estimate(other.cost) / (1 + loads[other])):
        return []
    chunk, done = kernel.chunk * (nest.points // rows), kernel.nests[: kernel.nests.index(original)]
    # What an earlier nest has been through is fetched for the next chunk.
    return [
        Access(b, flat_index(nest.axes) + chunk * (user in done)) for b, user in streams.items() if user is not original
    ][:3]


def _emit_product_rows(nest: Nest, at: Evaluator, places: KernelPlaces, rows: Size, start: Val, stop: Val) -> None:
    assert nest.product is not None
    batch, row, _ = nest.axes
    height, panels = at.size(row.extent), (lir.lift(0), at.size(nest.product.panel.extent))
    each = at.size(batch.extent * row.extent // rows)
    low, high = start * each, stop * each
    for entry in lir.loop(floor_divide(low, height), floor_divide(high + height - 1, height)):
        span = lir.maximum(low - entry * height, 0), lir.minimum(high - entry * height, height)
        emit_product(nest, at.inner({batch: entry}), places, span, panels)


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
