"""Selecting by rank, binary search, and listing the true elements of a mask."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, ceil_div, floor_div, max_size, min_size, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.routines.selection import first_true_positions, insertion_points, ranked
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, Task
from graphc.runtime.cpu.extern.lapack import batch_offset
from graphc.runtime.cpu.extern.sort import key_dtype, key_of, sort_keys
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, Var

_SEARCHED_TOGETHER = 8  # Their loads from the table overlap.
_MASK_PIECE, _MASK_STEP = 4096, 32


def _spaced(address: Val, step: Val, lanes: int) -> Val:
    if step.literal == 1:
        return lir.load(address, lanes)
    return lir.vector([address[step * lane] for lane in range(lanes)])


def _threshold(keys: Val, size: Val, wanted: Val) -> tuple[Val, Val]:
    """By bisection: the `wanted` smallest are those below this key, and so many of the first that equal it."""
    dtype = keys.type.dtype
    lanes, unsigned = lir.current_module().target.lanes(dtype), DType[f"u{dtype.label}"]
    lir.store(keys + size, lir.lift(keys[0], lir.Type(dtype, lanes)))
    least, most = Var(lir.load(keys, lanes)), Var(lir.load(keys, lanes))
    for i in lir.loop(0, size, lanes):
        some = lir.load(keys + i, lanes)
        least.value, most.value = lir.minimum(least.value, some), lir.maximum(most.value, some)
    low, high = Var(lir.fold_lanes(least.value, lir.minimum)), Var(lir.fold_lanes(most.value, lir.maximum))
    lir.store(keys + size, lir.lift(high.value, lir.Type(dtype, lanes)))  # Which no count includes.
    ties = Var(wanted)
    with lir.forever():
        lir.leave_if(low.value == high.value)
        middle = low.value + ((high.value - low.value).view(unsigned) >> 1).view(dtype)
        counts = Var(lir.const(0, lir.Type(dtype, lanes)))
        for i in lir.loop(0, size, lanes):
            counts.value += (lir.load(keys + i, lanes) <= middle).to(dtype)
        count = lir.fold_lanes(counts.value.to(DType.int64), Val.__add__)
        low.value = lir.select(count < wanted, middle + 1, lir.select(count == wanted, middle, low.value))
        high.value = lir.select(count < wanted, high.value, middle)
        ties.value = lir.select(count < wanted, wanted - count, lir.select(count == wanted, wanted, ties.value))
    return low.value, ties.value


def _keep(keys: Val, places: Val, size: Val, smallest: Val, drops: bool = False) -> Val:
    """Keep the so many `smallest` keys in their order, or the others. Returns a key that parts the two."""

    def body(keys: Val, places: Val, size: Val, smallest: Val, drops: Val) -> Val:
        threshold, count = _threshold(keys, size, smallest)
        ties, kept = Var(count), Var(0)
        for i in lir.loop(size):
            key = keys[i]
            is_tie = (key == threshold) & (ties.value > 0)
            keys[kept.value], places[kept.value] = key, places[i]
            kept.value += ((key < threshold) | is_tie).to(DType.int64) ^ drops
            ties.value -= is_tie.to(DType.int64)
        return threshold

    dtype = keys.type.dtype
    threshold: Val = lir.subroutine(f"keep_{dtype.short}", body, lir.Type(dtype), keys, places, size, smallest, drops)
    return threshold


def _ranked(
    target: CpuTarget,
    inputs: Sequence[TensorType],
    outputs: Sequence[TensorType],
    *,
    start: Size,
    count: Size,
    descending: bool,
) -> ExternKernel:
    """Candidates collect in a short list. When that is full, the best stay, and set the bar for the rest of the row."""
    (*batch, length), tuning, dtype = inputs[0].shape, target.tuning, key_dtype(inputs[0].dtype)
    rows, per_task = product(batch), max_size(floor_div(4 * tuning.sorted_per_task, length), 1)
    lanes = 2 * target.lanes(dtype)
    capacity = min_size(length, 2 * (start + count) + tuning.spare_candidates)
    padded = (ceil_div(capacity, lanes) + 2) * lanes

    def candidates(job: Task, source: Val, keys: Val, places: Val) -> Val:
        step, end, wanted, most = job.inputs[0].strides[-1], *map(job.size, (length, start + count, capacity))
        size = Var(most)

        def key_at(i: Val, lanes: int = 1) -> Val:
            key = key_of(_spaced(source + i * step, step, lanes), dtype)
            return ~key if descending else key

        def offer(first: Val, last: Val, bar: Val) -> None:
            for i in lir.loop(first, last):
                keys[size.value], places[size.value] = (key := key_at(i)), i
                size.value += (key < bar).to(DType.int64)

        for i in lir.loop(most):
            keys[i], places[i] = key_at(i), i
        bar = Var(lir.Type(dtype))
        for i in lir.loop(most, end, lanes):
            with lir.when(size.value >= most, rarely=True):
                bar.value, size.value = _keep(keys, places, size.value, wanted), wanted
            is_promising = Var(lir.const(True, lir.BOOL))
            with lir.when(i + lanes <= end):
                is_promising.value = lir.any_lane(key_at(i, lanes) < bar.value)
            with lir.when(is_promising.value, rarely=True):
                offer(i, lir.minimum(i + lanes, end), bar.value)
        return size.value

    def task(job: Task) -> None:
        (x,), (out,) = job.inputs, job.outputs
        first, skipped, taken, spacing = job.task * job.size(per_task), *map(job.size, (start, count, padded))
        places, order, spare_order = (job.scratch.view(DType.int64) + spacing * k for k in range(3))
        keys, spare_keys = ((spare_order + spacing).view(dtype) + spacing * k for k in range(2))
        for row in lir.loop(first, lir.minimum(first + job.size(per_task), job.size(rows))):
            size, offset = (
                Var(candidates(job, x.address + batch_offset(x, len(batch), row), keys, places)),
                Var(skipped),
            )
            with lir.when(size.value > lir.maximum(taken, tuning.sorted_whole)):
                _keep(keys, places, size.value, skipped + taken)
                with lir.when(skipped > 0):
                    _keep(keys, places, skipped + taken, skipped, drops=True)
                size.value, offset.value = taken, 0
            longest = max_size(count, tuning.sorted_whole)
            sort_keys(keys, size.value, order, spare_keys, spare_order, target, longest)
            for i in lir.loop(taken):
                out.address[row * taken + i] = places[order[offset.value + i]]

    work = rows * (length + 32 * capacity)
    return ExternKernel(task, ceil_div(rows, per_task), work, padded * (2 * dtype.itemsize + 24))


def _insertion_points(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, right: bool
) -> ExternKernel:
    (*batch, count), dtype, lanes = outputs[0].shape, key_dtype(inputs[0].dtype), _SEARCHED_TOGETHER
    groups, per_task = ceil_div(count, lanes), max(target.tuning.sorted_per_task // 4 // lanes, 1)
    units = product(batch) * groups

    def task(job: Task) -> None:
        (table, values), (out,), width = job.inputs, job.outputs, job.size(count)
        for unit in lir.loop(job.task * per_task, lir.minimum((job.task + 1) * per_task, job.size(units))):
            row = unit // job.size(max_size(groups, 1))
            first = (unit - row * job.size(groups)) * lanes
            places = [lir.minimum(first + lane, width - 1) for lane in range(lanes)]
            sequence, wanted = (x.address + batch_offset(x, len(batch), row) for x in (table, values))
            keys = [key_of(wanted[place * values.strides[-1]], dtype) for place in places]
            found, left = [Var(0) for _ in places], Var(table.shape[-1])
            with lir.forever():
                lir.leave_if(left.value == 0)
                half = left.value >> 1
                for key, ahead in zip(keys, found, strict=True):
                    probed = key_of(sequence[(ahead.value + half) * table.strides[-1]], dtype)
                    ahead.value += (probed <= key if right else probed < key).to(DType.int64) * (left.value - half)
                left.value = half
            for place, ahead in zip(places, found, strict=True):
                out.address[row * width + place] = ahead.value

    return ExternKernel(task, ceil_div(units, per_task), 32 * lanes * units)


def _true_positions(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, count: Size
) -> ExternKernel:
    def task(job: Task) -> None:
        (mask,), (out,), length, wanted = job.computed, job.outputs, job.size(inputs[0].numel), job.size(count)
        flags, hits = lir.scratch(DType.uint8, _MASK_PIECE + _MASK_STEP), lir.scratch(DType.int64, _MASK_PIECE + 1)
        found = Var(0)
        for start in lir.loop(0, length, _MASK_PIECE):
            size, listed = lir.minimum(length - start, _MASK_PIECE), Var(0)
            mask.fill(flags.view(DType.bool), [], [(start, size, _MASK_PIECE)], [1])
            lir.store(flags + size, lir.const(0, lir.Type(DType.uint8, _MASK_STEP)))
            for step in lir.loop(0, size, _MASK_STEP):
                with lir.when(lir.any_lane(lir.load(flags + step, _MASK_STEP) != 0)):
                    for i in lir.loop(step, step + _MASK_STEP):
                        hits[listed.value] = start + i
                        listed.value += flags[i].to(DType.int64)
            taken = lir.minimum(listed.value, wanted - found.value)
            lir.copy_bytes(out.address + found.value, hits, 8 * taken)
            found.value += taken
        for i in lir.loop(found.value, wanted):
            out.address[i] = 0

    return ExternKernel(task, 1, inputs[0].numel)


EXTERN_KERNELS |= {ranked: _ranked, insertion_points: _insertion_points, first_true_positions: _true_positions}
