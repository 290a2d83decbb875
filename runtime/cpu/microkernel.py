"""The register-tile kernel that all of a module's matrix products share.

The left operand is not packed. The kernel broadcasts its elements from wherever tables of row and segment offsets
say, which covers transposed matrices and the windows of a convolution alike.
"""

from __future__ import annotations

import functools
import itertools

from graphc.graph.dtypes import DType
from graphc.passes.cpu.dots import Dot, narrow_dots, plain_dot
from graphc.passes.cpu.target import as_cpu
from graphc.runtime.cpu.byte_products import multiply_bytes
from graphc.runtime.cpu.dots import exact_multiply_add, left_operand, right_operand
from graphc.runtime.cpu.lookahead import InStretches, Lookahead, TileArguments, needs_stretches, unpacked
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, ValLike


def multiply(block: TileArguments, dot: Dot, height: int, width: int) -> None:
    """Build a call of the kernel for tiles of `height` by `width`."""
    record = lir.scratch(DType.int64, len(block))
    for position, field in enumerate(block):
        record[position] = field.view(lir.I64)
    name = f"multiply_{dot.name}_{height}x{width}"
    if lir.current_module().shares_routines:
        lir.call(f"shared_{name}", None, record)
    else:
        lir.subroutine(name, functools.partial(_panels, dot, height, width), None, record)


def define_shared(module: lir.Module, symbol: str) -> None:
    name, _, tile = symbol.removeprefix("shared_multiply_").rpartition("_")
    dots = (*narrow_dots(module.target), *map(plain_dot, DType))
    height, width = map(int, tile.split("x"))
    with module.function(symbol, [lir.WORDS]) as (record,):
        _panels(next(dot for dot in dots if dot.name == name), height, width, record)


def _panels(dot: Dot, height: int, width: int, record: Val) -> None:
    def call(kind: type[Lookahead], size: int, *where: ValLike) -> None:
        name = f"{'tiles' if kind is Lookahead else 'stretched'}_{dot.name}_{size}x{width}"
        lir.subroutine(name, functools.partial(_tiles, dot, kind, size, width), None, record, *where)

    own = unpacked(dot, record)
    if dot.saturates:
        with lir.when(own.rows >= as_cpu(lir.current_module().target).tuning.fewest_byte_rows):
            lir.subroutine(f"byte_products_{width}", functools.partial(multiply_bytes, dot, width), None, record)
        with lir.otherwise():
            for panel in lir.loop(own.panels):  # Higher tiles would have no registers for widened operands.
                for size, top, count in ((2, 0, own.rows >> 1), (1, own.rows - 1, own.rows & 1)):
                    with lir.when(count != 0):
                        call(Lookahead, size, panel, top, count)
        return
    whole, rest = own.rows // height, own.rows % height
    sizes = [height, *(size for size in (4, 2) if size < height), 0]
    counts = {size: ((rest > less) & (rest <= size)).to(DType.int64) for size, less in itertools.pairwise(sizes)}
    highest = counts.pop(height) + whole  # The rows that are left go to the lowest tile that holds them.
    for panel in lir.loop(own.panels):
        with lir.when(highest != 0):
            with lir.when(needs_stretches(own, panel)):
                call(InStretches, height, panel, 0, highest)
            with lir.otherwise():
                call(Lookahead, height, panel, 0, highest)
        for size, count in counts.items():
            with lir.when(count != 0):
                call(Lookahead, size, panel, whole * height, count)


def multiply_step(dot: Dot, rows: list[Val], right: Val, sums: list[list[lir.Var]]) -> None:
    lanes = sums[0][0].type.lanes
    words = [lir.load(right + column * lanes, lanes) for column in range(len(sums[0]))]
    vectors = [right_operand(dot, each) for each in words]
    for row, row_sums in zip(rows, sums, strict=True):
        element = left_operand(dot, row, lanes)
        for total, vector in zip(row_sums, vectors, strict=True):
            total.value = exact_multiply_add(dot, element, vector, total.value)


def _tiles(
    dot: Dot, kind: type[Lookahead], height: int, width: int, record: Val, panel: Val, first_row: Val, count: Val
) -> None:
    block, lanes = unpacked(dot, record), as_cpu(lir.current_module().target).lanes(dot.total)
    right, ahead = block.right + panel * block.panel_stride, kind(block, height, width, panel, count)
    for tile in lir.loop(count):
        top, across = first_row + tile * height, lir.Var(right)
        rows = [block.left + block.row_offsets[top + row] for row in range(height)]
        sums = [[lir.Var(lir.const(0, lir.Type(dot.total, lanes))) for _ in range(0, width, lanes)] for _ in rows]
        for along, length in ahead.runs(tile, top):
            for _ in lir.loop(length):  # At two FMAs a cycle this is at the machine's limit, without being unrolled.
                multiply_step(dot, [row + along.value for row in rows], across.value, sums)
                ahead.step(across.value)
                along.value += block.step
                across.value += block.depth_stride
        starts = [block.results + (top * block.spacing + panel * width)]
        while len(starts) < height:
            starts.append(starts[-1] + block.spacing)
        places = [(at + k * lanes, total) for at, row in zip(starts, sums, strict=True) for k, total in enumerate(row)]
        with lir.when(block.adds != 0):
            for address, total in places:
                total.value += lir.load(address, lanes)
        for address, total in places:
            lir.store(address, total.value)
