"""The form of each contraction: a reduction, a call of cuBLAS, or graphc's tiled kernel, which may split K."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op
from graphc.graph.sizes import Size, ceil_div, is_nonnegative, product, stride_of, substitute
from graphc.graph.types import TensorType
from graphc.passes.cuda.target import GpuTarget, GpuTuning, as_gpu
from graphc.passes.lowering.builder import Builder
from graphc.passes.lowering.directives import narrow_contract
from graphc.passes.lowering.fields import Field
from graphc.passes.lowering.widened import narrow_dtype, narrowed
from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.plan import scalars
from graphc.passes.plan.indexing import estimate, flat_index, is_linear, may_exceed, memory_order, row_major, unflatten
from graphc.passes.plan.scalars import Leaf, Scalar
from graphc.passes.plan.steps import (
    Access,
    Axis,
    Combine,
    Contraction,
    Control,
    Duty,
    ExternCall,
    Factor,
    Matmul,
    Nest,
    Plan,
    Step,
    Store,
    Strided,
    axis,
    new_lineage,
    renamed,
    walk,
)
from graphc.passes.rewrite import rewrite
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor

DEPTH_STEP = 16
_TILES = ((128, 128), (128, 64), (64, 128), (64, 64), (128, 32), (32, 128), (32, 32), (64, 16), (16, 64), (16, 16))
_SMALLEST_TILE = 16 * 16


@dataclass(repr=False, frozen=True)
class TiledProduct(Matmul):
    """A block has a tile of the result, and takes both operands through shared memory."""

    dtypes: tuple[DType, DType]  # Of the operands, which are widened as they are read.
    along_depth: tuple[bool, bool]  # Whether neighbours along K are the nearest in each one's memory.
    limit: Size  # The steps of K that there are, which may be fewer for the last piece of a split.
    tile: tuple[int, int]
    sums_in_blocks: bool


def shape_products(program: Graph) -> Graph:
    """Narrow operands stay so, and a product that would leave a tile nearly empty becomes a reduction."""

    def rule(op: Op, inputs: Tensors) -> Tensor | None:
        if op.kind is not prim.contract or inputs[0].dtype.is_complex:
            return None
        dtype, batch, depth = inputs[0].dtype, op.attrs["batch"], op.attrs["depth"]
        x, y = (core.cast(operand, DType.float32) if dtype.is_half else operand for operand in inputs)
        outer, rows, summed = x.sizes[:batch], x.sizes[batch : x.ndim - depth], x.sizes[x.ndim - depth :]
        columns = y.sizes[batch + depth :]
        m, k, n = (estimate(product(sizes)) for sizes in (rows, summed, columns))
        if min(m, n) < 4 or k <= 2 or 2 * m * n < _SMALLEST_TILE:
            left = core.reshape(x, outer + rows + summed + (1,) * len(columns))
            right = core.reshape(y, outer + (1,) * len(rows) + summed + columns)
            return core.cast(core.reduce(left * right, "add", range(x.ndim - depth, x.ndim)), dtype)
        narrow = [narrowed(z.graph_value) if not z.is_eager and narrow_dtype(z.graph_value) else z for z in (x, y)]
        if narrow[0] is x and narrow[1] is y:
            return None
        return core.cast(narrow_contract(*narrow, batch=batch, depth=depth, dtype=x.dtype), dtype)

    has_products = any(op.kind is prim.contract for op in program.block.walk())
    return remove_dead_code(rewrite(program, rule)) if has_products else program


def choose_products(plan: Plan) -> None:
    bodies = (body for step in walk(plan.steps) if isinstance(step, Control) for body in step.bodies)
    for steps in [plan.steps, *bodies]:
        builder = Builder(plan.target)
        for step in steps:
            builder.steps += _product(builder, step) if isinstance(step, Contraction) else [step]
        steps[:] = builder.steps


def _field(factor: Factor, axes: Sequence[Axis]) -> Field:
    def at(point: Sequence[Size]) -> Scalar:
        return scalars.rebuild([factor.value], dict(zip(axes, point, strict=True)))[0]

    type = TensorType(factor.value.dtype, tuple(a.extent for a in axes))
    return Field(type, at, 0, 0, 0, renamed(factor.origins, prim.contract.name, Duty.PACK))


def _in_memory(builder: Builder, factor: Factor, axes: Sequence[Axis]) -> Access:
    value = factor.value
    if value.op is not Leaf.LOAD or value.args:
        value = builder.realized(_field(factor, axes)).at([a.size for a in axes])
    return Access(value.detail, value.offset)


def _placed(access: Access, *groups: tuple[Sequence[Axis], Size]) -> Access:
    """With each group of axes counted by one position."""
    points = (zip(axes, unflatten(position, [a.extent for a in axes]), strict=True) for axes, position in groups)
    return Access(access.buffer, substitute(access.offset, dict(pair for point in points for pair in point)))


def _product(builder: Builder, step: Contraction) -> list[Step]:
    target = as_gpu(builder.target)
    left = _in_memory(builder, step.left, step.batch + step.rows + step.summed)
    right = _in_memory(builder, step.right, step.batch + step.summed + step.columns)
    summed = memory_order(step.summed, [left.offset, right.offset])
    if _is_worth_packing(right, step, summed, target.tuning):
        order = [*step.batch, *summed, *step.columns]
        right = Access(builder.dense(_field(step.right, order)), flat_index(order))
    entries, m, k, n = (product(a.extent for a in group) for group in (step.batch, step.rows, summed, step.columns))
    origins = frozenset(o for o in step.left.origins | step.right.origins if o[0] in (prim.contract.name, Duty.VIEW))
    row, column, dtype = axis(1, m), axis(2, n), step.result.dtype

    def operands(entry: Size, depth: Size) -> tuple[Access, Access]:
        shared = (step.batch, entry), (summed, depth)
        return _placed(left, *shared, (step.rows, row.size)), _placed(right, *shared, (step.columns, column.size))

    entry, depth = axis(0, entries), axis(0, k, "depth")
    if _suits_cublas(step, entries * m * k * n, target):
        x, y = operands(entry.size, depth.size)
        matrices = [
            _matrices(x, step.left.dtype, entry, row, depth),
            _matrices(y, step.right.dtype, entry, depth, column),
        ]
        if matrices[0] and matrices[1]:
            result = Strided(step.result, TensorType(dtype, (entries, m, n)), 0, row_major((entries, m, n)))
            location = min((where for name, where in origins if name == prim.contract.name), key=lambda at: at.origin)
            return [ExternCall(prim.contract, {}, [*filter(None, matrices)], [result], location, origins, step.lineage)]

    tile, splits = _tiling((entries, m, k, n), dtype, target.tuning)
    length = k if splits == 1 else ceil_div(k, splits * DEPTH_STEP) * DEPTH_STEP
    sums_in_blocks = dtype is DType.float32 and may_exceed(length, target.tuning.longest_chain)
    if sums_in_blocks and tile == _TILES[0]:  # There are no registers for two sums of each of its results.
        tile = _TILES[1]
    axes, depth = (axis(0, splits * entries), row, column), axis(0, length, "depth")
    piece, within = unflatten(axes[0].size, (splits, entries))
    along_depth = _runs_along(left, summed, step.rows), _runs_along(right, summed, step.columns)
    matmul = TiledProduct(
        dtype,
        *operands(within, piece * length + depth.size),
        (depth,),
        (step.left.dtype, step.right.dtype),
        along_depth,
        k - piece * length,
        tile,
        sums_in_blocks,
    )
    parts = step.result if splits == 1 else builder.temporary(dtype, splits * step.result.count)
    store = Store(parts, flat_index(axes), scalars.node(Leaf.MATMUL, dtype, offset=flat_index(axes)))
    if splits == 1:
        return [Nest(axes, (store,), origins, matmul, lineage=step.lineage)]
    part, element = axis(0, splits), axis(1, step.result.count)
    total = Store(step.result, element.size, scalars.load(parts, flat_index((part, element))), Combine.ADD)
    adding = Nest((part, element), (total,), renamed(origins, prim.contract.name, Duty.PARTS), lineage=step.lineage)
    return [Nest(axes, (store,), origins, matmul, lineage=new_lineage()), adding]


def _is_worth_packing(right: Access, step: Contraction, summed: Sequence[Axis], tuning: GpuTuning) -> bool:
    """As a convolution's weights are: many blocks read them, and neighbours along neither side lie side by side."""
    lasts = [a for group in (summed, step.columns) for a in [a for a in group if a.extent != 1][-1:]]
    count, rows = (
        estimate(product(a.extent for a in axes)) for axes in ((*step.batch, *summed, *step.columns), step.rows)
    )
    is_scattered = all(stride_of(right.offset, a) not in (0, 1, -1) for a in lasts)
    return is_scattered and rows >= tuning.fewest_packing_rows and count <= estimate(right.buffer.count)


