"""Constants, ranges and random numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import graphc
from graphc.graph.dtypes import DType
from graphc.nn import functional as F
from graphc.paddle_models.operators.registry import convert_as_they_are, convert_each, converts
from graphc.paddle_models.values import integers, plain, scalar
from graphc.tracing import core
from graphc.tracing.folding import MAX_FOLDED
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

# What Paddle's `to_static` gives a variable that Python has not assigned yet, in float64 and float32.
_UNDEFINED = (1.77113e27, float(np.float32(1.77113e27)), 1.77113e279)


@converts("assign_value")
def assign_value(shape: Sequence[int], dtype: DType, values: Sequence[Any] = ()) -> Tensor | None:
    if len(values) == 1 and values[0] in _UNDEFINED:
        return None
    return Tensor(EagerValue(np.array(values, dtype.numpy).reshape(shape)))


@converts("full_with_tensor")
def full(value: Any, shape: Any, dtype: DType) -> Tensor | None:
    value, sizes = scalar(value), as_shape([] if shape is None else shape)
    if isinstance(value, Tensor):
        return core.broadcast(core.cast(value, dtype), sizes)
    if isinstance(value, str):  # The older format has the digits that a float32 would lose.
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    if value in _UNDEFINED:
        return None
    if dtype.is_integer:  # The largest int64 comes as a float, which is 1 more.
        value = min(int(value), core.integer_range(dtype)[1])
    fixed = [size for size in sizes if isinstance(size, int)]
    if fixed == sizes and 0 < math.prod(fixed) <= MAX_FOLDED:
        return Tensor(EagerValue(np.full(fixed, core.scalar(value, dtype).array)))
    return core.full(sizes, value, dtype)


@converts("full_batch_size_like")
def full_batch_size_like(
    x: Tensor, value: Any, shape: Sequence[int], dtype: DType, input_dim_idx: int, output_dim_idx: int
) -> Tensor | None:
    return full(value, [x.sizes[input_dim_idx] if i == output_dim_idx else n for i, n in enumerate(shape)], dtype)


@converts("full_like")
def full_like(x: Tensor, value: Any, dtype: DType | None = None) -> Tensor | None:
    return full(value, list(x.sizes), dtype or x.dtype)


@converts("arange")
def arange(start: Tensor, end: Tensor, step: Tensor, dtype: DType | None = None) -> Tensor:
    first, last, stride = (integers(x)[0] if x.dtype.is_integer else scalar(x) for x in (start, end, step))
    return graphc.arange(first, last, stride, dtype or start.dtype)


convert_as_they_are(graphc, "bernoulli randperm")
convert_each(
    empty=lambda shape, dtype: full(0, shape, dtype),
    empty_like=lambda x, dtype=None: full_like(x, 0, dtype),
    eye=lambda rows, columns, dtype: graphc.eye(_count(rows), _count(columns), dtype),
    fill=full_like,
    full=full,
    full_int_array=lambda value, dtype: assign_value([len(value)], dtype, value),
    gaussian=lambda shape, mean, std, dtype: graphc.randn(shape, dtype) * std + mean,
    linspace=lambda start, stop, number, dtype: graphc.linspace(scalar(start), scalar(stop), plain(number), dtype),
    multinomial=lambda x, num_samples, replacement: graphc.multinomial(x, plain(num_samples), replacement),
    one_hot=lambda x, depth: F.one_hot(x, _count(depth)),
    one_hot_of_column=lambda x, depth: F.one_hot(x.squeeze(-1), _count(depth)),
    ones=lambda shape, dtype: full(1, shape, dtype),
    ones_like=lambda x, dtype=None: full_like(x, 1, dtype),
    randint=lambda shape, low, high, dtype: graphc.randint(low, high, shape, dtype),
    sequence_mask=lambda x, length, out_dtype: F.sequence_mask(x, _count(length), out_dtype),
    tril_indices=lambda rows, cols, offset, dtype: graphc.tril_indices(rows, cols, offset, dtype),
    triu_indices=graphc.triu_indices,
    uniform=lambda shape, min, max, dtype: graphc.uniform(shape, dtype, plain(min), plain(max)),
    zeros=lambda shape, dtype: full(0, shape, dtype),
    zeros_like=lambda x, dtype=None: full_like(x, 0, dtype),
)


def _count(number: Any) -> Any:
    """Paddle passes some counts as floats, and -1 for the default."""
    number = plain(number)
    return core.cast(number, DType.int64) if isinstance(number, Tensor) else None if number < 0 else int(number)
