"""The loops around one matrix product.

Results collect in a block of scratch, and the nest's stores, its epilogue, sweep over that block while it is cached.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Call, Size, Symbol, atoms_of, ceil_div, max_size, stride_of, substitute, symbols_of
from graphc.passes.cpu.panels import DEPTH_BLOCK, tile_rows
from graphc.passes.cpu.partition import product_limits
from graphc.passes.cpu.schedule import step_along
from graphc.passes.fusion.merge import accesses
from graphc.passes.plan.indexing import may_exceed, offsets_of, reindexed
from graphc.passes.plan.scalars import Buffer, Lookup, load
from graphc.passes.plan.steps import Access, Axis, Nest, Product
from graphc.runtime.cpu.microkernel import Block, multiply
from graphc.runtime.cpu.vectorizer import Span, Sweep
from graphc.runtime.host.arguments import KernelPlaces
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator, floor_divide
from graphc.runtime.loops.lir import Val

_BYTES_BESIDE_A_PRODUCT = 128 << 10  # A buffer up to this size is taken to stay in L2 while a product runs.
_MOST_STREAMS = 4


def emit_product(
    nest: Nest, at: Evaluator, places: KernelPlaces, rows: tuple[Val, Val], panels: tuple[Val, Val]
) -> None:
    """Compute these rows and panels of the batch entry that `at` has bound."""
    product, target = nest.product, lir.current_module().target
    assert product is not None
    _, row, column = nest.axes
    height, width = tile_rows(target, product), product.width
    most_rows, most_columns = product_limits(nest, target)
    padded_rows = -(-most_rows // height) * height
    block = Buffer(product.dtype, padded_rows * most_columns)
    leaves = {node: load(block, row.size * most_columns + column.size) for node in nest.nodes if node.op == "product"}
    epilogue = reindexed(Nest(nest.axes, nest.stores, nest.origins), nest.axes, {}, leaves)
    streams = _streams(epilogue, {block, *places.overrides})
    results = lir.scratch(product.dtype, padded_rows * most_columns)
    row_offsets, upcoming = (lir.scratch(DType.int64, padded_rows * count) for count in (1, len(streams)))

    for top in lir.loop(*rows, most_rows):
        bottom = lir.minimum(top + most_rows, rows[1])
        for first in lir.loop(*panels, most_columns // width):
            last = lir.minimum(first + most_columns // width, panels[1])
            for k in lir.loop((bottom - top + height - 1) // height * height):  # A partial tile repeats its last row.
                here = at.inner({row: lir.minimum(top + k, bottom - 1), column: first * width})
                row_offsets[k] = here.size(_row_offset(product))
                for position, stream in enumerate(streams):
                    upcoming[k * len(streams) + position] = here.pointer(*stream).view(lir.I64)
            fixed = {"row_offsets": row_offsets, "rows": bottom - top, "panels": last - first, "results": results}
            fixed |= {"spacing": lir.lift(most_columns), "upcoming": upcoming, "streams": lir.lift(len(streams))}
            _through_depth(product, at.inner(), first, height, fixed)
            places.override(block, results + (0 - (top * most_columns + first * width)))
            multiple = math.gcd(column.extent, width) if isinstance(column.extent, int) else 1
            spans = {row: Span(top, bottom, most_rows, 1)}
            if product.panel.extent != 1:
                end = lir.minimum(last * width, at.inner().size(column.extent))
                spans[column] = Span(first * width, end, most_columns, multiple)
            widest = multiple & -multiple if multiple == width else None
            _emit_epilogue(epilogue, at, spans, widest)


def _emit_epilogue(epilogue: Nest, at: Evaluator, spans: dict[Axis, Span], widest: int | None) -> None:
    """A result that is stored channels first is linear only within an image, so it is turned an image at a time."""
    batch, row, column = epilogue.axes
    divisions = {atom for offset in offsets_of(epilogue) for atom in atoms_of(offset) if row in atom.symbols} - {row}
    image = divisions.pop() if len(divisions) == 1 else None
    is_turned = any(step_along(store.offset, column) != 1 for store in epilogue.stores)
    if not (is_turned and isinstance(image, Call) and image.function == "div" and image.args[0] == row.size):
        return Sweep(epilogue, spans, bound=(batch,), widest=widest).emit(at)
    number, pixels, rows = Symbol("image"), at.inner().size(image.args[1]), spans[row]
    within = reindexed(epilogue, epilogue.axes, {image: number.size})
    for current in lir.loop(floor_divide(rows.start, pixels), floor_divide(rows.stop - 1, pixels) + 1):
        start, stop = lir.maximum(rows.start, current * pixels), lir.minimum(rows.stop, (current + 1) * pixels)
        clipped = spans | {row: rows._replace(start=start, stop=stop)}
        Sweep(within, clipped, bound=(batch,), widest=widest).emit(at.inner({number: current}))


def _row_offset(product: Product) -> Size:
    return substitute(product.left.offset, {product.segment: 0, product.run: 0})


def _streams(epilogue: Nest, cached: Collection[Buffer]) -> list[Access]:
    """The large buffers that the epilogue goes through along with the results."""
    _, row, column = epilogue.axes
    found = {
        Access(buffer.root, offset): None
        for buffer, offset in accesses(epilogue)
        if buffer.root not in cached and may_exceed(buffer.bytes, _BYTES_BESIDE_A_PRODUCT)
        if row in symbols_of(offset) and step_along(offset, column) == 1
        if not any(isinstance(symbol, Lookup) for symbol in symbols_of(offset))
    }
    return list(found)[:_MOST_STREAMS]


def _even_block(count: Size, most: Size) -> Size:
    """The length that cuts `count` into the fewest equal pieces of at most `most`."""
    return max_size(ceil_div(count, max_size(ceil_div(count, most), 1)), 1)


def _through_depth(product: Product, at: Evaluator, first_panel: Val, height: int, fixed: dict[str, Val]) -> None:
    """Go through K in blocks: several short runs at a time, or a part of a long one. An empty K gives zeros."""
    segment_block = _even_block(
        product.segment.extent, max_size(DEPTH_BLOCK * 5 // 4 // max_size(product.run.extent, 1), 1)
    )
    offsets = lir.scratch(DType.int64, segment_block if isinstance(segment_block, int) else 2 * DEPTH_BLOCK)
    segment_offset = substitute(product.left.offset, {product.run: 0}) - _row_offset(product)
    own = (product.panel, product.depth, product.lane)
    right = at.pointer(product.right.buffer, substitute(product.right.offset, dict.fromkeys(own, 0)))
    panel_stride, depth_stride = (at.size(stride_of(product.right.offset, a)) for a in (product.panel, product.depth))
    segments, run, step = map(
        at.size, (product.segment.extent, product.run.extent, stride_of(product.left.offset, product.run))
    )
    segment_step, run_step = at.size(segment_block), at.size(_even_block(product.run.extent, DEPTH_BLOCK))
    segment_end, run_end = (at.size(max_size(a.extent, 1)) for a in (product.segment, product.run))
    panels_bytes = product.panel.extent * product.depth.extent * product.width * product.dtype.itemsize
    for segment in lir.loop(0, segment_end, segment_step):
        taken = lir.minimum(segment_step, segments - segment)
        for k in lir.loop(taken):
            offsets[k] = at.inner({product.segment: segment + k}).size(segment_offset)
        for start in lir.loop(0, run_end, run_step):
            is_last = (segment + segment_step >= segment_end) & (start + run_step >= run_end)
            length = lir.minimum(run_step, run - start)
            block = Block(
                left=at.pointer(product.left.buffer, 0) + start * step,
                segment_offsets=offsets,
                segments=taken,
                run=length,
                step=step,
                right=right + (first_panel * panel_stride + (segment * run + start) * depth_stride),
                depth_stride=depth_stride,
                panel_stride=panel_stride,
                adds=segment + start,
                ahead=taken * length if may_exceed(panels_bytes, 2 * _BYTES_BESIDE_A_PRODUCT) else lir.lift(0),
                **fixed | {"streams": lir.select(is_last, fixed["streams"], 0)},
            )
            multiply(block, height, product.width)
