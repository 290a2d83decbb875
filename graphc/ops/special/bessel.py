"""The modified Bessel functions of the first kind."""

from __future__ import annotations

import itertools
import math
import operator

from graphc.graph.dtypes import DType
from graphc.ops.api import public
from graphc.ops.math.functions import exp, sqrt
from graphc.ops.special.common import double, polynomial, real
from graphc.tracing import core
from graphc.tracing.arithmetic import select, sign
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["i0", "i0e", "i1", "i1e"]


@public(method=True, in_place=True)
def i0(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return _bessel(real(x), order=0, scaled=False)


@public(method=True)
def i0e(x: Tensor) -> Tensor:
    """`i0(x) * exp(-abs(x))`, which does not overflow."""
    return _bessel(real(x), order=0, scaled=True)


@public(method=True)
def i1(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return _bessel(real(x), order=1, scaled=False)


@public(method=True)
def i1e(x: Tensor) -> Tensor:
    """`i1(x) * exp(-abs(x))`, which does not overflow."""
    return _bessel(real(x), order=1, scaled=True)


@composite("bessel_i")
def _bessel(given: Tensor, *, order: int, scaled: bool) -> Tensor:
    # Where the power series gives way to the asymptotic one, and how many terms each needs there.
    border, near_terms, far_terms = (20, 36, 26) if given.dtype is DType.float64 else (10, 19, 14)
    x = double(given)
    size = abs(x)
    powers = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(near_terms)]
    near = polynomial(powers, x * x / 4) * (size / 2) ** order
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, far_terms)]
    inverse_powers = list(itertools.accumulate(ratios, operator.mul, initial=1 / math.sqrt(2 * math.pi)))
    far = polynomial(inverse_powers, 1 / size) / sqrt(size)
    if scaled:
        near = near * exp(-size)
    else:
        root = exp(size / 2)  # Its square overflows before the result does.
        far = select(size == math.inf, size, far * root * root)
    result = select(size < border, near, far)
    return core.cast(result * sign(x) if order % 2 else result, given.dtype)


@_bessel.vjp
def _bessel_vjp(grad: Tensor, out: Tensor, given: Tensor, *, order: int, scaled: bool) -> Gradients:
    x = double(given)  # The terms of a scaled function's derivative nearly cancel.
    slope = _bessel(x, order=order + 1, scaled=scaled)
    if order:
        slope = slope / 2 + _bessel(x, order=order - 1, scaled=scaled) / 2
    return [double(grad) * (slope - sign(x) * _bessel(x, order=order, scaled=True) if scaled else slope)]
