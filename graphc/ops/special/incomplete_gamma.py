"""The regularised incomplete gamma functions, at a cost that does not depend on their arguments."""

from __future__ import annotations

import math

import numpy as np

from graphc.graph.dtypes import DType
from graphc.ops.api import public
from graphc.ops.math.functions import exp, expm1, log, log1p, sqrt
from graphc.ops.special.common import double, polynomial, real_pair, refusing
from graphc.ops.special.gamma import HALF_LOG_TWO_PI, LARGE, digamma, lgamma, lgamma1p, stirling_error
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Operand, Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["gammainc", "gammaincc"]

_NEAR_ZERO = 0.1
_EXCESS = [1 / math.factorial(k) for k in range(2, 12)]
_TERMS = 18
_NODES = 40
_CUTOFF = 38.0  # The integral ends where its integrand has fallen to exp(-_CUTOFF).


@public(method=True, in_place=True)
def gammainc(x: Tensor, y: Operand) -> Tensor:
    """The regularised lower incomplete gamma function: the chance that a gamma variable of shape `x` is below `y`."""
    return _incomplete_gamma(*_operands(x, y), upper=False)


@public(method=True, in_place=True)
def gammaincc(x: Tensor, y: Operand) -> Tensor:
    """`1 - gammainc(x, y)`, accurate where that is small."""
    return _incomplete_gamma(*_operands(x, y), upper=True)


def _operands(x: Tensor, y: Operand) -> list[Tensor]:
    pair = zip("xy", real_pair(x, y), strict=True)
    return [refusing(operand, operand < 0, name + " must be at least 0, not {}") for name, operand in pair]


def _excess(u: Tensor, direct: Tensor, factor: Tensor) -> Tensor:
    """`factor * (exp(u) - 1 - u)`, given a `direct` formula for it that cancels near 0."""
    return select(abs(u) < _NEAR_ZERO, factor * u * u * polynomial(_EXCESS, u), direct)


@composite("log_poisson")
def log_poisson(count: Tensor, rate: Tensor) -> Tensor:
    """`count * log(rate) - rate - lgamma(count + 1)` in float64, without their cancellation at large counts."""
    ratio = select(rate > count / 2, log1p((rate - count) / count), log(rate / count))
    deviance = _excess(ratio, rate - count - count * ratio, count)
    large = -deviance - (log(count) / 2 + HALF_LOG_TWO_PI + stirling_error(count))
    small = select(count == 0, 0, count * log(rate)) - rate - lgamma(count + 1)
    return select(count >= LARGE, large, select(count < 0, -math.inf, small))


@log_poisson.vjp
def _log_poisson_vjp(grad: Tensor, out: Tensor, count: Tensor, rate: Tensor) -> Gradients:
    # An impossible count must not spoil a sum in which it has no weight.
    k, mean = select(count < 0, 0, count), select(rate == 0, 1, rate)
    return [lambda: grad * (log(mean) - digamma(k + 1)), lambda: grad * (select(rate == 0, 0, k / mean) - 1)]


def _by_series(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For `x` up to 1, from the power series of `exp(-x)`: both functions, and the lower one's derivative for `a`."""
    total = moment = core.scalar(0, DType.float64)
    for n in range(_TERMS, 0, -1):
        inverse = 1 / (a + n)
        term = inverse * (1 / math.factorial(n))
        total, moment = (total + term) * -x, (moment + term * inverse * n) * -x
    exponent = a * log(x) - lgamma1p(a)
    leading = exp(exponent)
    lower = leading * (1 + a * total)
    return lower, -expm1(exponent) - leading * (a * total), lower * (log(x) - digamma(a + 1)) + leading * moment


def _by_quadrature(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The same for `x` from 1 on, by Gauss and Legendre's rule for the smaller tail, over `u = log(t / x)`."""
    is_upper = x + 1 > a

    def decay(u: Tensor) -> Tensor:
        return (x - a) * u + _excess(u, x * (expm1(u) - u), x)

    # Newton's method finds the end, from about where it would be for a normal distribution.
    end = minimum(_CUTOFF / (abs(x - a) + sqrt(x) * math.sqrt(_CUTOFF / 2)), 4)
    end = select(is_upper, end, -end)
    for _ in range(3):
        end = end - (decay(end) - _CUTOFF) / (x - a + x * expm1(end))
    end = core.detach(end)

    def add_node(sums: Tensors, node: Tensors) -> tuple[Tensors, Tensors]:
        u = end * node[0]
        term = exp(-decay(u)) * node[1]
        return [sums[0] + term, sums[1] + term * u], []

    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    rule = [core.constant((nodes + 1) / 2), core.constant(weights / 2)]
    (total, moment), _ = scan(add_node, [core.zeros_like(end)] * 2, rule)
    scale = exp(log_poisson(a, x)) * abs(end)
    tail, slope = a * scale * total, scale * (total * (a * (log(x) - digamma(a + 1)) + 1) + a * moment)
    return select(is_upper, 1 - tail, tail), select(is_upper, tail, 1 - tail), select(is_upper, -slope, slope)


def _evaluated(a: Tensor, x: Tensor) -> list[Tensor]:
    """What `_by_series` gives, for all operands. Each method gets harmless ones where it is not used."""
    is_none, is_all = (x == 0) | (a == math.inf), x == math.inf
    is_undefined = (a != a) | (x != x) | (is_none & (is_all | (a == 0)))
    is_edge = is_none | is_all
    a, x = select(is_edge, 1, double(a)), select(is_edge, 1, double(x))
    near, far = _by_series(a, select(x <= 1, x, 1)), _by_quadrature(a, select(x <= 1, 1, x))
    edges = double(is_all), double(is_none), core.scalar(0, DType.float64)
    return [
        select(is_undefined, math.nan, select(is_edge, edge, select(x <= 1, first, second)))
        for edge, first, second in zip(edges, near, far, strict=True)
    ]


@composite("incomplete_gamma")
def _incomplete_gamma(a: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    return core.cast(minimum(_evaluated(a, x)[upper], 1), a.dtype)


@composite("incomplete_gamma_slope")
def shape_slope(a: Tensor, x: Tensor) -> Tensor:
    """The derivative of `gammainc(a, x)` for `a`, in float64."""
    return _evaluated(a, x)[2]


@composite("gamma_density")
def density(a: Tensor, x: Tensor) -> Tensor:
    """The derivative of `gammainc(a, x)` for `x`, in float64."""
    is_edge = (x == 0) | (x == math.inf) | (a == math.inf)
    edge = select((x == 0) & (a < 1), math.inf, double((x == 0) & (a == 1)))
    a, x = select(is_edge, 1, double(a)), select(is_edge, 1, double(x))
    return select(is_edge, edge, a * exp(log_poisson(a, x) - log(x)))


@_incomplete_gamma.vjp
def _incomplete_gamma_vjp(grad: Tensor, out: Tensor, a: Tensor, x: Tensor, *, upper: bool) -> Gradients:
    signed = double(-grad if upper else grad)
    return [lambda: signed * shape_slope(a, x), lambda: signed * density(a, x)]


saves(log_poisson, _incomplete_gamma, operands=[0, 1])
