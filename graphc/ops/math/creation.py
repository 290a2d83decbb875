"""Tensors made from a shape or a rule: constants, ranges, diagonals, triangles and grids."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size, max_size, min_size
from graphc.ops.api import as_int, public
from graphc.ops.manipulation.arguments import at_least_1d
from graphc.ops.manipulation.stacking import at_least_2d, at_least_3d
from graphc.ops.math.common import as_scalar, dtype_or, factory, known, within_range
from graphc.ops.math.conversion import to_tensor
from graphc.tracing import core, views
from graphc.tracing.arithmetic import maximum, select, sign
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.symbolic import as_shape, as_size, symbolic_elements
from graphc.tracing.tensor import IntLike, IntsLike, Operand, Tensor

# fmt: off
__all__ = [
    "arange", "atleast_1d", "atleast_2d", "atleast_3d", "diag", "empty", "empty_like", "eye", "full", "full_like",
    "linspace", "logspace", "meshgrid", "ones", "ones_like", "range", "tril", "triu", "zeros", "zeros_like",
]
# fmt: on

_TOO_MANY = 2.0**60  # Elements of eight bytes that no address space holds.
_END_MARGIN = 1e-9  # The fraction of a step by which rounding may miss the end of a `range`.
_UNCOUNTABLE = "cannot count from {} to {} in steps of {}"


def _filled(shape: Any, fill_value: Any, dtype: DType) -> Tensor:
    if isinstance(fill_value, str):
        fill_value = float(fill_value) if dtype.is_inexact else int(fill_value)
    fill = as_scalar(fill_value, dtype, "fill_value")
    return apply(prim.broadcast, fill if fill.stop_gradient else core.detach(fill), shape=tuple(as_shape(shape)))


@factory(size="shape")
def full(shape: IntsLike, fill_value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor whose elements are all `fill_value`. Unless that is a bool or complex, the dtype is the default one."""
    implied = DType.complex128 if isinstance(fill_value, complex | np.complexfloating) else None
    return _filled(shape, fill_value, dtype_or(dtype, DType.bool if isinstance(fill_value, bool) else implied))