def _runs_along(access: Access, summed: Sequence[Axis], kept: Sequence[Axis]) -> bool:
    lasts = [[a for a in group if a.extent != 1][-1:] for group in (kept, summed)]
    return memory_order([*lasts[0], *lasts[1]], [access.offset])[-1:] == lasts[1]


def _suits_cublas(step: Contraction, work: Size, target: GpuTarget) -> bool:
    is_alike = step.left.dtype is step.right.dtype and step.left.dtype.is_float
    return target.has_cublas and is_alike and estimate(work) >= target.tuning.least_for_cublas


def _matrices(access: Access, dtype: DType, *axes: Axis) -> Strided | None:
    """As cuBLAS takes them: evenly spaced, with their rows or their columns packed and apart."""
    if not all(is_linear(access.offset, a) for a in axes):
        return None
    between, *strides = (stride_of(access.offset, a) for a in axes)
    for packed, other in ((1, 0), (0, 1)):
        if (
            strides[packed] == 1
            and is_nonnegative(strides[other] - axes[1 + packed].extent)
            and is_nonnegative(between)
        ):
            start = substitute(access.offset, dict.fromkeys(axes, 0))
            return Strided(access.buffer, TensorType(dtype, tuple(a.extent for a in axes)), start, (between, *strides))
    return None


def _tiling(sizes: Sequence[Size], dtype: DType, tuning: GpuTuning) -> tuple[tuple[int, int], int]:
    """The tile and the number of pieces of K for which a model of the time is least."""
    entries, m, k, n = map(estimate, sizes)

    def choice(tile: tuple[int, int]) -> tuple[float, tuple[int, int], int]:
        blocks = max(entries * -(-m // tile[0]) * -(-n // tile[1]), 1)
        splits = max(min(tuning.product_blocks // blocks, k // tuning.shortest_split), 1)
        step = tile[0] * tile[1] + 32 * sum(tile)  # An element that is loaded takes as long as so many FMAs.
        waves = max(blocks * splits / tuning.product_blocks, 0.5)
        return waves * step * (k / splits + 2 * DEPTH_STEP) + (splits > 1) * 2e5, tile, splits

    return min(choice(tile) for tile in _TILES if dtype.itemsize < 8 or sum(tile) <= 128)[1:]
