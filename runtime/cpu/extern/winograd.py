"""Winograd's convolution, a block of tiles at a time: transform, one matrix product for each point, transform back."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple, cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError
from graphc.graph.sizes import ceil_div, max_size, min_size
from graphc.graph.types import TensorType
from graphc.passes.cpu.minimal_filtering import transforms, winograd
from graphc.passes.cpu.target import CpuTarget
from graphc.passes.plan.steps import THREADS
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, StridedArray, Task
from graphc.runtime.cpu.extern.products import SPARE_ROWS, Scratch, multiply_into
from graphc.runtime.cpu.extern.tile_transforms import LINE, evaluate, interpolate, is_uneven, transform_across
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, Var


class _Tile(NamedTuple):
    source: Val
    target: Val


def _pack(filters: StridedArray, first: Val, width: int, packed: Val) -> None:
    channels, count = filters.shape[2:]
    for step in lir.loop(9 * channels):
        point = (step // (3 * channels), step // channels % 3, step % channels)
        start = functools.reduce(operator.add, map(operator.mul, point, filters.strides), filters.address)
        for lane in lir.loop(width):
            number = start[lir.minimum(first + lane, count - 1) * filters.strides[3]]
            packed[step * width + lane] = lir.select(first + lane < count, number, 0)


def _winograd(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, tile: int
) -> ExternKernel:
    (count, height, breadth, _), tuning = outputs[0].shape, target.tuning
    points, panels, channels, width = cast(tuple[int, ...], inputs[2].shape)
    if width % target.lanes(DType.float32) or width > 4 * target.lanes(DType.float32):
        raise UnsupportedError(f"winograd: panels of {width} filters were chosen for another processor")
    side, down, across = tile + 2, height // tile, breadth // tile
    tiles, most = count * down * across, tuning.winograd_block * 36 // points
    depth = tuning.winograd_depth * (4 if tile == 2 else 1)
    each = max_size(min_size(ceil_div(tiles, 6 * max_size(ceil_div(tiles, most), 1)) * 6, most), 1)  # Evenly.
    blocks = ceil_div(tiles, each)
    groups = min_size(ceil_div(4 * THREADS.size, max_size(blocks, 1)), panels)  # Each transforms the tiles again.
    spacing_in, spacing_out = most * channels + LINE, (most + SPARE_ROWS) * width + LINE
    scratch = Scratch(
        DType.float32,
        tiles=points * spacing_in,
        sums=points * spacing_out,
        packed=9 * channels * width,
        direct=16 * width,
    )
    row_in, row_out, pixel = (breadth + 2) * channels, breadth * panels * width, panels * width

    def place_of(job: Task, number: Val) -> _Tile:
        columns, rows = job.size(max_size(across, 1)), job.size(max_size(down, 1))
        line, left = number // columns, number % columns * tile
        source = (line * tile + line // rows * 2) * job.size(row_in) + left * channels
        return _Tile(
            job.inputs[0].address + source, job.outputs[0].address + (line * tile * job.size(row_out) + left * pixel)
        )

    def directly(job: Task, memory: dict[str, Val], place: _Tile, panel: Val) -> None:
        for row in lir.loop(tile):
            for tap in lir.loop(3):
                left = (place.source + (row + tap) * job.size(row_in), channels, 1)
                right = (memory["packed"] + tap * (3 * channels * width), width, 0)
                multiply_into((memory["direct"], width), left, right, (tile, 3 * channels, 1), width, tap)
            for column in lir.loop(tile):
                address = place.target + (row * job.size(row_out) + column * pixel + panel * width)
                lir.copy_bytes(address, memory["direct"] + column * width, 4 * width)

    def through_panel(job: Task, memory: dict[str, Val], first: Val, length: Val, panel: Val) -> None:
        for point in lir.loop(points):
            evaluated = job.inputs[2].address + (point * panels + panel) * (channels * width)
            for start in lir.loop(0, channels, depth):
                run = lir.minimum(channels - start, depth)
                sums, left = memory["sums"] + point * spacing_out, memory["tiles"] + (point * spacing_in + start)
                ahead = lir.select(start + run < channels, run * width, panels * channels * width - start * width)
                right = (evaluated + start * width, width, 0)
                multiply_into((sums, width), (left, channels, 1), right, (length, run, 1), width, start, ahead)
        is_packed = Var(lir.const(False, lir.BOOL))
        for k in lir.loop(length):
            place, sums = place_of(job, first + k), memory["sums"] + k * width
            square, image = (
                (sums, spacing_out * side, spacing_out),
                (place.target + panel * width, job.size(row_out), pixel),
            )
            spoilt = Var(transform_across(interpolate, transforms(tile).results, width, square, image))
            if tile > 2:  # In the smallest tile, an input meets only the results that it is part of.
                with lir.when(is_uneven(image, tile, width, minds_zeros=True), rarely=True):
                    source = (place.source, job.size(row_in), channels)  # Padding gives such results too.
                    spoilt.value |= is_uneven(source, side, channels, minds_zeros=False)
            with lir.when(spoilt.value, rarely=True):  # A NaN or a huge number has spread over the whole tile.
                with lir.when(~is_packed.value):
                    _pack(job.inputs[1], panel * width, width, memory["packed"])
                is_packed.value = lir.const(True, lir.BOOL)
                directly(job, memory, place, panel)

    def task(job: Task) -> None:
        memory, parts = scratch.arrays(job), job.size(groups)
        first, part = job.task // parts * job.size(each), job.task % parts
        length = lir.minimum(job.size(tiles) - first, job.size(each))
        for k in lir.loop(length):
            square = (memory["tiles"] + k * channels, spacing_in * side, spacing_in)
            image = (place_of(job, first + k).source, job.size(row_in), channels)
            transform_across(evaluate, transforms(tile).inputs, channels, image, square)
        for panel in lir.loop(part * panels // parts, (part + 1) * panels // parts):
            through_panel(job, memory, first, length, panel)

    return ExternKernel(task, blocks * groups, tiles * points * channels * pixel // 8, scratch.bytes)


EXTERN_KERNELS[winograd] = _winograd