@factory(loose_sizes=True, size="shape")
def zeros(shape: IntsLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of zeros."""
    return _filled(shape, 0, dtype_or(dtype))


@factory(loose_sizes=True, size="shape")
def ones(shape: IntsLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of ones."""
    return _filled(shape, 1, dtype_or(dtype))


@factory(loose_sizes=True, size="shape")
def empty(shape: IntsLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor to be filled later. It holds zeros, never stale memory."""
    return _filled(shape, 0, dtype_or(dtype))


@factory()
def full_like(x: Tensor, fill_value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """`fill_value` in the shape and, by default, the dtype of `x`."""
    return _filled(x.sizes, fill_value, dtype_or(dtype, x.dtype))


@factory()
def zeros_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """Zeros in the shape and, by default, the dtype of `x`."""
    return _filled(x.sizes, 0, dtype_or(dtype, x.dtype))


@factory()
def ones_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """Ones in the shape and, by default, the dtype of `x`."""
    return _filled(x.sizes, 1, dtype_or(dtype, x.dtype))


@factory()
def empty_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor like `x`, to be filled later. It holds zeros."""
    return zeros_like(x, dtype)


def _is_fractional(number: Any) -> bool:
    return number.dtype.is_inexact if isinstance(number, Tensor) else np.asarray(number).dtype.kind == "f"


def _steps_between(start: Tensor, end: Tensor, step: Tensor) -> Size:
    if bounds := known(start, end, step):
        first, last, stride = bounds
        if not (0 < abs(stride) < math.inf and -math.inf < (last - first) / stride < _TOO_MANY):
            raise located(ArgumentError, _UNCOUNTABLE.format(first, last, stride))
        if start.dtype.is_integer:
            return max(0, int(-((first - last) // stride)))
        return max(math.ceil((last - first) / stride), int(first < last if stride > 0 else first > last))
    if known(step) in (None, [0]):
        step = core.check(step, step == 0, "value", "the step must not be 0")
    if not start.dtype.is_integer:
        steps = (end - start) / step
        countable = (abs(step) < math.inf) & (steps > -math.inf) & (steps < _TOO_MANY)
        steps = core.check(steps, ~countable, "value", _UNCOUNTABLE, start, end, step)
        has_first = core.cast(select(step > 0, start < end, start > end), DType.int64)  # The quotient may underflow.
        return as_size(maximum(core.cast(-apply(prim.floor, -steps), DType.int64), has_first))
    if None in symbolic_elements(start) + symbolic_elements(end):  # Sizes are too small to wrap around.
        wraps = abs(core.cast(end, DType.float64) - core.cast(start, DType.float64)) >= 2.0**63
        step = core.check(step, wraps, "value", _UNCOUNTABLE, start, end, step)
    return as_size(maximum(-((start - end) // step), 0))


@factory()
def arange(start: Operand = 0, end: Operand | None = None, step: Operand = 1, dtype: DTypeLike | None = None) -> Tensor:
    """The numbers from `start` up to but excluding `end`, `step` apart; with one argument, from 0 up to it.

    The dtype is int64 if all three are integers, else the default one.
    """
    bounds = {"start": 0, "end": start, "step": step} if end is None else {"start": start, "end": end, "step": step}
    fractional = any(map(_is_fractional, bounds.values()))
    exact = DType.float64 if fractional else DType.int64
    first, last, stride = (as_scalar(bound, exact, what) for what, bound in bounds.items())
    length, chosen = _steps_between(first, last, stride), dtype_or(dtype, None if fractional else DType.int64)
    if chosen.is_integer and chosen.itemsize < 8 and length != 0:
        numbers: Any = (isinstance(length, int) and known(first, stride)) or (first, stride)
        first = within_range(first, numbers[0], numbers[0] + numbers[1] * max_size(length - 1, 0), chosen)
    return _arange(first, stride, length=length, dtype=chosen)


@composite("arange")
def _arange(start: Tensor, step: Tensor, *, length: Size, dtype: DType) -> Tensor:
    return core.detach(core.cast(start + core.cast(core.iota(length), step.dtype) * step, dtype))


@factory()
def range(start: Operand = 0, end: Operand | None = None, step: Operand = 1, dtype: DTypeLike | None = None) -> Tensor:
    """`arange` that includes `end` if a step reaches it, and has the default dtype even for integers."""
    bounds = {"start": 0, "end": start, "step": step} if end is None else {"start": start, "end": end, "step": step}
    exact = DType.float64 if any(map(_is_fractional, bounds.values())) else DType.int64
    first, last, stride = (as_scalar(bound, exact, what) for what, bound in bounds.items())
    beyond = _END_MARGIN * stride if exact.is_float else sign(stride)
    return arange(first, last + beyond, stride, dtype_or(dtype))


@factory(end="stop", steps="num")
def linspace(start: Operand, stop: Operand, num: IntLike, dtype: DTypeLike | None = None) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, both included."""
    first, last = as_scalar(start, DType.float64, "start"), as_scalar(stop, DType.float64, "stop")
    ends: Any = known(first, last) or (first, last)
    first = within_range(first, ends[0], ends[1], dtype_or(dtype))
    given: object = num  # Paddle takes a count such as `seconds * rate`.
    num = int(given) if isinstance(given, float) and given.is_integer() else num
    return _linspace(first, last, length=as_size(num), dtype=dtype_or(dtype))


@composite("linspace")
def _linspace(start: Tensor, stop: Tensor, *, length: Size, dtype: DType) -> Tensor:
    index, last = core.iota(length), max_size(length - 1, 1)
    scale = select(abs(stop - start) == math.inf, 2.0, core.scalar(1, DType.float64))  # Half the span cannot overflow.
    points = (start / scale + core.cast(index, DType.float64) * ((stop / scale - start / scale) / last)) * scale
    return core.detach(core.cast(select(index == last, stop, select(index == 0, start, points)), dtype))


@factory(end="stop", steps="num")
def logspace(
    start: Operand, stop: Operand, num: IntLike, base: Operand = 10.0, dtype: DTypeLike | None = None
) -> Tensor:
    """`base` to the powers that `linspace` gives."""
    powers = core.detach(as_scalar(base, DType.float64, "base")) ** linspace(start, stop, num, DType.float64)
    return core.cast(powers, dtype_or(dtype))


def _diagonal_numbers(rows: Size, columns: Size) -> Tensor:
    """Which diagonal each element of a matrix lies on: 0 for the main one, and more above it."""
    return core.positions((rows, columns), 1) - core.positions((rows, columns), 0)


@factory(n="num_rows", m="num_columns")
def eye(num_rows: IntLike, num_columns: IntLike | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """A matrix with ones on its main diagonal and zeros elsewhere. It is square unless `num_columns` is given."""
    rows = as_size(num_rows)
    return _eye(rows=rows, columns=rows if num_columns is None else as_size(num_columns), dtype=dtype_or(dtype))


@composite("eye")
def _eye(*, rows: Size, columns: Size, dtype: DType) -> Tensor:
    return core.cast(_diagonal_numbers(rows, columns) == 0, dtype)


@public(method=True, aliases={"diagonal": "offset"})
def diag(x: Tensor, offset: int = 0, padding_value: float = 0) -> Tensor:
    """A diagonal of a matrix; or, for a vector, the matrix with it on that diagonal and `padding_value` elsewhere."""
    if x.ndim > 2:
        raise located(ShapeError, f"takes a vector or a matrix, not {x.type}")
    return _diag(x, as_scalar(padding_value, x.dtype, "padding_value"), offset=as_int(offset, "offset"))


@composite("diag")
def _diag(x: Tensor, padding: Tensor, *, offset: int) -> Tensor:
    top, left = max(-offset, 0), max(offset, 0)
    if x.ndim == 2:
        index = core.iota(max_size(min_size(x.sizes[0] - top, x.sizes[1] - left), 0))
        return core.gather(x, index + top, index + left)
    order = x.count + abs(offset)
    by_column = core.pad_axis(core.reshape(x, [x.count]), 0, left, order)
    return select(_diagonal_numbers(order, order) == offset, by_column, padding)


def _triangle_numbers(x: Tensor) -> Tensor:
    if x.ndim < 2:
        raise located(ShapeError, f"takes a matrix or a batch of matrices, not {x.type}")
    return _diagonal_numbers(*x.sizes[-2:])


@public(method=True, in_place=True)
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """`x` with zeros above the given diagonal of its last two axes."""
    return _tril(x, diagonal=as_size(diagonal))


@composite("tril")
def _tril(x: Tensor, *, diagonal: Size) -> Tensor:
    return select(_triangle_numbers(x) <= diagonal, x, False)


@public(method=True, in_place=True)
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """`x` with zeros below the given diagonal of its last two axes."""
    return _triu(x, diagonal=as_size(diagonal))


@composite("triu")
def _triu(x: Tensor, *, diagonal: Size) -> Tensor:
    return select(_triangle_numbers(x) >= diagonal, x, False)


@public()
def meshgrid(*args: Any, indexing: str | None = "ij") -> list[Tensor]:
    """For N vectors, N tensors of rank N, the i-th of which varies along axis i. "xy" swaps the first two axes."""
    vectors = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    if indexing not in ("ij", "xy", None):
        raise located(ArgumentError, f"indexing must be 'ij' or 'xy', not {indexing!r}")
    for vector in vectors:
        if not isinstance(vector, Tensor):
            raise located(DTypeError, f"takes Tensors, not {type(vector).__name__}")
        if vector.ndim > 1:
            raise located(ShapeError, f"takes vectors, not {vector.type}")
    axes = list(builtins.range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grid = [vectors[axis].count for axis in axes]
    return [
        core.broadcast(core.reshape(vector, [size if i == axis else 1 for i, size in enumerate(grid)]), grid)
        for vector, axis in zip(vectors, axes, strict=True)
    ]


def _with_more_axes(inputs: Sequence[Any], widen: Callable[[Tensor], Tensor]) -> Tensor | list[Tensor]:
    if len(inputs) == 1 and isinstance(inputs[0], list | tuple) and any(isinstance(x, Tensor) for x in inputs[0]):
        inputs = inputs[0]
    tensors = [x if isinstance(x, Tensor) else to_tensor(x) for x in inputs]
    results = [views.reshaped(x, widen(x).sizes) for x in tensors]
    return results[0] if len(results) == 1 else results


@public(method=True, view=True)
def atleast_1d(*inputs: Any) -> Tensor | list[Tensor]:
    """Each input, with a number as a vector. Several inputs give a list."""
    return _with_more_axes(inputs, at_least_1d)


@public(method=True, view=True)
def atleast_2d(*inputs: Any) -> Tensor | list[Tensor]:
    """Each input, with a number or a vector as a matrix of one row. Several inputs give a list."""
    return _with_more_axes(inputs, at_least_2d)


@public(method=True, view=True)
def atleast_3d(*inputs: Any) -> Tensor | list[Tensor]:
    """`atleast_2d`, and then a last axis of size 1 for each matrix."""
    return _with_more_axes(inputs, at_least_3d)
