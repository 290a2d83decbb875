"""What a call of the matrix kernel works on, and how it has all that in the cache by the time that it is needed.

The multiply-adds run at the machine's peak from L2, so a product's speed is decided here. A core can wait for only a
dozen or two lines at once: a burst of prefetches stalls it as the loads would have. So they are spread over the steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphc.passes.cpu.dots import Dot
from graphc.passes.cpu.tuning import CACHE_LINE, LOW_TILE
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val, Var

_STRETCH = 16  # Steps between two handfuls of prefetches: a line of a row of floats.
_STREAMED_AHEAD = 64  # Bytes for each column, by which prefetches lead a low tile: 16 steps of floats.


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
    following: Val  # The right operand of the next call, which is prefetched during the last panel.
    is_left_cold: Val  # Not 0 if that operand is likely to come from beyond L2.
    streams: Val  # How many addresses for each row `upcoming` has.
    upcoming: Val  # Where the epilogue will touch each row's first column. They are prefetched, a tile at a time.
    stream_itemsize: Val  # The largest of those.


def unpacked(dot: Dot, record: Val) -> TileArguments:
    types = {"left": lir.pointer(dot.left), "results": lir.pointer(dot.total)}
    types |= dict.fromkeys(("right", "following"), lir.pointer(dot.word))
    types |= dict.fromkeys(("row_offsets", "segment_offsets", "upcoming"), lir.WORDS)
    return TileArguments(*(record[k].view(types.get(name, lir.I64)) for k, name in enumerate(TileArguments._fields)))


def needs_stretches(block: TileArguments, panel: Val) -> Val:
    return (block.streams != 0) | _wants_left(block, panel)


class Lookahead:
    """For the `count` tiles of one panel, which share out the next panel: a little of it at each step.

    If that is not packed, each of the first tiles takes one line of every row.
    """

    def __init__(self, block: TileArguments, height: int, width: int, panel: Val, count: Val) -> None:
        self.block, self.height, self.width, self.panel = block, height, width, panel
        is_last, self.is_packed = panel + 1 == block.panels, block.depth_stride == width
        self.next_panel = lir.select(is_last, block.following, block.right + (panel + 1) * block.panel_stride)
        share = lir.minimum((width - 1) // count + 1, _per_line(block.right))
        self.fetched, self.pace = Var(self.next_panel), lir.select(self.is_packed, share, block.depth_stride)

    def runs(self, tile: Val, top: Val) -> Iterator[tuple[Var, Val]]:
        """The parts of K for the tile at row `top`: where each starts in a row of `left`, and its length."""
        block, column = self.block, tile * _per_line(self.next_panel)
        line = lir.select(column < self.width, self.next_panel + column, block.right + self.panel * block.panel_stride)
        self.fetched.value = lir.select(self.is_packed, self.fetched.value, line)
        for segment in lir.loop(block.segments):
            yield Var(block.segment_offsets[segment]), block.run

    def step(self, right: Val) -> None:
        if self.height <= LOW_TILE:  # It is mostly the only tile, and waits for nothing but memory.
            self._fetch_row(right + _STREAMED_AHEAD * self.width // right.type.dtype.itemsize)
        else:
            lir.prefetch(self.fetched.value)
            self.fetched.value += self.pace

    def _fetch_row(self, address: Val) -> None:
        for column in range(0, self.width, _per_line(address)):
            lir.prefetch(address + column)


class InStretches(Lookahead):
    """Also fetches the epilogue's buffers, and the next tile's rows of `left`.

    Those take more addresses than the inner loop has registers, so they come between short stretches of it. That costs
    some percent where nothing was missing.
    """

    def runs(self, tile: Val, top: Val) -> Iterator[tuple[Var, Val]]:
        block, below = self.block, top + self.height
        stream, last_stream = Var(top * block.streams), below * block.streams
        wants_left = _wants_left(block, self.panel) & (below < block.rows)
        for along, run in super().runs(tile, top):
            for start in lir.loop(0, run, _STRETCH):
                with lir.when(stream.value < last_stream):
                    self._fetch_stream(stream.value)
                    stream.value += 1
                with lir.when(wants_left):
                    for row in range(self.height):
                        lir.prefetch(block.left + (block.row_offsets[below + row] + along.value))
                yield along, lir.minimum(run - start, _STRETCH)
        for number in lir.loop(stream.value, last_stream):
            self._fetch_stream(number)

    def _fetch_stream(self, number: Val) -> None:
        self._fetch_row(self.block.upcoming[number].view(self.block.results.type) + self.panel * self.width)


def _wants_left(block: TileArguments, panel: Val) -> Val:
    return (block.is_left_cold != 0) & (panel == 0)


def _per_line(address: Val) -> int:
    return CACHE_LINE // address.type.dtype.itemsize
