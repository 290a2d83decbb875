"""The gradient of the filters by Winograd's method: the transformed tiles of an image times those of its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Shape, max_size
from graphc.graph.types import TensorType
from graphc.passes.cpu.minimal_filtering import transforms, winograd_gradient
from graphc.passes.cpu.panels import panel_width
from graphc.passes.cpu.target import CpuTarget
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, Task
from graphc.runtime.cpu.extern.products import SPARE_ROWS, Scratch, fill, multiply_into
from graphc.runtime.cpu.extern.tile_transforms import (
    LINE,
    WIDEST_RANGE,
    evaluate,
    interpolate,
    largest_in,
    transform_across,
)
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

_WIDEST_CANCELLATION = 32 * WIDEST_RANGE  # With room for the transforms, which enlarge the sums at the points.


def _gradient(
    target: CpuTarget,
    inputs: Sequence[TensorType],
    outputs: Sequence[TensorType],
    *,
    tile: int,
    parts: int,
    size: Shape,
) -> ExternKernel:
    """A task has a part of the tiles, some channels and one panel of filters."""
    (count, height, breadth, _), (channels, filters) = inputs[1].shape, cast(tuple[int, ...], outputs[0].shape[3:])
    side, most, block = tile + 2, 2 * target.tuning.winograd_block, min(channels, target.tuning.winograd_channels)
    width = panel_width(target, DType.float32, filters)
    down, across, blocks, panels = height // tile, breadth // tile, -(-channels // block), -(-filters // width)
    tiles, row_x, row_grad = count * down * across, (breadth + 2) * channels, breadth * filters
    spacing = {"x": most * block + LINE, "grad": most * width + LINE, "sums": (block + SPARE_ROWS) * width + LINE}
    scratch, matrices = Scratch(DType.float32, **{k: side * side * n for k, n in spacing.items()}), transforms(tile)

    def task(job: Task) -> None:
        memory, part = scratch.arrays(job), job.task // (blocks * panels)
        channel, lane = job.task // panels % blocks * block, job.task % panels * width
        rows, lanes = lir.minimum(channels - channel, block), lir.minimum(filters - lane, width)
        first, last = (job.size(tiles) * (part + k) // parts for k in (0, 1))
        result = job.outputs[0].address + (part * (9 * channels * filters) + channel * filters + lane)

        def places(number: Val) -> tuple[Val, Val, Val, Val]:
            """In the image and in the gradient, and the tile's first row and column."""
            columns, lines = job.size(max_size(across, 1)), job.size(max_size(down, 1))
            line, left = number // columns, number % columns * tile
            x = job.inputs[0].address + (
                (line * tile + line // lines * 2) * job.size(row_x) + left * channels + channel
            )
            grad = job.inputs[1].address + (line * tile * job.size(row_grad) + left * filters + lane)
            return x, grad, line % lines * tile, left

        def square(name: str, offset: Val) -> tuple[Val, int, int]:
            return memory[name] + offset, side * spacing[name], spacing[name]

        def add_directly(number: Val) -> None:
            x, grad, top, left = places(number)
            columns = lir.minimum(job.size(size[1]) - left, tile)
            for row in lir.loop(lir.minimum(job.size(size[0]) - top, tile)):
                for column in lir.loop(columns):
                    lir.copy_bytes(
                        memory["grad"] + column * width, grad + (row * job.size(row_grad) + column * filters), lanes * 4
                    )
                for tap in lir.loop(9):
                    image = (x + ((row + tap // 3) * job.size(row_x) + tap % 3 * channels), 1, channels)
                    sums = (memory["sums"] + tap * spacing["sums"], width)
                    multiply_into(sums, image, (memory["grad"], width, 0), (rows, columns, 1), width, 1)

        fill(memory["sums"], side * side * spacing["sums"], 0)
        with lir.when(lanes < width):
            fill(memory["grad"], side * side * spacing["grad"], 0)
        for start in lir.loop(first, last, most):
            length = lir.minimum(last - start, most)
            for k in lir.loop(length):
                x, grad, _, _ = places(start + k)
                transform_across(
                    evaluate, matrices.inputs, rows, (x, job.size(row_x), channels), square("x", k * block)
                )
                source = (grad, job.size(row_grad), filters)
                transform_across(evaluate, matrices.results.T, lanes, source, square("grad", k * width))
            for point in lir.loop(side * side):
                x, grad, sums = (memory[name] + point * each for name, each in spacing.items())
                multiply_into((sums, width), (x, 1, block), (grad, width, 0), (rows, length, 1), width, 1)
        is_spoilt = lir.Var(lir.const(False, lir.BOOL))
        for row in lir.loop(rows):
            taps = (result + row * filters, 3 * channels * filters, channels * filters)
            points = square("sums", row * width)
            is_spoilt.value |= transform_across(interpolate, matrices.filters.T, lanes, points, taps)
            is_spoilt.value |= largest_in(points, side, lanes) > largest_in(taps, 3, lanes) * _WIDEST_CANCELLATION
        with lir.when(is_spoilt.value, rarely=True):  # A NaN or a huge number has reached all taps. So sum directly.
            fill(memory["sums"], 9 * spacing["sums"], 0)
            for number in lir.loop(first, last):
                add_directly(number)
            for tap in lir.loop(9):
                for row in lir.loop(rows):
                    sums = memory["sums"] + (tap * spacing["sums"] + row * width)
                    lir.copy_bytes(result + (tap * channels + row) * filters, sums, lanes * 4)

    return ExternKernel(task, parts * blocks * panels, tiles * side * side * channels * filters // 8, scratch.bytes)


EXTERN_KERNELS[winograd_gradient] = _gradient
