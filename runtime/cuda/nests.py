"""The kernels of nests without a product: a grid, rows, or a transposition."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Atom, Size, ceil_div, product
from graphc.passes.cuda.grids import Grid, Transposition
from graphc.passes.cuda.rows import Rows
from graphc.passes.cuda.sweeps import Sweep
from graphc.passes.cuda.target import VECTOR_BYTES, WARP
from graphc.passes.plan.scalars import Buffer
from graphc.passes.plan.steps import TASK, Axis, Store
from graphc.runtime.cuda.launching import Inside, Launcher
from graphc.runtime.cuda.points import Point, Registers, both
from graphc.runtime.cuda.sweeping import Part, Team
from graphc.runtime.cuda.warps import barrier
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val


def digits(inside: Inside, number: Val, extents: list[Size]) -> list[Val]:
    """The point that a block's number stands for, outermost first. That number fits 32 bits, and so do the extents."""
    rest, point = number.to(DType.uint32), []
    for extent in reversed(extents[1:]):
        if extent == 1:
            point.append(lir.lift(0))
        else:
            divisor = inside.size(extent).to(DType.uint32)
            point.append((rest % divisor).to(DType.int64))
            rest = rest // divisor
    return [lir.lift(0) if extents[0] == 1 else rest.to(DType.int64), *reversed(point)]


def _divides(part: Size, whole: Size) -> bool:
    return isinstance(part, int) and isinstance(whole, int) and part > 0 and whole % part == 0


def emit_grid(launcher: Launcher, grid: Grid) -> None:
    sweep, kept, summed = grid.sweep, grid.sweep.kept, grid.sweep.summed
    name = "scatter" if sweep.nest.scatters else "pointwise" if summed.axis.extent == 1 else "reduce"
    with launcher.kernel(name, grid.tiles * grid.splits, grid.threads) as inside:
        team = Team(inside, grid.threads, Registers(sweep.nest.writes))
        split, tile = digits(inside, inside.block, [grid.splits, grid.tiles])
        team.bound[TASK], summed_part = split, None
        if summed.length is not None and grid.splits != 1:
            summed_part = Part(split * inside.size(summed.length), summed.length * grid.splits == summed.axis.extent)
        team.sweep(sweep, Part(tile * kept.step, _divides(kept.step, kept.axis.extent)), summed_part)


class Hazards:
    """The barriers that a team needs between sweeps that meet in memory."""

    def __init__(self, team: int, forwarded: frozenset[Buffer] = frozenset()) -> None:
        self.team, self.forwarded = team, forwarded
        self.read, self.written, self.has_met = set[Buffer](), set[Buffer](), False

    def before(self, reads: list[Buffer], writes: list[Buffer]) -> None:
        read, written = ({buffer.root for buffer in buffers} - self.forwarded for buffers in (reads, writes))
        if read & self.written or written & (self.read | self.written):
            self.wait()
        self.read |= read
        self.written |= written

    def wait(self) -> None:
        barrier(self.team)
        self.read, self.written, self.has_met = set(), set(), True


def emit_rows(launcher: Launcher, form: Rows) -> None:
    rows, sweeps = form.row.extent, form.sweeps
    with launcher.kernel("rows", form.blocks, form.team * form.teams) as inside:
        team = Team(inside, form.team, Registers((b for s in sweeps for b in s.nest.writes), form.in_registers))
        own = inside.thread >> (form.team.bit_length() - 1) if form.teams > 1 else lir.lift(0)
        team.bound[TASK], crossing = inside.block, list[tuple[Sweep, list[Store]]]()
        for sweep in sweeps:
            team.prepare(sweep)
            if stores := list(filter(form.crosses, sweep.nest.stores)):
                team.carried |= team.new_sums(sweep, stores)
                crossing.append((sweep, stores))
            if form.each != 1 and sweep.kept.length is None and sweep.summed.length is None:
                team.hoist(sweep, [form.row], team.held(sweep.kept))
        slabs = {buffer: _slabs(buffer, form) for buffer in form.in_shared}
        each, count = inside.size(form.each), inside.size(rows)
        for turn in lir.loop(each):
            row = (inside.block * each + turn) * form.teams + own
            if not _divides(form.teams * form.each, rows):
                team.is_active, row = row < count, lir.minimum(row, count - 1)
            team.bound[form.row], hazards = row, Hazards(form.team, form.forwarded)
            for buffer, (memory, length, spacing) in slabs.items():  # Shifted, so that the offsets need no change.
                inside.overrides[buffer] = memory + (own * spacing - row * length)
            with team.registers.scope():
                for sweep in sweeps:
                    hazards.before(sweep.nest.reads, sweep.nest.writes)
                    team.sweep(sweep)
            if hazards.has_met and form.each != 1:
                hazards.wait()
        team.is_active = None
        del team.bound[form.row]
        for sweep, stores in crossing:
            team.finish(sweep, team.held(sweep.kept), {store: team.carried[store] for store in stores}, form.teams)


