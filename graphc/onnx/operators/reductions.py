"""Reductions, running totals and matrix products."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc import linalg
from graphc.graph.dtypes import DType
from graphc.graph.sizes import max_size, product
from graphc.nn.functional.support import require_rank
from graphc.onnx.operands import Integers, integers, with_axes
from graphc.onnx.operators.registry import convert_each, converts
from graphc.ops import manipulation
from graphc.ops import math as ops
from graphc.ops.api import as_axis
from graphc.ops.linalg import einsum, matmul
from graphc.tracing import core
from graphc.tracing.precision import widen, widened
from graphc.tracing.tensor import Tensor

Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def _reducing(reduction: Reduction) -> Callable[..., Tensor]:
    @widened
    def convert(x: Tensor, axes: Integers | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        def over(chosen: Sequence[int]) -> Tensor:
            return core.insert_axes(reduction(x, chosen), chosen if keepdims else ())

        return with_axes(integers(axes) or integers(range(0 if noop_with_empty_axes else x.ndim)), x.ndim, over)

    return lambda x, axes=None, **attributes: convert(x, axes=axes, **attributes)


def _sum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return core.reduce(x, "add", axes)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """The specification leaves the mean of nothing undefined, and ONNX Runtime gives 0."""
    return _sum(x, axes) / max_size(product(x.sizes[axis] for axis in axes), 1)


def _floats(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else core.cast(x, DType.float64)


convert_each(
    ReduceSum=_reducing(_sum),
    ReduceProd=_reducing(lambda x, axes: core.reduce(x, "mul", axes)),
    ReduceMax=_reducing(lambda x, axes: core.reduce(x, "max", axes)),
    ReduceMin=_reducing(lambda x, axes: core.reduce(x, "min", axes)),
    ReduceMean=_reducing(lambda x, axes: _mean(_floats(x), axes)),
    ReduceL1=_reducing(lambda x, axes: _sum(abs(x), axes)),
    ReduceSumSquare=_reducing(lambda x, axes: _sum(x * x, axes)),
    ReduceL2=_reducing(lambda x, axes: ops.sqrt(_sum(ops.square(_floats(x)), axes))),
    ReduceLogSum=_reducing(lambda x, axes: ops.log(_sum(_floats(x), axes))),
    ReduceLogSumExp=_reducing(lambda x, axes: ops.logsumexp(_floats(x), axes) if axes else x),
)


def _locating(find: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        axis = as_axis(axis, x.ndim)
        index = x.sizes[axis] - 1 - find(core.flip(x, [axis]), axis) if select_last_index else find(x, axis)
        return core.insert_axes(index, [axis] * bool(keepdims))

    return convert


def _cumulating(mode: str, neutral: int) -> Callable[..., Tensor]:
    def convert(x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
        def along(axes: Sequence[int]) -> Tensor:
            flipped, size = axes if reverse else (), x.sizes[axes[0]]
            totals = core.cumulate(core.flip(widen(x), flipped), mode, axes[0])
            if exclusive:
                totals = core.slice_axis(core.pad_axis(totals, axes[0], 1, size + 1, fill=neutral), axes[0], 0, size)
            return core.cast(core.flip(totals, flipped), x.dtype)

        return with_axes(integers(axis), x.ndim, along)

    return convert


convert_each(ArgMax=_locating(manipulation.argmax), ArgMin=_locating(manipulation.argmin))
convert_each(CumSum=_cumulating("add", 0), CumProd=_cumulating("mul", 1))
convert_each(MatMul=matmul, Det=widened(linalg.det), Einsum=lambda *operands, equation: einsum(equation, *operands))


@converts("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return (
            x if factor == 1 else x * int(factor) if factor.is_integer() and x.dtype.is_integer else _floats(x) * factor
        )

    require_rank(b, 2, "B")
    y = scaled(matmul(widen(a), widen(b), bool(transA), bool(transB)), alpha)
    if c is not None and beta:
        shift = scaled(widen(c), beta)
        y = y + shift if y.dtype is shift.dtype else _floats(y) + _floats(shift)
    return core.cast(y, a.dtype)
