"""Operators that make a tensor from attributes and sizes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.sizes import ceil_div, max_size
from graphc.onnx import operands
from graphc.onnx.operands import element, scalar
from graphc.onnx.operators.registry import converts
from graphc.onnx.tensors import dtype_of
from graphc.ops import math as ops
from graphc.ops.api import as_axis
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.folding import known_elements, size_vector
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


@converts("Constant")
def constant(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Tensor:
    (given,) = (given for given in (value, value_float, value_floats, value_int, value_ints) if given is not None)
    if isinstance(given, Tensor):
        return given
    return core.constant(np.array(given, np.float32 if value_int is None and value_ints is None else np.int64))


@converts("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    fill, dtype = (0, DType.float32) if value is None else (value.array.item(), value.dtype)
    return core.full(operands.sizes(shape), fill, dtype)


@converts("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return size_vector(x.sizes[start:end])


@converts("Size")
def size_of(x: Tensor) -> Tensor:
    return core.scalar(x.count, DType.int64)


@converts("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    known = [next(iter(known_elements(bound) or ()), None) for bound in (start, limit, delta)]
    wide = dtype_of(stash_type) if dtype.is_half else dtype if dtype.is_float else DType.int64
    first, last, step = (core.cast(scalar(bound), wide) for bound in (start, limit, delta))
    if known[0] is not None and known[1] is not None and isinstance(known[2], int) and known[2] > 0:
        length = max_size(ceil_div(known[1] - known[0], known[2]), 0)
    else:
        step = core.check(step, step == 0, "value", "the delta of a range cannot be zero")
        if dtype.is_float:  # ONNX Runtime counts in float64, where 1 / float32(0.01) is just over 100.
            steps = ops.ceil((core.cast(last, DType.float64) - first) / step)
        else:
            steps = -((first - last) // step)
        length = operands.positive_part(core.cast(steps, DType.int64))
    return core.cast(first + core.cast(core.iota(length), wide) * step, dtype)


def _diagonal_numbers(x: Tensor) -> Tensor:
    return core.positions(x.sizes[-2:], 1) - core.positions(x.sizes[-2:], 0)


@converts("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    return core.cast(_diagonal_numbers(x) == k, x.dtype if dtype is None else dtype_of(dtype))


@converts("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    numbers, diagonal = _diagonal_numbers(x), 0 if k is None else scalar(k)
    return select(numbers >= diagonal if upper else numbers <= diagonal, x, False)


@converts("OneHot", constants=(1, 2))
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    classes = int(depth.array.item()) if operands.is_constant(depth) else as_size(core.cast(depth, DType.int64))
    axis = as_axis(axis, indices.ndim + 1)
    index = core.insert_axes(core.cast(indices, DType.int64), [axis])
    hot = select(index < 0, index + classes, index) == core.positions([classes] * index.ndim, axis)
    return select(hot, element(values, 1), element(values, 0))
