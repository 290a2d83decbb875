"""The register-tile kernel that all of a module's matrix products share.

The left operand is not packed. The kernel broadcasts its elements from wherever tables of row and segment offsets
say, which covers transposed matrices and the windows of a convolution alike.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.passes.cpu.dots import Dot, narrow_dots, plain_dot
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CACHE_LINE, STREAMED_AHEAD
from graphc.runtime.cpu.dots import left_operand, multiply_add, right_operand
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val


class TileArguments(NamedTuple):
    """results[row, column] (+)= sum of left[rows[row] + segments[s] + k * step] * right[panel, s * run + k, lane]"""

    left: Val
    row_offsets: Val  # Padded to whole tiles.
    rows: Val
    segment_offsets: Val
    segments: Val
    run: Val
    step: Val
    right: Val
    depth_stride: Val
    panel_stride: Val
    panels: Val
    results: Val
    spacing: Val  # Of the rows of `results`.
    adds: Val  # 0 for the first block of K, which overwrites.
    ahead: Val  # Not 0 to prefetch the next panel.
    streams: Val  # How many addresses for each row `upcoming` has.
    upcoming: Val  # Where the epilogue will touch each row's first column. They are prefetched, a tile at a time.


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


def _unpacked(dot: Dot, record: Val) -> TileArguments:
    types = {"left": lir.pointer(dot.left), "right": lir.pointer(dot.word), "results": lir.pointer(dot.total)}
    types |= dict.fromkeys(("row_offsets", "segment_offsets", "upcoming"), lir.WORDS)
    return TileArguments(*(record[k].view(types.get(name, lir.I64)) for k, name in enumerate(TileArguments._fields)))


def _panels(dot: Dot, height: int, width: int, record: Val) -> None:
    def tiles(size: int, record: Val, panel: Val, first: Val, count: Val) -> None:
        _tiles(_unpacked(dot, record), dot, size, width, panel, first, count)

    own = _unpacked(dot, record)
    whole, rest = own.rows // height, own.rows % height
    sizes = [height, *(size for size in (4, 2) if size < height), 0]
    counts = {size: ((rest > less) & (rest <= size)).to(DType.int64) for size, less in itertools.pairwise(sizes)}
    counts[height] += whole  # The rows that are left go to the lowest tile that holds them.
    for panel in lir.loop(own.panels):
        for size, count in counts.items():
            with lir.when(count.to(DType.bool)):
                first = 0 if size == height else whole * height
                name, body = f"tiles_{dot.name}_{size}x{width}", functools.partial(tiles, size)
                lir.subroutine(name, body, None, record, panel, first, count)


def _accumulate(
    block: TileArguments, dot: Dot, right: Val, rows: list[Val], sums: list[list[lir.Var]], distances: list[Val]
) -> None:
    """The inner loop, which is at the machine's limit when it does nothing but two FMAs a cycle."""
    lanes, across = sums[0][0].type.lanes, lir.Var(right)
    for segment in lir.loop(block.segments):
        along = lir.Var(block.segment_offsets[segment])
        for _ in lir.loop(block.run):  # Unrolled, this would need more address registers than there are.
            words = [lir.load(across.value + column * lanes, lanes) for column in range(len(sums[0]))]
            vectors = [right_operand(dot, each) for each in words]
            for row, row_sums in zip(rows, sums, strict=True):
                element = left_operand(dot, row + along.value, lanes)
                for total, vector in zip(row_sums, vectors, strict=True):
                    total.value = multiply_add(dot, element, vector, total.value)
            for distance in distances:
                lir.prefetch(across.value + distance)
            along.value += block.step
            across.value += block.depth_stride


def _tiles(block: TileArguments, dot: Dot, height: int, width: int, panel: Val, first_row: Val, count: Val) -> None:
    dtype, target = dot.total, as_cpu(lir.current_module().target)
    lanes, line = target.lanes(dtype), CACHE_LINE // dtype.itemsize
    right = block.right + panel * block.panel_stride
    for tile in lir.loop(count):
        top = first_row + tile * height
        for k in lir.loop(top * block.streams, (top + height) * block.streams):
            for column in range(0, width, line):
                lir.prefetch(block.upcoming[k].view(block.results.type) + (panel * width + column))
        # Each of the first tiles fetches one line of each row of the next panel, a row at each step.
        start = tile * (words := CACHE_LINE // dot.word.itemsize)
        distances = [lir.select((block.ahead != 0) & (start < width), block.panel_stride + start, 0)]
        if height < 4:  # It is mostly the only tile, and waits for nothing but memory.
            distances = [lir.lift(STREAMED_AHEAD // dot.word.itemsize + column) for column in range(0, width, words)]
        rows = [block.left + block.row_offsets[top + row] for row in range(height)]
        sums = [[lir.Var(lir.const(0, lir.Type(dtype, lanes))) for _ in range(0, width, lanes)] for _ in rows]
        _accumulate(block, dot, right, rows, sums, distances)
        starts = [block.results + (top * block.spacing + panel * width)]
        while len(starts) < height:
            starts.append(starts[-1] + block.spacing)
        places = [(at + k * lanes, total) for at, row in zip(starts, sums, strict=True) for k, total in enumerate(row)]
        with lir.when(block.adds != 0):
            for address, total in places:
                total.value += lir.load(address, lanes)
        for address, total in places:
            lir.store(address, total.value)
