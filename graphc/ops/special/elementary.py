"""Short formulas that need care at their edges."""

from __future__ import annotations

import math

from graphc.ops.api import public
from graphc.ops.math.functions import exp, log, log1p, tanh
from graphc.ops.probabilities import sigmoid
from graphc.ops.special.common import double, polynomial, real, real_pair, sin_cos_pi
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, maximum, select
from graphc.tracing.composite import composite
from graphc.tracing.precision import widened
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Operand, Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["logaddexp", "logit", "sinc", "stanh"]

_SINC_TERMS = 30


@public(method=True, in_place=True)
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `sigmoid`. With `eps`, `x` is first clipped to [eps, 1 - eps]."""
    return _logit(real(x), eps=float(eps or 0))


def _clipped(x: Tensor, eps: float) -> Tensor:
    if not eps:
        return x
    x = select(x > 1 - eps, 1 - eps, x)
    return select(x < eps, eps, x)


@composite("logit")
@widened
def _logit(x: Tensor, *, eps: float) -> Tensor:
    x = _clipped(x, eps)
    return select(x < 0.25, log(x / (1 - x)), log1p((2 * x - 1) / (1 - x)))


@_logit.vjp
@widened
def _logit_vjp(grad: Tensor, out: Tensor, x: Tensor, *, eps: float) -> Gradients:
    inside = _clipped(x, eps)
    return [select((x < inside) | (x > inside), 0, grad / (inside * (1 - inside)))]


@public(method=True)
def logaddexp(x: Tensor, y: Operand) -> Tensor:
    """`log(exp(x) + exp(y))`, without overflow."""
    return _logaddexp(*real_pair(x, y))


def _difference(x: Tensor, y: Tensor) -> Tensor:
    return select((x == y) & (abs(x) == math.inf), 0, x - y)


@composite("logaddexp")
@widened
def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    return maximum(x, y) + log1p(exp(-abs(_difference(x, y))))


@_logaddexp.vjp
@widened
def _logaddexp_vjp(grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return [lambda: grad * sigmoid(_difference(x, y)), lambda: grad * sigmoid(_difference(y, x))]


@public(method=True)
def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    """`scale_b * tanh(scale_a * x)`."""
    return _stanh(inexact(x), inner=float(scale_a), outer=float(scale_b))


@composite("stanh")
@widened
def _stanh(x: Tensor, *, inner: float, outer: float) -> Tensor:
    return outer * tanh(inner * x)


@public(method=True, in_place=True)
def sinc(x: Tensor) -> Tensor:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    return _sinc(real(x), order=0)


@composite("sinc")
def _sinc(given: Tensor, *, order: int) -> Tensor:
    """The derivative of this order."""
    x = double(given)
    sine, cosine = sin_cos_pi(x)
    far = sine / math.pi / x
    if not order:
        return core.cast(select(abs(x) < 1e-9, 1, far), given.dtype)
    for n in range(1, order + 1):  # Leibniz's rule for x sinc(x). It cancels near 0, where Taylor's series does not.
        sine, cosine = cosine, -sine
        far = (math.pi ** (n - 1) * sine - n * far) / x
    powers = range(order + order % 2, order + _SINC_TERMS, 2)
    series = polynomial([(-1) ** (k // 2) * math.pi**k / (k + 1) / math.factorial(k - order) for k in powers], x * x)
    return core.cast(select(abs(x) < 1, series * x if order % 2 else series, far), given.dtype)


_sinc.vjp(widened(lambda grad, out, x, *, order: [grad * _sinc(x, order=order + 1)]))
saves(_logit, _logaddexp, _sinc, operands=[0, 1])
