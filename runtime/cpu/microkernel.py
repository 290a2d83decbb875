"""The register-tile kernel that all of a module's matrix products share.

The left operand is not packed. The kernel broadcasts its elements from wherever tables of row and segment offsets
say, which covers transposed matrices and the windows of a convolution alike.
"""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CACHE_LINE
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


def multiply(block: TileArguments, height: int, width: int) -> None:
    """Build a call of the kernel for tiles of `height` by `width`."""
    record, dtype = lir.scratch(DType.int64, len(block)), block.left.type.dtype
    for position, field in enumerate(block):
        record[position] = field.view(lir.I64)
    name = f"multiply_{dtype.short}_{height}x{width}"
    if lir.current_module().shares_routines:
        lir.call(f"shared_{name}", None, record)
    else:
        lir.subroutine(name, functools.partial(_panels, dtype, height, width), None, record)


def define_shared(module: lir.Module, symbol: str) -> None:
    *_, short, tile = symbol.split("_")
    height, width = map(int, tile.split("x"))
    with module.function(symbol, [lir.WORDS]) as (record,):
        _panels(next(dtype for dtype in DType if dtype.short == short), height, width, record)


def _unpacked(dtype: DType, record: Val) -> TileArguments:
    types = dict.fromkeys(("left", "right", "results"), lir.pointer(dtype))
    types |= dict.fromkeys(("row_offsets", "segment_offsets", "upcoming"), lir.WORDS)
    return TileArguments(*(record[k].view(types.get(name, lir.I64)) for k, name in enumerate(TileArguments._fields)))


def _panels(dtype: DType, height: int, width: int, record: Val) -> None:
    def tiles(size: int, record: Val, panel: Val, first: Val, count: Val) -> None:
        _tiles(_unpacked(dtype, record), size, width, panel, first, count)

    own = _unpacked(dtype, record)
    whole, rest = own.rows // height, own.rows % height
    sizes = [height, *(size for size in (4, 2) if size < height), 0]
    counts = {size: ((rest > less) & (rest <= size)).to(DType.int64) for size, less in itertools.pairwise(sizes)}
    counts[height] += whole  # The rows that are left go to the lowest tile that holds them.
    for panel in lir.loop(own.panels):
        for size, count in counts.items():
            with lir.when(count.to(DType.bool)):
                first = 0 if size == height else whole * height
                name, body = f"tiles_{dtype.short}_{size}x{width}", functools.partial(tiles, size)
                lir.subroutine(name, body, None, record, panel, first, count)


def _accumulate(block: TileArguments, right: Val, rows: list[Val], sums: list[list[lir.Var]], distance: Val) -> None:
    """The inner loop, which is at the machine's limit when it does nothing but two FMAs a cycle."""
    lanes, across = sums[0][0].type.lanes, lir.Var(right)
    for segment in lir.loop(block.segments):
        along = lir.Var(block.segment_offsets[segment])
        for _ in lir.loop(block.run):  # Unrolled, this would need more address registers than there are.
            vectors = [lir.load(across.value + column * lanes, lanes) for column in range(len(sums[0]))]
            for row, row_sums in zip(rows, sums, strict=True):
                element = lir.lift(row[along.value], vectors[0].type)
                for total, vector in zip(row_sums, vectors, strict=True):
                    total.value = lir.fma(element, vector, total.value)
            lir.prefetch(across.value + distance)
            along.value += block.step
            across.value += block.depth_stride


def _tiles(block: TileArguments, height: int, width: int, panel: Val, first_row: Val, count: Val) -> None:
    dtype, target = block.left.type.dtype, as_cpu(lir.current_module().target)
    lanes, line = target.lanes(dtype), CACHE_LINE // dtype.itemsize
    right = block.right + panel * block.panel_stride
    for tile in lir.loop(count):
        top = first_row + tile * height
        for k in lir.loop(top * block.streams, (top + height) * block.streams):
            for column in range(0, width, line):
                lir.prefetch(block.upcoming[k].view(block.left.type) + (panel * width + column))
        # Each of the first tiles fetches one line of each row of the next panel, a row at each step.
        distance = lir.select((block.ahead != 0) & (tile * line < width), block.panel_stride + tile * line, 0)
        rows = [block.left + block.row_offsets[top + row] for row in range(height)]
        sums = [[lir.Var(lir.const(0, lir.Type(dtype, lanes))) for _ in range(0, width, lanes)] for _ in rows]
        _accumulate(block, right, rows, sums, distance)
        starts = [block.results + (top * block.spacing + panel * width)]
        while len(starts) < height:
            starts.append(starts[-1] + block.spacing)
        places = [(at + k * lanes, total) for at, row in zip(starts, sums, strict=True) for k, total in enumerate(row)]
        with lir.when(block.adds != 0):
            for address, total in places:
                total.value += lir.load(address, lanes)
        for address, total in places:
            lir.store(address, total.value)
