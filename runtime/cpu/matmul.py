"""The loops around one matrix product.

Results collect in a block of scratch, and the nest's stores, its epilogue, sweep over that block while it is cached.
"""

from __future__ import annotations

import math
from collections.abc import Collection

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, ceil_div, max_size, stride_of, substitute, symbols_of
from graphc.passes.cpu.panels import TiledMatmul, tile_rows, tiled
from graphc.passes.cpu.schedule import Schedule, step_along
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import LOW_TILE, CpuTuning
from graphc.passes.cpu.vectorize import IMAGE, Epilogue, epilogue_of
from graphc.passes.plan.indexing import estimate, may_exceed
from graphc.passes.plan.rows import accesses
from graphc.passes.plan.scalars import Buffer, Lookup
from graphc.passes.plan.steps import Access, Axis, Nest
from graphc.runtime.cpu.inlined import InlinedMatmul
from graphc.runtime.cpu.lookahead import TileArguments
from graphc.runtime.cpu.microkernel import multiply
from graphc.runtime.cpu.vectorizer import Span, Vectorizer
from graphc.runtime.host.arguments import KernelArguments
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator, floor_divide
from graphc.runtime.loops.lir import Val


def emit_matmul(
    nest: Nest,
    schedule: Schedule,
    at: Evaluator,
    arguments: KernelArguments,
    rows: tuple[Val, Val],
    panels: tuple[Val, Val],
) -> None:
    """Compute these rows and panels of the batch entry that `at` has bound."""
    matmul, target = tiled(nest), as_cpu(lir.current_module().target)
    _, row, column = nest.axes
    height, width, epilogue = tile_rows(target, matmul), matmul.width, epilogue_of(nest, target)
    block, most_rows, most_columns = epilogue.block, epilogue.rows, epilogue.columns
    padded_rows, spacing = -(-most_rows // height) * height, epilogue.spacing
    streams = _streams(epilogue.nest, {block, *arguments.overrides}, target.tuning)
    is_left_cold = _is_left_cold(nest, arguments.overrides, target.tuning)
    if schedule.is_inlined and not lir.current_module().shares_routines:  # Eager mode must compile quickly.
        return InlinedMatmul(nest, at, streams, is_left_cold).emit(rows, panels)
    results = lir.scratch(matmul.dtype, padded_rows * spacing)
    row_offsets, upcoming = (lir.scratch(DType.int64, padded_rows * count) for count in (1, len(streams)))

    for top in lir.loop(*rows, most_rows):
        bottom = lir.minimum(top + most_rows, rows[1])
        group = lir.lift(most_columns // width)
        if most_columns > 2 * width and may_exceed(matmul.depth, target.tuning.usual_block(matmul.dot)):
            group = lir.select(bottom - top <= LOW_TILE, 2, group)  # Its two streams then run on through all of K.
        for first in lir.loop(*panels, group):
            last = lir.minimum(first + group, panels[1])
            for k in lir.loop((bottom - top + height - 1) // height * height):  # A partial tile repeats its last row.
                here = at.inner({row: lir.minimum(top + k, bottom - 1), column: first * width})
                row_offsets[k] = here.size(matmul.row_offset)
                for position, stream in enumerate(streams):
                    upcoming[k * len(streams) + position] = here.pointer(*stream).view(lir.I64)
            fixed = {"row_offsets": row_offsets, "rows": bottom - top, "panels": last - first, "results": results}
            fixed |= {"spacing": lir.lift(spacing), "upcoming": upcoming, "streams": lir.lift(len(streams))}
            fixed["stream_itemsize"] = lir.lift(max((each.buffer.dtype.itemsize for each in streams), default=0))
            fixed["is_left_cold"] = (first == panels[0]).to(DType.int64) * int(is_left_cold)
            restarts = (last == at.inner().size(matmul.panel.extent)) & (bottom < at.inner().size(row.extent))
            _through_depth(matmul, at.inner(), (first, lir.select(restarts, 0, last)), height, fixed, target.tuning)
            arguments.override(block, results + (0 - (top * spacing + first * width)))
            multiple = math.gcd(column.extent, width) if isinstance(column.extent, int) else 1
            spans = {row: Span(top, bottom, most_rows, 1)}
            if matmul.panel.extent != 1:
                end = lir.minimum(last * width, at.inner().size(column.extent))
                spans[column] = Span(first * width, end, most_columns, multiple)
            _emit_epilogue(epilogue, schedule, at, spans)


def _emit_epilogue(epilogue: Epilogue, schedule: Schedule, at: Evaluator, spans: dict[Axis, Span]) -> None:
    if epilogue.image is None:
        return Vectorizer(epilogue.nest, schedule, spans).emit(at)
    row = epilogue.nest.axes[1]
    pixels, rows = at.inner().size(epilogue.image.args[1]), spans[row]
    for current in lir.loop(floor_divide(rows.start, pixels), floor_divide(rows.stop - 1, pixels) + 1):
        start, stop = lir.maximum(rows.start, current * pixels), lir.minimum(rows.stop, (current + 1) * pixels)
        clipped = spans | {row: rows._replace(start=start, stop=stop)}
        Vectorizer(epilogue.within_image, schedule, clipped).emit(at.inner({IMAGE: current}))


def _is_left_cold(nest: Nest, cached: Collection[Buffer], tuning: CpuTuning) -> bool:
    """Whether it is large, and each row has lines of its own, unlike windows or the rows of a transposed matrix."""
    matmul, (batch, row, _) = tiled(nest), nest.axes
    buffer = matmul.left.buffer
    return (
        buffer.root not in cached
        and may_exceed(buffer.bytes, tuning.bytes_beside_matmul)
        and stride_of(matmul.left.offset, matmul.run) == matmul.dot.group
        and estimate(batch.extent * row.extent * matmul.products) <= estimate(buffer.count)
    )


def _streams(epilogue: Nest, cached: Collection[Buffer], tuning: CpuTuning) -> list[Access]:
    """The large buffers that the epilogue goes through along with the results."""
    _, row, column = epilogue.axes
    found = {
        Access(buffer.root, offset): None
        for buffer, offset in accesses(epilogue)
        if buffer.root not in cached and may_exceed(buffer.bytes, tuning.bytes_beside_matmul)
        if row in symbols_of(offset) and step_along(offset, column) == 1
        if not any(isinstance(symbol, Lookup) for symbol in symbols_of(offset))
    }
    return list(found)[: tuning.most_streams]


def _even_block(count: Size, most: Size) -> Size:
    """The length that cuts `count` into the fewest equal pieces of at most `most`."""
    return max_size(ceil_div(count, max_size(ceil_div(count, most), 1)), 1)


def _through_depth(
    matmul: TiledMatmul, at: Evaluator, panels: tuple[Val, Val], height: int, fixed: dict[str, Val], tuning: CpuTuning
) -> None:
    """Go through K in blocks: several short runs at a time, or a part of a long one. An empty K gives zeros.

    `panels` has the first one of this group, and of the group that is likely to follow.
    """
    most_segments = max_size(tuning.deepest_block(matmul.dot) // max_size(matmul.run.extent, 1), 1)
    segment_block = _even_block(matmul.segment.extent, most_segments)
    offsets = lir.scratch(DType.int64, segment_block if isinstance(segment_block, int) else 2 * tuning.depth_block)
    segment_offset = substitute(matmul.left.offset, {matmul.run: 0}) - matmul.row_offset
    own = (matmul.panel, matmul.step, matmul.lane)
    right = at.pointer(matmul.right.buffer, substitute(matmul.right.offset, dict.fromkeys(own, 0)))
    panel_stride, depth_stride = (at.size(stride_of(matmul.right.offset, a)) for a in (matmul.panel, matmul.step))
    segments, run, step = map(
        at.size, (matmul.segment.extent, matmul.run.extent, stride_of(matmul.left.offset, matmul.run))
    )
    segment_step, run_step = map(
        at.size, (segment_block, _even_block(matmul.run.extent, tuning.usual_block(matmul.dot)))
    )
    segment_end, run_end = (at.size(max_size(a.extent, 1)) for a in (matmul.segment, matmul.run))
    for segment in lir.loop(0, segment_end, segment_step):
        taken = lir.minimum(segment_step, segments - segment)
        for k in lir.loop(taken):
            offsets[k] = at.inner({matmul.segment: segment + k}).size(segment_offset)
        for start in lir.loop(0, run_end, run_step):
            is_last = (segment + segment_step >= segment_end) & (start + run_step >= run_end)
            length = lir.minimum(run_step, run - start)
            here = right + (panels[0] * panel_stride + (segment * run + start) * depth_stride)
            block = TileArguments(
                left=at.pointer(matmul.left.buffer, 0) + start * step,
                segment_offsets=offsets,
                segments=taken,
                run=length,
                step=step,
                right=here,
                depth_stride=depth_stride,
                panel_stride=panel_stride,
                adds=segment + start,
                following=lir.select(is_last, right + panels[1] * panel_stride, here + taken * length * depth_stride),
                **fixed | {"streams": lir.select(is_last, fixed["streams"], 0)},
            )
            multiply(block, matmul.dot, height, matmul.width)
