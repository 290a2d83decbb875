"""Small whole and half powers as products and a root."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from graphc.graph import primitives as prim
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Tensor

T = TypeVar("T")

_LARGEST_EXPONENT = 8  # Longer products would lose more digits than the general method does.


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
    if exponent < 0 and not x.dtype.is_float:
        return None
    whole, factors = int(abs(exponent)), []
    if abs(exponent) != whole:  # Unlike the square root, a power is positive at -0.0 and at -inf.
        factors, x = [select(x == -np.inf, np.inf, abs(apply(prim.sqrt, x)))], abs(x)
    if whole:
        factors.append(multiplied_out(x, whole, operator.mul))
    result = math.prod(factors[1:], start=factors[0]) if factors else core.scalar(1, x.dtype)
    return 1 / result if exponent < 0 else result
