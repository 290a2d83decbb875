"""Stable argsort on integer keys: short rows by counting smaller keys, long ones by radix."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, ceil_div, floor_div, max_size, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.passes.cpu.tuning import CpuTuning
from graphc.passes.plan.indexing import may_exceed
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, Task
from graphc.runtime.cpu.extern.lapack import batch_offset
from graphc.runtime.loops.lir import (
    BOOL,
    Type,
    Val,
    Var,
    const,
    copy_bytes,
    load,
    loop,
    minimum,
    scratch,
    select,
    store,
    when,
)

_NARROW_DIGIT, _WIDE_DIGIT = 8, 11


def key_dtype(dtype: DType) -> DType:
    return DType.int64 if dtype.itemsize == 8 else DType.int32


def key_of(x: Val, dtype: DType) -> Val:
    """A signed integer that orders as `x` does, with one key for both zeros and the largest for NaN."""
    sign_bit = 8 * dtype.itemsize - 1
    if x.type.dtype.is_float:
        pattern, largest = (x + 0.0).view(dtype), 2**sign_bit - 1
        return select(x != x, largest, pattern ^ ((pattern >> sign_bit) & largest))
    return x.to(dtype) ^ (1 << sign_bit) if x.type.dtype.kind == "u" else x.to(dtype)


def _sort_by_rank(keys: Val, count: Val, order: Val, lanes: int, longest: int) -> None:
    """An element's place is the number of smaller keys, plus that of the equal ones before it."""
    dtype = keys.type.dtype
    ranks, taken = scratch(dtype, longest), scratch(dtype, longest)
    for i in loop(0, count, lanes):
        own, smaller = load(keys + i, lanes), Var(const(0, Type(dtype, lanes)))
        for j in loop(count):
            smaller.value += (keys[j] < own).to(dtype)
        store(ranks + i, smaller.value)
        store(taken + i, const(0, own.type))
    for i in loop(count):
        rank = ranks[i].to(DType.int64)
        order[rank + taken[rank].to(DType.int64)] = i
        taken[rank] += 1


def _counting_pass(keys: Val, order: Val, count: Val, shift: Val, radix: Val, *, new_keys: Val, new_order: Val) -> None:
    """Copy the keys and their indices, stably sorted by one digit."""
    places, total = scratch(DType.int64, 1 << _WIDE_DIGIT), Var(0)

    def place_of(key: Val) -> Val:
        return places + ((key >> shift.to(key.type.dtype)).to(DType.int64) & (radix - 1))

    for digit in loop(radix):
        places[digit] = 0
    for i in loop(count):
        place_of(keys[i])[0] += 1
    for digit in loop(radix):
        places[digit], total.value = total.value, total.value + places[digit]
    for i in loop(count):
        key = keys[i]
        counter = place_of(key)
        place = counter[0]
        counter[0], new_keys[place], new_order[place] = place + 1, key, order[i]


def _sort_by_radix(keys: Val, count: Val, order: Val, spare_keys: Val, spare_order: Val, tuning: CpuTuning) -> None:
    """Least significant digit first, skipping the digits that all keys share once the smallest is subtracted."""
    lowest, is_unsorted = Var(keys[0]), Var(const(False, BOOL))
    for i in loop(1, count):
        lowest.value = minimum(lowest.value, keys[i])
        is_unsorted.value |= keys[i] < keys[i - 1]
    unsigned = DType[f"u{keys.type.dtype.label}"]
    varying = Var(0)
    for i in loop(count):
        key = keys[i] - lowest.value
        keys[i], order[i] = key, i
        varying.value |= key.view(unsigned).to(DType.int64)
    width, in_spare = select(count < tuning.wide_digit_row, _NARROW_DIGIT, _WIDE_DIGIT), Var(const(False, BOOL))
    for shift in loop(0, 8 * unsigned.itemsize, width):
        with when(is_unsorted.value & ((varying.value >> shift) & ((1 << width) - 1) != 0)):
            old_keys, new_keys = _swapped_if(in_spare.value, keys.view(unsigned), spare_keys.view(unsigned))
            old_order, new_order = _swapped_if(in_spare.value, order, spare_order)
            _counting_pass(old_keys, old_order, count, shift, 1 << width, new_keys=new_keys, new_order=new_order)
            in_spare.value = ~in_spare.value
    with when(in_spare.value):
        copy_bytes(order, spare_order, count * 8)


def _swapped_if(condition: Val, a: Val, b: Val) -> tuple[Val, Val]:
    return select(condition, b, a), select(condition, a, b)


def sort_keys(
    keys: Val, count: Val, order: Val, spare_keys: Val, spare_order: Val, target: CpuTarget, longest: Size
) -> None:
    """Fill `order`, and spoil the keys. There are at most `longest`, with room for two more vectors."""
    tuning, lanes = target.tuning, 2 * target.lanes(keys.type.dtype)
    is_short = count <= tuning.ranked_row
    if count.literal is None or count.literal <= tuning.ranked_row:
        with when(is_short):
            _sort_by_rank(keys, count, order, lanes, tuning.ranked_row)
    if may_exceed(longest, tuning.ranked_row):
        with when(~is_short):
            _sort_by_radix(keys, count, order, spare_keys, spare_order, tuning)


def _argsort(target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> ExternKernel:
    (*batch, length), tuning = inputs[0].shape, target.tuning
    dtype = key_dtype(inputs[0].dtype)
    rows, per_task = product(batch), max_size(floor_div(tuning.sorted_per_task, length), 1)
    lanes = 2 * target.lanes(dtype)
    padded = ceil_div(length, lanes) * lanes

    def task(job: Task) -> None:
        (x,), (out,) = job.inputs, job.outputs
        count, first = job.size(length), job.task * job.size(per_task)
        keys, spare_keys = (job.scratch.view(dtype) + job.size(start) for start in (0, padded))
        spare_order = (spare_keys + job.size(padded)).view(DType.int64)
        for row in loop(first, minimum(first + job.size(per_task), job.size(rows))):
            source, order = x.address + batch_offset(x, len(batch), row), out.address + row * count
            for i in loop(count):
                keys[i] = key_of(source[i * x.strides[-1]], dtype)
            sort_keys(keys, count, order, spare_keys, spare_order, target, length)

    return ExternKernel(task, ceil_div(rows, per_task), 64 * rows * length, padded * (2 * dtype.itemsize + 8))


EXTERN_KERNELS[prim.argsort] = _argsort
