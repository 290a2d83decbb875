"""Matrix products: a register-tile kernel that all of a module's products share, and the loops that feed it.

The left operand is not packed. The kernel broadcasts its elements from wherever tables of row and segment offsets
say, which covers transposed matrices and the windows of a convolution alike. Results collect in a block of scratch,
and the nest's stores, the epilogue, sweep over that block while it is in the cache.
"""

from __future__ import annotations

import functools
import math

from graphc.ir.dtypes import DType
from graphc.ir.sizes import Size, ceil_div, max_size, stride_of, substitute, symbols_of
from graphc.passes.fusion.axes import reindexed
from graphc.passes.fusion.partition import product_limits
from graphc.passes.fusion.plan import Axis, Nest
from graphc.passes.fusion.products import DEPTH_BLOCK, tile_rows
from graphc.passes.fusion.scalars import Buffer, load
from graphc.runtime import loopir as ir
from graphc.runtime.evaluator import Evaluator
from graphc.runtime.kernel_places import KernelPlaces
from graphc.runtime.loopir import Val
from graphc.runtime.sweep import Span, Sweep


def _even_block(count: Size, most: Size) -> Size:
    """The length that cuts `count` into the fewest equal pieces of at most `most`."""
    return max_size(ceil_div(count, max_size(ceil_div(count, most), 1)), 1)


