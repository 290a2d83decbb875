"""The register-tile kernel that all of a module's matrix products share.

The left operand is not packed. The kernel broadcasts its elements from wherever tables of row and segment offsets
say, which covers transposed matrices and the windows of a convolution alike.
"""

from __future__ import annotations

import contextlib
import functools
import itertools

from graphc.graph.dtypes import DType
from graphc.passes.cpu.dots import Dot, narrow_dots, plain_dot
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import LOW_TILE
from graphc.runtime.cpu.byte_products import multiply_bytes
from graphc.runtime.cpu.dots import multiply_step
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
    own = unpacked(dot, record)

    def call(kind: type[Lookahead], size: int, panel: Val, *where: ValLike) -> None:
        name = f"{'tiles' if kind is Lookahead else 'stretched'}_{dot.name}_{size}x{width}"
        # A low tile waits for memory, which serves two streams a quarter faster than one. So it takes two panels.
        is_paired = size <= (1 if dot.saturates else LOW_TILE)
        body = functools.partial(_tiles, dot, kind, (size, width, is_paired))
        with lir.when((panel & 1 != 0) | (panel + 1 == own.panels)) if is_paired else contextlib.nullcontext():
            lir.subroutine(name, body, None, record, panel, *where)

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


def _tiles(
    dot: Dot, kind: type[Lookahead], form: tuple[int, int, bool], record: Val, panel: Val, first_row: Val, count: Val
) -> None:
    """A pair is the panel and the even one before it, or else the same twice."""
    (height, width, is_paired), block = form, unpacked(dot, record)
    lanes, ahead = lir.current_module().target.lanes(dot.total), kind(block, height, width, panel, count)
    panels = [panel & -2, panel] if is_paired else [panel]
    for tile in lir.loop(count):
        top, rights = first_row + tile * height, [lir.Var(block.right + each * block.panel_stride) for each in panels]
        rows = [block.left + block.row_offsets[top + row] for row in range(height)]
        zero, columns = lir.const(0, lir.Type(dot.total, lanes)), range(0, width, lanes)
        sums = [[lir.Var(zero) for _ in panels for _ in columns] for _ in rows]
        for along, length in ahead.runs(tile, top):
            for _ in lir.loop(length):  # At two FMAs a cycle this is at the machine's limit, without being unrolled.
                multiply_step(dot, [row + along.value for row in rows], [right.value for right in rights], sums)
                for right in rights:
                    ahead.step(right.value)
                    right.value += block.depth_stride
                along.value += block.step
        starts = [[block.results + (top * block.spacing + each * width) for each in panels]]
        while len(starts) < height:
            starts.append([start + block.spacing for start in starts[-1]])
        addresses = (start + column for row in starts for start in row for column in columns)
        places = list(zip(addresses, itertools.chain(*sums), strict=True))
        with lir.when(block.adds != 0):
            for address, total in places:
                total.value += lir.load(address, lanes)
        for address, total in places:
            lir.store(address, total.value)
