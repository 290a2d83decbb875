"""The primitives as plain functions: the vocabulary in which composites, derivatives and passes are written.

These take exact arguments (non-negative axes, `Size` shapes, equal dtypes) and return their operand where they would
change nothing. The public API normalises what users pass, then calls these.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.arrays import quiet
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Expr, Size, product, repeats
from graphc.graph.types import TensorType
from graphc.tracing.bind import apply, current_frame
from graphc.tracing.composite import composite
from graphc.tracing.tape import EagerValue, saves
from graphc.tracing.tensor import Tensor, UnknownSize

_SCALAR_TYPES = {dtype: TensorType(dtype, ()) for dtype in DType}


def constant(array: Array) -> Tensor:
    """A tensor that takes ownership of `array`."""
    return Tensor(EagerValue(array)) if current_frame() is None else apply(prim.constant, value=array)


def scalar(number: Any, dtype: DType) -> Tensor:
    """A number or a size as a 0-d operand. In a Program a number stays a literal, not an op of its own."""
    if type(number) in (int, float) and number:  # The key of a zero would not tell its sign.
        tensor = Tensor.__new__(Tensor)
        tensor.value = EagerValue(_shared_array(number, dtype), _SCALAR_TYPES[dtype])
        return tensor
    if isinstance(number, (Expr, UnknownSize)):
        return cast(apply(prim.size, value=number if isinstance(number, Expr) else number.size), dtype)
    array = _array(number, dtype)
    return Tensor(EagerValue(array, TensorType(dtype, array.shape) if array.shape else _SCALAR_TYPES[dtype]))


def _array(number: Any, dtype: DType) -> Array:
    try:
        return quiet().run(np.array, number, dtype.numpy)  # A number beyond a float type's range is infinite.
    except (OverflowError, ValueError, TypeError):
        raise located(ArgumentError, f"{number!r} does not fit in {dtype.label}") from None


@functools.lru_cache(maxsize=256, typed=True)
def _shared_array(number: float, dtype: DType) -> Array:
    array = _array(number, dtype)
    array.flags.writeable = False
    return array


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype."""
    info = np.iinfo(dtype.numpy)
    return info.min, info.max


def full(shape: Sequence[Size], number: Any, dtype: DType) -> Tensor:
    return apply(prim.broadcast, scalar(number, dtype), shape=tuple(shape))


def zeros_like(x: Tensor) -> Tensor:
    return full(x.sizes, 0, x.dtype)


def iota(length: Size) -> Tensor:
    return apply(prim.iota, length=length)


def positions(shape: Sequence[Size], axis: int) -> Tensor:
    """0, 1, 2, ... along `axis`, with size 1 on the other axes of `shape`."""
    return reshape(iota(shape[axis]), [size if i == axis else 1 for i, size in enumerate(shape)])


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else apply(prim.cast, x, dtype=dtype)


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else apply(prim.bitcast, x, dtype=dtype)


def detach(x: Tensor) -> Tensor:
    return apply(prim.detach, x)


def conj(x: Tensor) -> Tensor:
    if not x.dtype.is_complex:
        return x
    return apply(prim.complex_, apply(prim.real, x), apply(prim.neg, apply(prim.imag, x)))


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if x.sizes == tuple(shape) else apply(prim.reshape, x, shape=tuple(shape))


def insert_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Add axes of size 1 at these positions of the result: the inverse of a reduction's dropping them."""
    sizes = iter(x.sizes)
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(x.ndim + len(axes))])


def transpose(x: Tensor, perm: Sequence[int]) -> Tensor:
    return x if list(perm) == list(range(x.ndim)) else apply(prim.transpose, x, perm=tuple(perm))


def move_axes(x: Tensor, sources: Sequence[int], destinations: Sequence[int]) -> Tensor:
    placed = dict(zip(destinations, sources, strict=True))
    rest = (axis for axis in range(x.ndim) if axis not in sources)
    return transpose(x, [placed[axis] if axis in placed else next(rest) for axis in range(x.ndim)])


def broadcast(x: Tensor, shape: Sequence[Size]) -> Tensor:
    return x if x.sizes == tuple(shape) else apply(prim.broadcast, x, shape=tuple(shape))


def flip(x: Tensor, axes: Sequence[int]) -> Tensor:
    return apply(prim.flip, x, axes=tuple(axes)) if axes else x


def on_axis(others: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*others[:axis], item, *others[axis + 1 :])


def slice_axis(x: Tensor, axis: int, start: Size, count: Size, step: int = 1) -> Tensor:
    """`count` elements along `axis`, from `start` on, `step` apart."""
    if (start, count, step) == (0, x.sizes[axis], 1):
        return x
    starts, steps = on_axis([0] * x.ndim, axis, start), on_axis([1] * x.ndim, axis, step)
    return apply(prim.slice_, x, starts=starts, shape=on_axis(x.sizes, axis, count), steps=steps)


