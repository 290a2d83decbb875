"""Matrix products: the tiled kernel, whose loads are any index expressions and which has an epilogue, and cuBLAS."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Atom, Size, atoms_of, ceil_div, from_terms, product, terms_of
from graphc.passes.cuda.grids import written_axis
from graphc.passes.cuda.products import DEPTH_STEP, TiledProduct
from graphc.passes.cuda.target import VECTOR_BYTES, as_gpu
from graphc.passes.plan.indexing import exact_quotient
from graphc.passes.plan.scalars import Leaf
from graphc.passes.plan.steps import Access, Axis, ExternCall, Nest, Strided
from graphc.runtime.cuda.commands import Command
from graphc.runtime.cuda.launching import Inside, Launcher
from graphc.runtime.cuda.nests import digits
from graphc.runtime.cuda.points import Point, Registers
from graphc.runtime.cuda.warps import barrier
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

_SIDE = 16  # A block's threads are a square.
_THREADS = _SIDE * _SIDE
_STEPS_OF_A_BLOCK = 32
_DATA_TYPES = {DType.float32: 0, DType.float64: 1, DType.float16: 2, DType.bfloat16: 14}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77


def call_cublas(launcher: Launcher, step: ExternCall) -> None:
    """It counts by columns, so it computes the transposed result from the operands in the other order."""
    (result,), (x, y) = step.outputs, cast("list[Strided]", step.inputs)
    entries, m, n = map(launcher.size, result.type.shape)

    def described(matrices: Strided) -> tuple[int, list[lir.ValLike]]:
        between, down, across = matrices.strides
        dtype, is_turned = matrices.type.dtype, across != 1
        address = launcher.address(matrices.buffer).view(dtype) + launcher.size(matrices.offset)
        leading = lir.maximum(launcher.size(across if is_turned else down), 1)
        return int(is_turned), [address, _DATA_TYPES[dtype], leading, launcher.size(between)]

    (turns_x, left), (turns_y, right), (_, product) = map(described, (x, y, result))
    in_tf32 = x.type.dtype is DType.float32 and as_gpu(launcher.module.target).allows_tf32
    compute = _IN_FLOAT64 if x.type.dtype is DType.float64 else _IN_TF32 if in_tf32 else _IN_FLOAT32
    with lir.when(launcher.size(result.type.numel) > 0):
        sizes = (n, m, launcher.size(x.type.shape[2]))
        launcher.enqueue(Command.PRODUCT, turns_y, turns_x, *sizes, *right, *left, *product, entries, compute)


def _widened(x: Val, narrow: DType, wide: DType) -> Val:
    if narrow is DType.bfloat16:
        return (x.to(DType.int32) << 16).view(DType.float32)
    return (x.view(narrow) if narrow is DType.float16 else x).to(wide)


class _Operand:
    """One operand's tiles, which lie in shared memory with K outermost."""

    def __init__(
        self, inside: Inside, matmul: TiledProduct, side: int, entry: dict[Atom, Val], kept: Axis, first: Val
    ) -> None:
        self.inside, self.matmul, self.entry, self.kept = inside, matmul, entry, kept
        self.access: Access = (matmul.left, matmul.right)[side]
        self.narrow, self.length, (self.depth,) = matmul.dtypes[side], matmul.tile[side], matmul.summed
        self.run = min(self.length // _SIDE, VECTOR_BYTES // matmul.dtype.itemsize, 4)  # Neighbours that a thread has.
        self.pitch = self.length + 4
        along, self.places = DEPTH_STEP if matmul.along_depth[side] else self.length, []
        for number in range(0, self.length * DEPTH_STEP, _THREADS):
            near, far = inside.thread & (along - 1), (inside.thread >> (along.bit_length() - 1)) + number // along
            self.places.append((near, far) if matmul.along_depth[side] else (far, near))
        terms = terms_of(self.access.offset).items()
        self.moving = from_terms({atoms: c for atoms, c in terms if any(self.depth in atom.symbols for atom in atoms)})
        last, is_exact = inside.size(kept.extent) - 1, exact_quotient(kept.extent, self.length) is not None
        self.lines = []
        for _, place in self.places:
            at = inside.evaluator(entry | {kept: first + place if is_exact else lir.minimum(first + place, last)})
            self.lines.append((at, at.size(self.access.offset - self.moving)))

    def fetch(self, start: Val, limit: Val, is_exact: bool) -> list[Val]:
        values = []
        for (step, _), (line, fixed) in zip(self.places, self.lines, strict=True):
            k = start + step
            at = line.inner({self.depth: k if is_exact else lir.minimum(k, limit - 1)})
            address = self.inside.address(self.access.buffer).view(self.access.buffer.dtype) + at.size(self.moving)
            value = _widened(address[fixed], self.narrow, self.matmul.dtype)
            values.append(value if is_exact else lir.select(k < limit, value, 0))
        return values

    def deposit(self, tile: Val, values: list[Val]) -> None:
        for (step, place), value in zip(self.places, values, strict=True):
            tile[step * self.pitch + place] = value

    def starts(self, member: Val) -> list[Val]:
        """Of the runs that a thread multiplies."""
        return [member * self.run + first for first in range(0, self.length, _SIDE * self.run)]

    def read(self, tile: Val, step: int, member: Val) -> list[Val]:
        runs = [lir.load(tile + start + step * self.pitch, self.run, aligned=True) for start in self.starts(member)]
        return runs if self.run == 1 else [run[lane] for run in runs for lane in range(self.run)]


def emit_product(launcher: Launcher, nest: Nest, matmul: TiledProduct) -> None:
    (batch, rows, columns), (height, width), dtype = nest.axes, matmul.tile, matmul.dtype
    extents: list[Size] = [batch.extent, ceil_div(rows.extent, height), ceil_div(columns.extent, width)]
    with launcher.kernel("product", product(extents), _THREADS) as inside:
        entry, down, across = digits(inside, inside.block, extents)
        bound: dict[Atom, Val] = {batch: entry}
        corner = down * height, across * width
        operands = [_Operand(inside, matmul, side, bound, (rows, columns)[side], corner[side]) for side in (0, 1)]
        stage = DEPTH_STEP * sum(operand.pitch for operand in operands)
        band = _SIDE * operands[0].run  # The rows that go through the epilogue together.
        memory = lir.shared(dtype, max(2 * stage, band * (width + 1)))
        # A warp is 4 x 8 of the square, so that it reads few distinct words of either tile.
        thread = inside.thread
        members = (thread >> 6 << 2) + (thread >> 3 & 3), (thread >> 5 & 1) * 8 + (thread & 7)
        sums = _multiply(inside, matmul, bound, operands, memory, stage, members)
        for part, first in enumerate(range(0, height, band)):
            for row in range(operands[0].run):
                line = memory + (members[0] * operands[0].run + row) * (width + 1)
                places = (start + lane for start in operands[1].starts(members[1]) for lane in range(operands[1].run))
                for place, total in zip(places, sums[part * operands[0].run + row], strict=True):
                    line[place] = total
            barrier()
            _epilogue(inside, nest, bound, memory, (corner[0] + first, corner[1]), (band, width))
            barrier()


def _multiply(
    inside: Inside,
    matmul: TiledProduct,
    entry: dict[Atom, Val],
    operands: list[_Operand],
    memory: Val,
    stage: int,
    members: tuple[Val, Val],
) -> list[list[Val]]:
    """While the threads multiply one pair of tiles, the next is on its way into their registers."""
    (depth,), zero = matmul.summed, lir.const(0, lir.Type(matmul.dtype))
    limit = lir.minimum(inside.evaluator(entry).size(matmul.limit), inside.size(depth.extent))
    is_exact = all(exact_quotient(size, DEPTH_STEP) is not None for size in (matmul.limit, depth.extent))

    def new_sums() -> list[list[lir.Var]]:
        return [[lir.Var(zero) for _ in range(matmul.tile[1] // _SIDE)] for _ in range(matmul.tile[0] // _SIDE)]

    def tiles(start: Val) -> tuple[Val, Val]:
        first = memory + (start >> (DEPTH_STEP.bit_length() - 1) & 1) * stage
        return first, first + DEPTH_STEP * operands[0].pitch

    def deposit(start: Val, fetched: list[list[Val]]) -> None:
        for operand, tile, values in zip(operands, tiles(start), fetched, strict=True):
            operand.deposit(tile, values)
        barrier()

    sums = new_sums()
    totals = new_sums() if matmul.sums_in_blocks else sums

    def starts() -> Iterator[Val]:
        if totals is sums:
            yield from lir.loop(0, limit, DEPTH_STEP)
            return
        for block in lir.loop(0, limit, length := DEPTH_STEP * _STEPS_OF_A_BLOCK):
            yield from lir.loop(block, lir.minimum(block + length, limit), DEPTH_STEP)
            for total, part in (pair for lines in zip(totals, sums, strict=True) for pair in zip(*lines, strict=True)):
                total.value, part.value = total.value + part.value, zero

    with lir.when(limit > 0):
        deposit(lir.lift(0), [operand.fetch(lir.lift(0), limit, is_exact) for operand in operands])
        for start in starts():
            following = lir.select(start + DEPTH_STEP < limit, start + DEPTH_STEP, start)
            fetched, now = [operand.fetch(following, limit, is_exact) for operand in operands], tiles(start)
            for step in range(DEPTH_STEP):
                xs, ys = (x.read(tile, step, member) for x, tile, member in zip(operands, now, members, strict=True))
                for x, line in zip(xs, sums, strict=True):
                    for y, total in zip(ys, line, strict=True):
                        total.value = lir.fma(x, y, total.value)
            deposit(start + DEPTH_STEP, fetched)
    return [[total.value for total in line] for line in totals]


def _epilogue(
    inside: Inside, nest: Nest, entry: dict[Atom, Val], memory: Val, corner: tuple[Val, Val], shape: tuple[int, int]
) -> None:
    """Neighbouring threads take what is stored side by side, which for a convolution may be the rows."""
    _, rows, columns = nest.axes
    is_turned = written_axis(nest) is not columns and any(
        rows in atom.symbols for atom in atoms_of(nest.stores[0].offset)
    )
    along, registers = shape[0 if is_turned else 1], Registers(nest.writes)
    for first in lir.loop(0, shape[0] * shape[1], _THREADS):
        near, far = (first + inside.thread) & (along - 1), (first + inside.thread) >> (along.bit_length() - 1)
        row, column = (near, far) if is_turned else (far, near)
        positions = corner[0] + row, corner[1] + column
        with lir.when((positions[0] < inside.size(rows.extent)) & (positions[1] < inside.size(columns.extent))):
            point, total = (
                Point(inside, entry | {rows: positions[0], columns: positions[1]}),
                memory[row * (shape[1] + 1) + column],
            )
            registers.evaluate(nest.nodes, point, {node: total for node in nest.nodes if node.op is Leaf.MATMUL})
            registers.store({store: [point.lanes[0].values[store.value]] for store in nest.stores}, point, None)