def _slabs(buffer: Buffer, form: Rows) -> tuple[Val, int, int]:
    """Shared memory with a row of the buffer for each team, the length of one, and how far apart they are."""
    length, unit = buffer.count // form.row.extent, VECTOR_BYTES // buffer.dtype.itemsize
    assert isinstance(length, int)
    spacing = -(-length // unit) * unit if length % 2 == 0 else length
    return lir.shared(buffer.dtype, spacing * form.teams), length, spacing


def _swizzled(row: Val, column: Val, tile: tuple[int, int], dtype: DType) -> Val:
    """Each column is permuted so that neighbours along either axis lie in different banks, in any shape of tile."""
    (height, width), banks = tile, WARP * 4 // max(dtype.itemsize, 4)
    band = column >> (max(banks // height, 1).bit_length() - 1)
    return column * height + (row ^ (band * max(banks // width, 1) & (height - 1)))


def emit_transposition(launcher: Launcher, form: Transposition) -> None:
    nest, (height, width), pair = form.nest, form.tile, (form.read, form.written)
    others, threads = [a for a in nest.axes if a not in pair], min(launcher.tuning.block_threads, height * width)
    extents = [*(a.extent for a in others), ceil_div(form.read.extent, height), ceil_div(form.written.extent, width)]
    with launcher.kernel("transpose", product(extents), threads) as inside:
        *outer, down, across = digits(inside, inside.block, extents)
        spacings = [max(4 // node.dtype.itemsize, 1) for node in form.turned]  # No two elements share a bank's word.
        tiles = [lir.shared(n.dtype, width * height * s) for n, s in zip(form.turned, spacings, strict=True)]
        registers = Registers(nest.writes)

        def places(row: Val, column: Val) -> list[Val]:
            return [_swizzled(row, column, form.tile, n.dtype) * s for n, s in zip(form.turned, spacings, strict=True)]

        def elements(fast: Axis) -> list[tuple[Point, list[Val], Val | None]]:
            """Each that this thread has: its point, its place in each tile, and whether it exists."""
            found, size = [], height if fast is form.read else width
            for first in range(0, height * width, threads):
                near, far = (inside.thread + first) & (size - 1), (inside.thread + first) >> (size.bit_length() - 1)
                row, column = (near, far) if fast is form.read else (far, near)
                bound: dict[Atom, Val] = dict(zip(others, outer, strict=True))
                conditions = []
                for a, position, step in zip(
                    pair, (down * height + row, across * width + column), form.tile, strict=True
                ):
                    end, is_exact = inside.size(a.extent), _divides(step, a.extent)
                    bound[a] = position if is_exact else lir.minimum(position, end - 1)
                    conditions.append(None if is_exact else position < end)
                found.append((Point(inside, bound), places(row, column), both(*conditions)))
            return found

        loaded = [(own, [point.lanes[0].compute(n) for n in form.turned]) for point, own, _ in elements(form.read)]
        for own, values in loaded:
            for tile, place, value in zip(tiles, own, values, strict=True):
                tile[place] = value
        barrier()
        turned = elements(form.written)
        for point, own, _ in turned:
            given = {n: tile[place] for n, tile, place in zip(form.turned, tiles, own, strict=True)}
            registers.evaluate(nest.nodes, point, given)
        for point, _, exists in turned:
            registers.store({store: [point.lanes[0].values[store.value]] for store in nest.stores}, point, exists)
