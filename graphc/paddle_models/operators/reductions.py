"""Reductions, running sums, ordering and linear algebra."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import graphc
from graphc import geometric, linalg
from graphc.graph.dtypes import DType
from graphc.graph.sizes import product
from graphc.ops.api import as_axis
from graphc.paddle_models.operators.registry import convert_as_they_are, convert_each, converts
from graphc.paddle_models.values import integers, plain
from graphc.tracing import core
from graphc.tracing.tensor import Tensor

convert_as_they_are(graphc, "addmm baddbmm bmm cross cummax cummin dist dot inverse kron kthvalue mode mv renorm trace")
convert_as_they_are(linalg, "cholesky cholesky_solve det matrix_power multi_dot solve triangular_solve")


def _reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    axis: Any = None,
    keepdim: bool = False,
    reduce_all: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    axes = None if reduce_all else integers(axis) or None
    return function(core.cast(x, dtype or x.dtype), axis=axes, keepdim=keepdim)


def _position(
    function: Callable[..., Tensor],
    x: Tensor,
    axis: Any,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: Any = None,
) -> Tensor:
    return function(x, None if flatten else plain(axis), keepdims, dtype or DType.int64)


def _running(
    function: Callable[[Tensor, int], Tensor],
    neutral: float,
    x: Tensor,
    axis: Any,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    x = x.flatten() if flatten or not x.ndim else x
    axis = 0 if flatten else as_axis(axis, x.ndim)
    y = core.cast(function(core.flip(x, [axis] * reverse), axis), x.dtype)
    if exclusive:
        y = core.slice_axis(core.pad_axis(y, axis, 1, x.sizes[axis] + 1, fill=neutral), axis, 0, x.sizes[axis])
    return core.flip(y, [axis] * reverse)


_SEGMENTS = {how.upper(): getattr(geometric, f"segment_{how}") for how in ("sum", "mean", "max", "min")}
_REDUCTIONS = "all amax amin any logsumexp max mean min nansum prod sum"
convert_each(
    **{op: functools.partial(_reduce, getattr(graphc, op)) for op in _REDUCTIONS.split()},
    argmax=functools.partial(_position, graphc.argmax),
    argmin=functools.partial(_position, graphc.argmin),
    argsort=lambda x, axis, descending, stable=False: (
        graphc.sort(x, axis, descending),
        graphc.argsort(x, axis, descending),
    ),
    bincount=lambda x, weights, minlength: graphc.bincount(x, weights, plain(minlength)),
    cumprod=lambda x, dim, exclusive=False, reverse=False: _running(
        graphc.cumprod, 1, x, dim, False, exclusive, reverse
    ),
    cumsum=functools.partial(_running, graphc.cumsum, 0),
    einsum=lambda operands, equation: graphc.einsum(equation, *operands),
    frobenius_norm=lambda x, axis, keep_dim, reduce_all: _reduce(graphc.sum, x * x, axis, keep_dim, reduce_all).sqrt(),
    histogram=lambda x, weight=None, *, bins, min, max, density=False: graphc.histogram(
        x, bins, min, max, weight, density
    ),
    logcumsumexp=functools.partial(_running, graphc.logcumsumexp, -graphc.inf),
    mean_all=lambda x: graphc.mean(x),
    median=lambda x, axis, keepdim, mode: graphc.median(x, axis[0] if axis else None, keepdim, mode),
    searchsorted=graphc.searchsorted,
    segment_pool=lambda x, ids, pooltype: _SEGMENTS[pooltype](x, ids),
    send_u_recv=lambda x, sources, targets, out_size, reduce_op: geometric.send_u_recv(
        x, sources, targets, reduce_op.lower(), *integers(out_size)
    ),
    squared_l2_norm=lambda x: graphc.sum(x * x).reshape([1]),
    std=lambda x, axis, keepdim, unbiased, correction: graphc.var(
        x, axis, keepdim=keepdim, correction=correction
    ).sqrt(),
    topk=lambda x, k, axis=-1, largest=True, sorted=True: graphc.topk(x, plain(k), axis, largest, sorted),
    var=lambda x, axis, keepdim, unbiased, correction: graphc.var(x, axis, keepdim=keepdim, correction=correction),
)


@converts("matmul", "legacy_matmul")
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1) -> Tensor:
    result = graphc.matmul(x, y, transpose_x, transpose_y)
    return result if alpha == 1 else result * alpha


@converts("matmul_with_flatten")
def matmul_with_flatten(x: Tensor, y: Tensor, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    result = graphc.matmul(flatten_to_matrix(x, x_num_col_dims), flatten_to_matrix(y, y_num_col_dims))
    return core.reshape(result, x.sizes[:x_num_col_dims] + y.sizes[y_num_col_dims:])


@converts("flatten_to_matrix")
def flatten_to_matrix(x: Tensor, axis: int) -> Tensor:
    return core.reshape(x, [product(x.sizes[:axis]), product(x.sizes[axis:])])


@converts("p_norm")
def p_norm(x: Tensor, porder: float, axis: int, keepdim: bool, epsilon: float = 0, asvector: bool = False) -> Tensor:
    """`epsilon` is only for Paddle's gradient."""
    return linalg.vector_norm(x, porder, None if asvector else axis, keepdim)


@converts("norm")
def norm(x: Tensor, axis: int, epsilon: float) -> tuple[Tensor, Tensor]:
    length = graphc.sqrt(graphc.sum(x * x, axis, keepdim=True) + epsilon)
    return x / length, length


@converts("unique")
def unique(
    x: Tensor,
    return_index: bool,
    return_inverse: bool,
    return_counts: bool,
    axis: Sequence[int],
    dtype: DType,
    is_sorted: bool,
) -> tuple[Tensor, ...]:
    """It gives all four results, and those that are not asked for are dead code."""
    if not is_sorted:
        raise graphc.UnsupportedError("is_sorted must be true")
    return tuple(graphc.unique(x, True, True, True, axis[0] if axis else None, dtype))


@converts("unique_consecutive")
def unique_consecutive(
    x: Tensor, return_inverse: bool, return_counts: bool, axis: Sequence[int], dtype: DType
) -> tuple[Tensor, ...]:
    return tuple(graphc.unique_consecutive(x, True, True, axis[0] if axis else None, dtype))
