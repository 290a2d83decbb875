"""Small whole and half powers as products and a root."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Tensor

T = TypeVar("T")

_LARGEST_EXPONENT = 8  # No such power of a float32 leaves the range of float64 while its result is in its own.
# Each rounding may cost one ULP, and counts twice if it is squared. These powers stay within three.
_SHORT_EXPONENTS = (-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4)


def multiplied_out(x: T, exponent: int, multiply: Callable[[T, T], T]) -> T:
    """By repeated squaring. The exponent is at least 1."""
    if exponent == 1:
        return x
    root = multiplied_out(x, exponent // 2, multiply)
    return multiply(multiply(root, root), x) if exponent % 2 else multiply(root, root)


def expand_power(x: Tensor, y: Tensor) -> Tensor | None:
    """`x ** y` without `pow`, or None. Half precision would round at each step, so that is left until it is widened."""
    if not y.is_eager or y.dtype.is_complex or y.dtype.is_half:
        return None
    exponent = y.array.item()
    if not math.isfinite(exponent) or abs(exponent) > _LARGEST_EXPONENT or 2 * exponent % 1:
        return None
    if not x.dtype.is_float:
        return _product(x, exponent) if exponent >= 0 else None
    if exponent in _SHORT_EXPONENTS:
        return _product(x, exponent)
    return core.cast(_product(core.cast(x, DType.float64), exponent), x.dtype) if x.dtype is DType.float32 else None


def _product(x: Tensor, exponent: float) -> Tensor:
    if exponent in (-2, -1.5):  # `x * x` may leave the normal range where its reciprocal does not.
        return 1 / x / x if exponent == -2 else 1 / abs(x) / _product(x, 0.5)
    whole, factors = int(abs(exponent)), []
    if abs(exponent) != whole:  # Unlike the square root, a power is positive at -0.0 and at -inf.
        factors, x = [select(x == -np.inf, np.inf, abs(apply(prim.sqrt, x)))], abs(x)
    if whole:
        factors.append(multiplied_out(x, whole, operator.mul))
    result = math.prod(factors[1:], start=factors[0]) if factors else core.scalar(1, x.dtype)
    return 1 / result if exponent < 0 else result
