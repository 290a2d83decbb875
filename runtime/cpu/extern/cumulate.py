"""Running sums, products and extremes, in order. Floats accumulate in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.graph.sizes import ceil_div, floor_div, max_size, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.passes.plan.indexing import may_exceed
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, StridedArray, Task
from graphc.runtime.cpu.extern.lapack import batch_offset
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.lir import Type, Val, Var, const, lift, load, loop, minimum, scratch, store
from graphc.tracing.reference import neutral


def _line_start(operand: StridedArray, axes: Sequence[int], line: Val) -> Val:
    across = StridedArray(operand.address, [operand.shape[a] for a in axes], [operand.strides[a] for a in axes])
    return operand.address + batch_offset(across, len(axes), line)


def _cumulate(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, mode: str, axis: int
) -> ExternKernel:
    start = -0.0 if mode == "add" else neutral(mode, inputs[0].dtype)  # Adding +0 would change a leading -0.
    return _running(target, inputs, axis, start, LOWERINGS[OpKind.by_name[mode]])


def _recur(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, axis: int
) -> ExternKernel:
    return _running(target, inputs, axis, 0, lambda total, x, factor: x + factor * total)


def _running(
    target: CpuTarget, inputs: Sequence[TensorType], axis: int, initial: float, combine: Callable[..., Val]
) -> ExternKernel:
    dtype, shape = inputs[0].dtype, inputs[0].shape
    columns = target.tuning.cumulated_columns
    wide = DType.float64 if dtype.is_float else dtype
    inner = [a for a in range(axis + 1, len(shape)) if shape[a] != 1][-1:]
    if may_exceed(shape[axis], 64) and not may_exceed(product(shape[axis + 1 :]), 3):
        inner = []  # So few totals do better in registers, one after the other.
    outer = [a for a in range(len(shape)) if a not in (axis, *inner)]
    width = product(shape[a] for a in inner)
    blocks = ceil_div(width, columns)
    units = product(shape[a] for a in outer) * blocks
    per_task = max_size(floor_div(target.tuning.cumulated_per_task * blocks, shape[axis] * width), 1)

    def single(xs: list[StridedArray], out: StridedArray, line: Val) -> None:
        sources, result = [(_line_start(x, outer, line), x.strides[axis]) for x in xs], _line_start(out, outer, line)
        total = Var(const(initial, Type(wide)))
        for i in loop(out.shape[axis]):
            total.value = combine(total.value, *(source[i * stride].to(wide) for source, stride in sources))
            result[i * out.strides[axis]] = total.value.to(dtype)

    def side_by_side(xs: list[StridedArray], out: StridedArray, line: Val, first: Val) -> None:
        count, result = minimum(out.shape[inner[0]] - first, columns), _line_start(out, outer, line) + first
        sources = [(_line_start(x, outer, line), x.strides[axis], x.strides[inner[0]]) for x in xs]
        totals, vector = scratch(wide, columns), target.lanes(wide)
        in_vectors = count & -vector if all(step.literal == 1 for _, _, step in sources) else lift(0)
        for j in loop(count):
            totals[j] = initial
        for i in loop(out.shape[axis]):
            for start, stop, lanes in ((lift(0), in_vectors, vector), (in_vectors, count, 1)):
                for j in loop(start, stop, lanes):
                    items = [load(start + (i * stride + (first + j) * step), lanes) for start, stride, step in sources]
                    total = combine(load(totals + j, lanes), *(item.to(wide) for item in items))
                    store(totals + j, total)
                    store(result + (i * out.strides[axis] + j), total.to(dtype))

    def task(job: Task) -> None:
        first = job.task * job.size(per_task)
        for unit in loop(first, minimum(first + job.size(per_task), job.size(units))):
            if inner:
                side_by_side(job.inputs, job.outputs[0], unit // job.size(blocks), unit % job.size(blocks) * columns)
            else:
                single(job.inputs, job.outputs[0], unit)

    return ExternKernel(task, ceil_div(units, per_task), 4 * product(shape))


EXTERN_KERNELS[prim.cumulate], EXTERN_KERNELS[prim.recur] = _cumulate, _recur
