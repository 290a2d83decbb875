"""Running sums and products, in order. Floats accumulate in float64."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import ceil_div, floor_div, max_size, product
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.passes.plan.indexing import may_exceed
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel, StridedArray, Task
from graphc.runtime.cpu.extern.lapack import batch_offset
from graphc.runtime.loops.lir import Type, Val, Var, binary, const, lift, load, loop, minimum, scratch, store


def _line_start(operand: StridedArray, axes: Sequence[int], line: Val) -> Val:
    across = StridedArray(operand.address, [operand.shape[a] for a in axes], [operand.strides[a] for a in axes])
    return operand.address + batch_offset(across, len(axes), line)


def _cumulate(
    target: CpuTarget, inputs: Sequence[TensorType], outputs: Sequence[TensorType], *, mode: str, axis: int
) -> ExternKernel:
    dtype, shape = inputs[0].dtype, inputs[0].shape
    columns = target.tuning.cumulated_columns
    wide = DType.float64 if dtype.is_float else dtype
    neutral = 1 if mode == "mul" else -0.0  # Adding +0 would change a leading -0.
    inner = [a for a in range(axis + 1, len(shape)) if shape[a] != 1][-1:]
    if may_exceed(shape[axis], 64) and not may_exceed(product(shape[axis + 1 :]), 3):
        inner = []  # So few totals do better in registers, one after the other.
    outer = [a for a in range(len(shape)) if a not in (axis, *inner)]
    width = product(shape[a] for a in inner)
    blocks = ceil_div(width, columns)
    units = product(shape[a] for a in outer) * blocks
    per_task = max_size(floor_div(target.tuning.cumulated_per_task * blocks, shape[axis] * width), 1)

    def single(x: StridedArray, out: StridedArray, line: Val) -> None:
        source, result = _line_start(x, outer, line), _line_start(out, outer, line)
        total = Var(const(neutral, Type(wide)))
        for i in loop(x.shape[axis]):
            total.value = binary(mode, total.value, source[i * x.strides[axis]].to(wide))
            result[i * out.strides[axis]] = total.value.to(dtype)

    def side_by_side(x: StridedArray, out: StridedArray, line: Val, first: Val) -> None:
        step, count = x.strides[inner[0]], minimum(x.shape[inner[0]] - first, columns)
        source, result = _line_start(x, outer, line) + first * step, _line_start(out, outer, line) + first
        totals, vector = scratch(wide, columns), target.lanes(wide)
        in_vectors = count & -vector if step.literal == 1 else lift(0)
        for j in loop(count):
            totals[j] = neutral
        for i in loop(x.shape[axis]):
            for start, stop, lanes in ((lift(0), in_vectors, vector), (in_vectors, count, 1)):
                for j in loop(start, stop, lanes):
                    item = load(source + (i * x.strides[axis] + j * step), lanes)
                    total = binary(mode, load(totals + j, lanes), item.to(wide))
                    store(totals + j, total)
                    store(result + (i * out.strides[axis] + j), total.to(dtype))

    def task(job: Task) -> None:
        (x,), (out,) = job.inputs, job.outputs
        first = job.task * job.size(per_task)
        for unit in loop(first, minimum(first + job.size(per_task), job.size(units))):
            if inner:
                side_by_side(x, out, unit // job.size(blocks), unit % job.size(blocks) * columns)
            else:
                single(x, out, unit)

    return ExternKernel(task, ceil_div(units, per_task), 4 * product(shape))


EXTERN_KERNELS[prim.cumulate] = _cumulate
