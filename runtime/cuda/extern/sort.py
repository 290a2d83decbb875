"""A stable sort of lines: tiles by a bitonic network in shared memory, and then merges, in which each element finds
its place by a search of the other run."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.passes.cuda.target import WARP, power_of_two
from graphc.passes.plan.indexing import estimate, may_exceed
from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.lines import count_of, start_of
from graphc.runtime.cuda.launching import Inside, Launcher
from graphc.runtime.cuda.warps import barrier
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

KeyAt = Callable[[Inside, Val, Val], Val]  # Of a line and a position in it: a signed integer.
_MOST_MERGES = 48


def argsort(launcher: Launcher, x: Strided, order: Strided) -> None:
    last, dtype = x.type.rank - 1, x.type.dtype
    key_type = DType.int64 if dtype.itemsize == 8 else DType.int32

    def key_at(inside: Inside, line: Val, position: Val) -> Val:
        return _key(start_of(inside, x, [last], line)[position * inside.size(x.strides[last])], key_type)

    target = launcher.address(order.buffer).view(DType.int64)
    sort_lines(launcher, count_of(x, [last]), x.type.shape[last], key_type, key_at, target, keeps_keys=False)


def _key(x: Val, key_type: DType) -> Val:
    """In the order of the numbers, with both zeros alike and NaN last."""
    dtype, largest = x.type.dtype, 2 ** (8 * key_type.itemsize - 1) - 1
    if dtype.is_float:
        bits = (x + 0.0).view(key_type)
        return lir.select(x != x, largest, lir.select(bits < 0, bits ^ largest, bits))
    return x.to(key_type) ^ ~largest if dtype.kind == "u" and dtype.itemsize >= 4 else x.to(key_type)


def first_above(keys: Val, start: Val, stop: Val, key: Val, *, or_equal: Val | bool) -> Val:
    """The first of these positions whose key is larger, or `stop`."""
    low, high = lir.Var(start), lir.Var(stop)
    with lir.forever():
        lir.leave_if(low.value >= high.value)
        middle = (low.value + high.value) >> 1
        is_above = (keys[middle] > key) | ((keys[middle] == key) & or_equal)
        low.value, high.value = lir.select(is_above, low.value, middle + 1), lir.select(is_above, middle, high.value)
    return low.value


def _doublings(first: int, size: Val) -> Val:
    """That take `first` to at least `size`."""
    if size.literal is not None:
        return lir.lift((max(-(-size.literal // first), 1) - 1).bit_length())
    count = lir.Var(0)
    with lir.forever():
        lir.leave_if(first << count.value >= size)
        count.value += 1
    return count.value


def sort_lines(
    launcher: Launcher,
    lines: Size,
    length: Size,
    key_type: DType,
    key_at: KeyAt,
    order: Val,
    *,
    keeps_keys: bool = True,
) -> Val:
    """Fill `order` with each line's positions in the order of their keys. Returns those keys, if it keeps them."""
    tuning, count = launcher.tuning, lines * length
    tile = power_of_two(estimate(count), 2 * WARP, tuning.sorted_tile) if isinstance(count, int) else tuning.sorted_tile
    tile = max(tile, power_of_two(length, most=tuning.sorted_tile)) if isinstance(length, int) else tile
    has_merges = may_exceed(length, tile)
    keys = launcher.scratch(key_type, count if keeps_keys or has_merges else 0)
    spares = [launcher.scratch(dtype, count if has_merges else 0) for dtype in (key_type, DType.int64)]
    merges = _doublings(tile, launcher.size(length))

    def arrays(merges_left: Val) -> list[Val]:
        """So that the last merge ends in the right ones."""
        return [lir.select(merges_left & 1 == 0, own, spare) for own, spare in zip((keys, order), spares, strict=True)]

    first_keys, first_order = arrays(merges)
    _sort_tiles(
        launcher, lines, length, tile, key_type, key_at, first_keys if keeps_keys or has_merges else None, first_order
    )
    for done in lir.loop(merges) if has_merges else ():
        _merge(launcher, count, length, tile << done, arrays(merges - done), arrays(merges - done - 1))
    return keys


def _sort_tiles(
    launcher: Launcher,
    lines: Size,
    length: Size,
    tile: int,
    key_type: DType,
    key_at: KeyAt,
    keys: Val | None,
    order: Val,
) -> None:
    """A tile has a run of a long line, or several short lines, each padded to a power of two."""
    bits = lir.minimum(_doublings(1, launcher.size(length)), tile.bit_length() - 1)
    runs = (launcher.size(length) + (tile - 1)) // tile
    slots, threads = (launcher.size(lines) * runs) << bits, tile // 2
    with launcher.kernel("sort", (slots + (tile - 1)) // tile, threads) as inside:
        held, ranks = lir.shared(key_type, tile), lir.shared(DType.int32, tile)
        shift, per_line, size = inside.given(bits), inside.given(runs), inside.size(length)
        span, places = 1 << shift, []
        for slot in (inside.thread, inside.thread + threads):
            run = (inside.block * tile + slot) >> shift
            line, start, within = run // per_line, run % per_line * tile, slot & (span - 1)
            exists = (line < inside.size(lines)) & (start + within < size)
            held[slot], ranks[slot] = 2 ** (8 * key_type.itemsize - 1) - 1, within.to(DType.int32)
            with lir.when(exists):
                held[slot] = key_at(inside, line, start + within)
            places.append((slot, exists, line * size + start + within, start))
        barrier(threads)
        for stage in lir.loop(shift):
            for step in lir.loop(stage + 1):
                gap = 1 << (stage - step)
                low = ((inside.thread & -gap) << 1) | (inside.thread & (gap - 1))
                high = lir.select(step == 0, low ^ (2 * gap - 1), low + gap)  # So that every stage sorts upwards.
                a, b, a_rank, b_rank = held[low], held[high], ranks[low], ranks[high]
                with lir.when((a > b) | ((a == b) & (a_rank > b_rank))):
                    held[low], held[high], ranks[low], ranks[high] = b, a, b_rank, a_rank
                barrier(threads)
        for slot, exists, place, start in places:
            with lir.when(exists):
                inside.given(order)[place] = start + ranks[slot].to(DType.int64)
                if keys is not None:
                    inside.given(keys)[place] = held[slot]


def _merge(launcher: Launcher, count: Size, length: Size, width: Val, sources: list[Val], targets: list[Val]) -> None:
    for inside, number in launcher.for_each("merge", count, times=_MOST_MERGES):
        (keys, order), size, run = map(inside.given, sources), inside.size(length), inside.given(width)
        position = number % size
        line, own = number - position, position & -run
        other, key = lir.minimum(own ^ run, size), keys[number]
        found = first_above(keys + line, other, lir.minimum(other + run, size), key, or_equal=other > own)
        place = line + (position & -(2 * run)) + (position - own) + (found - other)
        inside.given(targets[0])[place], inside.given(targets[1])[place] = key, order[number]
