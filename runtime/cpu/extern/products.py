"""The matrix kernel and a transposition, for extern kernels that keep their own tiles in scratch."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, ceil_div
from graphc.graph.types import TensorType
from graphc.passes.cpu.dots import plain_dot
from graphc.passes.cpu.panels import tile_height
from graphc.passes.cpu.tuning import CACHE_LINE
from graphc.passes.plan.scalars import Buffer, load
from graphc.passes.plan.steps import Computed, axis
from graphc.runtime.cpu.extern.computed import Expression, Range
from graphc.runtime.cpu.extern.kernel import Task
from graphc.runtime.cpu.lookahead import TileArguments
from graphc.runtime.cpu.microkernel import multiply
from graphc.runtime.host.arguments import KernelArguments
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, ValLike

SPARE_ROWS = 8  # After its last row, a product may spoil so many, unless it has a multiple of 24.
MOST_ROWS = 512


def multiply_into(
    results: tuple[Val, int],
    left: tuple[Val, ValLike, ValLike],
    right: tuple[Val, ValLike, ValLike],
    sizes: tuple[ValLike, ValLike, ValLike],
    width: int,
    adds: ValLike,
    ahead: ValLike = 0,
) -> None:
    """Each operand is an address and strides: of rows for `results`, of rows and steps for `left`, and of steps and
    panels for `right`. The sizes are the rows, the steps and the panels, which are `width` wide. The right operand of
    the next product lies `ahead` of this one's."""

    def body(results: Val, spacing: Val, left: Val, right: Val, *numbers: Val) -> None:
        row_stride, step, depth_stride, panel_stride, rows, run, panels, adds, ahead = numbers
        offsets, zero = lir.scratch(DType.int64, MOST_ROWS + SPARE_ROWS), lir.lift(0)
        for row in lir.loop(rows + SPARE_ROWS):
            offsets[row] = lir.minimum(row, rows - 1) * row_stride
        where = {"left": left, "right": right, "results": results, "spacing": spacing, "following": right + ahead}
        tables = dict.fromkeys(("row_offsets", "segment_offsets", "upcoming"), offsets)  # Whose first entry is 0.
        counts = {"rows": rows, "segments": lir.lift(1), "run": run, "panels": panels, "streams": zero}
        strides = {"step": step, "depth_stride": depth_stride, "panel_stride": panel_stride}
        block = TileArguments(
            **where, **tables, **counts, **strides, adds=adds, is_left_cold=zero, stream_itemsize=zero
        )
        dtype = results.type.dtype
        multiply(block, plain_dot(dtype), tile_height(lir.current_module().target, dtype, width), width)

    name = f"multiply_into_{left[0].type.dtype.short}_{width}"
    lir.subroutine(name, body, None, *results, left[0], right[0], *left[1:], *right[1:], *sizes, adds, ahead)


def transpose_into(
    target: tuple[Val, int], source: tuple[Val, int], rows: Range, columns: Range, arguments: KernelArguments
) -> None:
    """`target[row, column] = source[column, row]`. Each is an address and the stride of its rows."""
    buffer, axes = Buffer(source[0].type.dtype, 1), (axis(0, rows[2], "turned"), axis(1, columns[2], "turned"))
    arguments.override(buffer, source[0])
    value = load(buffer, axes[0].size + source[1] * axes[1].size)
    operand = Computed(TensorType(buffer.dtype, (rows[2], columns[2])), axes, value)
    Expression(operand, arguments).fill(target[0], [], [rows, columns], [target[1], 1])


def fill(address: Val, count: ValLike, number: ValLike) -> None:
    """Up to the end of a cache line."""
    lanes = CACHE_LINE // address.type.dtype.itemsize
    for position in lir.loop(0, count, lanes):
        lir.store(address + position, lir.lift(number, lir.Type(address.type.dtype, lanes)))


class Scratch:
    """Named arrays in a thread's scratch, each of whole cache lines. Their sizes count elements of one dtype."""

    def __init__(self, dtype: DType, **counts: Size) -> None:
        self.dtype, self.starts, line = dtype, dict[str, Size](), CACHE_LINE // dtype.itemsize
        end: Size = 0
        for name, count in counts.items():
            self.starts[name], end = end, end + (ceil_div(count, line) + 1) * line
        self.bytes = end * dtype.itemsize

    def arrays(self, job: Task) -> dict[str, Val]:
        return {name: job.scratch.view(self.dtype) + job.size(start) for name, start in self.starts.items()}