def emit_product(
    nest: Nest, at: Evaluator, places: KernelPlaces, rows: tuple[Val, Val], panels: tuple[Val, Val]
) -> None:
    """Compute these rows and panels of the batch entry that `at` has bound."""
    product, target = nest.product, ir.current_module().target
    assert product is not None
    _, row, column = nest.axes
    height, width = tile_rows(target, product), product.width
    most_rows, most_columns = product_limits(nest, target)
    padded_rows = -(-most_rows // height) * height
    run_block = _even_block(product.run.extent, DEPTH_BLOCK)
    segment_block = _even_block(
        product.segment.extent, max_size(DEPTH_BLOCK * 5 // 4 // max_size(product.run.extent, 1), 1)
    )
    block = Buffer(product.dtype, padded_rows * most_columns)
    results = ir.scratch(product.dtype, padded_rows * most_columns)
    row_offsets = ir.scratch(DType.int64, padded_rows)
    segment_offsets = ir.scratch(DType.int64, segment_block if isinstance(segment_block, int) else 2 * DEPTH_BLOCK)
    row_offset = substitute(product.left.offset, {product.segment: 0, product.run: 0})
    segment_offset = substitute(product.left.offset, {product.run: 0}) - row_offset
    inside = [
        symbol for symbol in symbols_of(product.right.offset) if isinstance(symbol, Axis) and symbol not in nest.axes
    ]
    right = at.pointer(product.right.buffer, substitute(product.right.offset, dict.fromkeys(inside, 0)))
    panel_stride, depth_stride = (at.size(stride_of(product.right.offset, a)) for a in (product.panel, product.depth))
    segments, run = at.size(product.segment.extent), at.size(product.run.extent)
    leaves = {node: load(block, row.size * most_columns + column.size) for node in nest.nodes if node.op == "product"}
    epilogue = reindexed(Nest(nest.axes, nest.stores, nest.origins), nest.axes, {}, leaves)

    for top in ir.loop(*rows, most_rows):
        bottom = ir.minimum(top + most_rows, rows[1])
        for k in ir.loop((bottom - top + height - 1) // height * height):  # A partial tile repeats its last row.
            row_offsets[k] = at.inner({row: ir.minimum(top + k, bottom - 1)}).size(row_offset)
        for first in ir.loop(*panels, most_columns // width):
            last, here = ir.minimum(first + most_columns // width, panels[1]), at.inner()
            count = here.size(segment_block)
            for segment in ir.loop(0, here.size(max_size(product.segment.extent, 1)), count):
                taken = ir.minimum(count, segments - segment)
                for k in ir.loop(taken):
                    segment_offsets[k] = here.inner({product.segment: segment + k}).size(segment_offset)
                ir.subroutine(
                    f"multiply_{product.dtype.short}_{height}x{width}",
                    functools.partial(_multiply, height, width),
                    None,
                    *(here.pointer(product.left.buffer, 0), row_offsets, bottom - top, segment_offsets, taken),
                    *(run, here.inner().size(run_block), here.size(stride_of(product.left.offset, product.run))),
                    *(right + (first * panel_stride + segment * run * depth_stride), depth_stride, panel_stride),
                    *(last - first, results, most_columns, segment),
                )
            places.override(block, results + (0 - (top * most_columns + first * width)))
            columns = column.extent
            multiple = math.gcd(columns, width) if isinstance(columns, int) else 1
            spans = {row: Span(top, bottom, most_rows, 1)}
            if product.panel.extent != 1:
                spans[column] = Span(
                    first * width, ir.minimum(last * width, at.inner().size(columns)), most_columns, multiple
                )
            Sweep(epilogue, spans, bound=nest.axes[:1], widest=width if multiple == width else None).emit(at)


def _multiply(height: int, width: int, *args: Val) -> None:
    """Add a block of K, for all rows and panels, into `results`. The first block (`earlier` is 0) overwrites them."""
    left, row_offsets, rows, segment_offsets, segments, run, run_block, step = args[:8]
    right, depth_stride, panel_stride, panels, results, spacing, earlier = args[8:]
    tiles, rest = rows // height, rows % height
    counts = {height: tiles + (rest > 4).to(DType.int64), 4: (rest > 2) & (rest <= 4), 2: (rest > 0) & (rest <= 2)}
    for start in ir.loop(0, ir.maximum(run, 1), run_block):
        for panel in ir.loop(panels):
            for size, count in counts.items():
                first = ir.lift(0) if size == height else tiles * height
                with ir.when(count.to(DType.bool)):
                    ir.subroutine(
                        f"tiles_{left.type.dtype.short}_{size}x{width}",
                        functools.partial(_tiles, size, width),
                        None,
                        *(left + start * step, row_offsets + first, count.to(DType.int64), segment_offsets, segments),
                        *(
                            ir.minimum(run_block, run - start),
                            step,
                            right + (panel * panel_stride + start * depth_stride),
                        ),
                        *(depth_stride, results + (first * spacing + panel * width), spacing, earlier + start),
                    )


def _tiles(height: int, width: int, *args: Val) -> None:
    """The inner loop. It is at the machine's limit when it does nothing but two FMAs a cycle."""
    left, row_offsets, count, segment_offsets, segments, run, step, right, depth_stride, results, spacing, earlier = (
        args
    )
    dtype = left.type.dtype
    lanes = ir.current_module().target.lanes(dtype)
    for tile in ir.loop(count):
        rows = [left + row_offsets[tile * height + row] for row in range(height)]
        sums = [[ir.Var(ir.const(0, ir.Type(dtype, lanes))) for _ in range(0, width, lanes)] for _ in rows]
        panel = ir.Var(right)
        for segment in ir.loop(segments):
            position = ir.Var(segment_offsets[segment])
            for _ in ir.loop(run):
                vectors = [ir.load(panel.value + column, lanes) for column in range(0, width, lanes)]
                for row, row_sums in zip(rows, sums, strict=True):
                    element = ir.lift(row[position.value], vectors[0].type)
                    for total, vector in zip(row_sums, vectors, strict=True):
                        total.value = ir.fma(element, vector, total.value)
                position.value += step
                panel.value += depth_stride
        places = [
            (results + ((tile * height + row) * spacing + column * lanes), total)
            for row, row_sums in enumerate(sums)
            for column, total in enumerate(row_sums)
        ]
        with ir.when(earlier != 0):
            for address, total in places:
                total.value += ir.load(address, lanes)
        for address, total in places:
            ir.store(address, total.value)