def pad(
    x: Tensor, starts: Sequence[Size], shape: Sequence[Size], steps: Sequence[int] | None = None, fill: Any = 0
) -> Tensor:
    """A tensor of `shape` that holds `x` from `starts` on, `steps` apart, and `fill` elsewhere."""
    if x.sizes == tuple(shape) and all(start == 0 for start in starts):
        return x
    fill = fill if isinstance(fill, Tensor) else scalar(fill, x.dtype)
    return apply(prim.pad, x, fill, starts=tuple(starts), shape=tuple(shape), steps=tuple(steps or [1] * x.ndim))


def pad_axis(x: Tensor, axis: int, start: Size, size: Size, step: int = 1, fill: Any = 0) -> Tensor:
    starts, steps = on_axis([0] * x.ndim, axis, start), on_axis([1] * x.ndim, axis, step)
    return pad(x, starts, on_axis(x.sizes, axis, size), steps, fill)


def window(x: Tensor, axis: int, length: int, stride: int = 1, dilation: int = 1) -> Tensor:
    return apply(prim.window, x, axis=axis, length=length, stride=stride, dilation=dilation)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else apply(prim.concat, *parts, axis=axis)


@composite("stack")
def stack(*parts: Tensor, axis: int) -> Tensor:
    return concat([insert_axes(part, [min(axis, part.ndim)]) for part in parts], axis)


def unbind(x: Tensor, axis: int) -> list[Tensor]:
    """The inverse of `stack`. The axis has a fixed size."""
    parts = _unbind(x, axis=axis) if x.sizes[axis] else ()
    return [parts] if isinstance(parts, Tensor) else list(parts)


@composite("unbind")
def _unbind(x: Tensor, *, axis: int) -> tuple[Tensor, ...]:
    shape = x.sizes[:axis] + x.sizes[axis + 1 :]
    return tuple(reshape(slice_axis(x, axis, i, 1), shape) for i in range(x.shape[axis]))


_unbind.vjp(lambda grads, outs, x, *, axis: [stack(*([grads] if isinstance(grads, Tensor) else grads), axis=axis)])
saves(_unbind)


def gather(x: Tensor, *indices: Tensor) -> Tensor:
    return apply(prim.gather, x, *indices)


def scatter(x: Tensor, updates: Tensor, *indices: Tensor, mode: str) -> Tensor:
    return apply(prim.scatter, x, updates, *indices, mode=mode)


def reduce(x: Tensor, mode: str, axes: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Combine by "add", "mul", "max" or "min" along `axes` (by default all), in the dtype of `x`."""
    axes = tuple(range(x.ndim) if axes is None else sorted(axes))
    result = apply(prim.reduce, x, mode=mode, axes=axes) if axes else x
    return insert_axes(result, axes) if keepdim else result


def cumulate(x: Tensor, mode: str, axis: int) -> Tensor:
    return apply(prim.cumulate, x, mode=mode, axis=axis)


def contract(x: Tensor, y: Tensor, batch: int, depth: int) -> Tensor:
    return apply(prim.contract, x, y, batch=batch, depth=depth)


def check(x: Tensor, failed: Tensor, error: str, message: str, *culprits: Tensor | Size) -> Tensor:
    """`x`, unless the 0-d `failed` is true: then raise `CHECK_ERRORS[error]` with each `{}` filled by a culprit."""
    numbers = [c if isinstance(c, Tensor) else scalar(c, DType.int64) for c in culprits]
    numbers = [cast(number, DType.float64 if number.dtype.is_float else DType.int64) for number in numbers]
    return apply(prim.check, x, failed, *numbers, error=error, message=message)


def sum_to(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Undo a broadcast from `shape` by summing."""
    return x if x.sizes == tuple(shape) else _sum_to(x, shape=tuple(shape))


@composite("sum_to")
def _sum_to(x: Tensor, *, shape: tuple[Size, ...]) -> Tensor:
    # Whether a run-time size was broadcast is not known yet. So each axis is seen as (repeats, size), and shape
    # inference later finds that one of the two is 1.
    extra = x.ndim - len(shape)
    split: list[Size] = list(x.sizes[:extra])
    summed = list(range(extra))
    for whole, part in zip(x.sizes[extra:], shape, strict=True):
        if repeats(whole, part) != 1:
            summed.append(len(split))
            split.append(repeats(whole, part))
        if part != 1:
            split.append(part)
    return reshape(reduce(reshape(x, split), "add", summed), shape)


def flatten_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Move `axes` to the end, and merge them into one."""
    moved = move_axes(x, axes, range(x.ndim - len(axes), x.ndim))
    kept = x.ndim - len(axes)
    return reshape(moved, (*moved.sizes[:kept], product(moved.sizes[kept:])))
