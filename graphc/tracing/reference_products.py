"""The NumPy meaning of `contract`. A convolution's operand is a view of overlapping windows, which is dear to copy."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph.accuracy import AccuracyLimits
from graphc.graph.dtypes import Array
from graphc.utils.threads import product_on_one_thread

_ACCURACY = AccuracyLimits()
_THREADED_MATRICES, _THREADED_VECTORS = 1 << 18, 1 << 13  # Multiply-adds, below which OpenBLAS uses one thread anyway.
_FEWEST_CHANNELS = 8  # Of einsum's inner loop, for it to keep up with a copy and BLAS.
_EINSUM_AXES = 52


def _peak(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def innermost_axis(x: Array, axes: Sequence[int] = ()) -> int:
    """Of these axes or of all, the one along which elements lie closest in memory."""
    return min(axes or range(x.ndim), key=lambda axis: (x.shape[axis] > 1 and abs(x.strides[axis])) or math.inf)


def _matrices(x: Array, batch: int, split: int) -> Array:
    """With the axes before `split` as rows. A copy is made in the order of memory, since BLAS takes either."""
    outer, rows, columns = x.shape[:batch], math.prod(x.shape[batch:split]), math.prod(x.shape[split:])
    if x.flags.c_contiguous or not batch <= innermost_axis(x) < split:
        return x.reshape(*outer, rows, columns)
    turned = x.transpose(*range(batch), *range(split, x.ndim), *range(batch, split))
    return turned.reshape(*outer, columns, rows).swapaxes(-1, -2)


def _across_the_batch(x: Array, y: Array, batch: int, depth: int) -> Any:
    """With one column, and nothing copied. It is for a batch that lies innermost, as depthwise channels do."""
    first = end = x.ndim - depth
    while end < x.ndim and math.prod(x.shape[first : end + 1]) <= _ACCURACY.longest_sum:
        end += 1
    labels, inner_first = range(x.ndim), [*range(batch, batch + depth), *range(batch)]
    y = np.ascontiguousarray(y.reshape(y.shape[: batch + depth]).transpose(inner_first))
    sums = np.einsum(x, labels, y, [*labels[first:], *labels[:batch]], [*labels[:first], *labels[end:]])
    return sums if end == x.ndim else sums.sum(tuple(range(first, sums.ndim)), np.float64)


def contract(x: Array, y: Array, *, batch: int, depth: int) -> Any:
    outer, rows, columns = x.shape[:batch], x.shape[batch : x.ndim - depth], y.shape[batch + depth :]
    m, k, n = map(math.prod, (rows, y.shape[batch : batch + depth], columns))
    if k == 1:  # BLAS would add each product to 0.0, which loses the sign of a zero.
        return (x.reshape(*outer, m, 1) * y.reshape(*outer, 1, n)).reshape(outer + rows + columns)
    if n == 1 and batch and x.dtype.kind == "f" and x.ndim <= _EINSUM_AXES:
        innermost = innermost_axis(x)
        if innermost < batch and x.shape[innermost] >= _FEWEST_CHANNELS:
            return _across_the_batch(x, y, batch, depth).reshape(outer + rows + columns)
    if k > _ACCURACY.longest_chain and x.dtype == np.float32:
        x, y = x.astype(np.float64), y.astype(np.float64)
    if x.dtype.kind == "i" and min(m, k, n) > 1 and k * _peak(x) * _peak(y) < 2**53:  # BLAS is then exact.
        exact = contract(x.astype(np.float64), y.astype(np.float64), batch=batch, depth=depth)
        return exact.astype(np.int64).astype(x.dtype)
    multiply = (
        operator.matmul
        if m * k * n < (_THREADED_MATRICES if min(m, n) > 1 else _THREADED_VECTORS)
        else product_on_one_thread
    )
    return multiply(_matrices(x, batch, x.ndim - depth), _matrices(y, batch, batch + depth)).reshape(
        outer + rows + columns
    )
