"""Arithmetic, comparisons and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import graphc
from graphc.nn import functional as F
from graphc.paddle_models.operators.registry import convert_as_they_are, convert_each, converts
from graphc.paddle_models.values import plain, scalar
from graphc.tracing import core
from graphc.tracing.tensor import Tensor

convert_as_they_are(
    graphc,
    """abs acos acosh add_n angle as_complex as_real asin asinh atan atan2 atanh bitwise_left_shift bitwise_not
    bitwise_right_shift cast ceil complex conj copysign cos cosh digamma equal_all erf erfinv exp expm1 floor gammaincc
    gammaln i0 i0e i1 i1e imag increment is_empty isfinite isinf isnan lerp lgamma log log10 log1p log2 logical_not
    logit masked_fill nextafter polygamma real reciprocal round rsqrt sigmoid sign sin sinh sqrt square stanh tan tanh
    trunc where""",
)
convert_as_they_are(
    F,
    """celu elu gelu hardshrink hardsigmoid leaky_relu log_softmax maxout relu selu silu softmax softplus softshrink
    softsign swiglu thresholded_relu""",
)


def _aligned(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    """In the older format, the shorter shape may start at an `axis` of the longer."""
    rank = max(x.ndim, y.ndim)
    if axis != -1 and x.ndim != y.ndim:
        x, y = (z if z.ndim == rank else core.reshape(z, (*z.sizes, *[1] * rank)[: rank - axis]) for z in (x, y))
    return function(x, y)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    return graphc.divide(x, y, rounding_mode="trunc" if x.dtype.is_integer and y.dtype.is_integer else None)


_BINARY = """add bitwise_and bitwise_or bitwise_xor equal floor_divide fmax fmin greater_equal greater_than heaviside
    less_equal less_than logical_and logical_or logical_xor maximum minimum multiply not_equal remainder subtract"""
convert_each(
    **{op: functools.partial(_aligned, getattr(graphc, op)) for op in _BINARY.split()},
    divide=functools.partial(_aligned, _divide),
    elementwise_pow=functools.partial(_aligned, graphc.pow),
    trunc_divide=lambda x, y: graphc.divide(x, y, rounding_mode="trunc"),
    allclose=lambda x, y, rtol, atol, equal_nan: graphc.allclose(
        x, y, float(plain(rtol)), float(plain(atol)), equal_nan
    ),
    isclose=lambda x, y, rtol, atol, equal_nan: graphc.isclose(x, y, float(plain(rtol)), float(plain(atol)), equal_nan),
    all_finite=lambda x: graphc.isfinite(x).all(),
    any_inf=lambda x: graphc.isinf(x).any(),
    any_nan=lambda x: graphc.isnan(x).any(),
    hardtanh=lambda x, t_min, t_max: F.hardtanh(x, t_min, t_max),
    logsigmoid=F.log_sigmoid,
    pow=lambda x, y: graphc.pow(x, _like(x, y)),
    relu6=lambda x, threshold=6: F.relu6(x) if threshold == 6 else graphc.clip(x, 0, threshold),
    rint=graphc.round,
    rrelu=lambda x, lower, upper, is_test: F.rrelu(x, lower, upper, not is_test),
    swish=lambda x, beta=1: F.swish(x) if beta == 1 else x * F.sigmoid(x * beta),
    tanh_shrink=F.tanhshrink,
)


def _like(x: Tensor, number: Any) -> Any:
    """A kernel converts its scalar to the type of its tensor."""
    number = scalar(number)
    if isinstance(number, Tensor):
        return core.cast(number, x.dtype)
    return number if x.dtype.is_inexact else int(number)


@converts("scale")
def scale(x: Tensor, scale: Any = 1, bias: float = 0, bias_after_scale: bool = True) -> Tensor:
    """Integers stay exact, so that sizes can be followed through it."""
    factor, shift = _like(x, scale), _like(x, bias)
    x = x + shift if shift and not bias_after_scale else x
    x = x * factor if isinstance(factor, Tensor) or factor != 1 else x
    return x + shift if shift and bias_after_scale else x


@converts("clip")
def clip(x: Tensor, min: Any, max: Any) -> Tensor:
    def bound(given: Any) -> Any:
        number = scalar(given)
        if x.dtype.is_integer and not isinstance(
            number, Tensor
        ):  # For no bound, it is a float beyond the type's range.
            least, greatest = core.integer_range(x.dtype)
            number = sorted([least, number, greatest])[1]
        return _like(x, number)

    return graphc.clip(x, bound(min), bound(max))


@converts("hardswish")
def hardswish(x: Tensor, threshold: float = 6, scale: float = 6, offset: float = 3) -> Tensor:
    if (threshold, scale, offset) == (6, 6, 3):
        return F.hardswish(x)
    return x * graphc.clip(x + offset, 0, threshold) / scale


@converts("mish")
def mish(x: Tensor, threshold: float = 20) -> Tensor:
    return F.mish(x) if threshold == 20 else x * graphc.tanh(F.softplus(x, 1, threshold))


@converts("prelu")
def prelu(x: Tensor, alpha: Tensor, mode: str, data_format: str = "NCHW") -> Tensor:
    if mode == "element":
        return graphc.where(x > 0, x, x * alpha.reshape(list(x.shape[1:])))
    return F.prelu(x, alpha.flatten(), "NHWC" if data_format.endswith("C") else "NCHW")
