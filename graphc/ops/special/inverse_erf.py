"""The inverse of the error function."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.ops.api import public
from graphc.ops.math.functions import exp, log
from graphc.ops.special.coefficients import ERFINV, ERFINV_TAIL, SINGLE_ERFINV, SINGLE_ERFINV_TAIL
from graphc.ops.special.common import double, polynomial, real
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite
from graphc.tracing.precision import widened
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor

__all__ = ["erfinv"]

_CENTRE, _TAIL_START, _TAIL_CENTRE = 3.0, 6.0, 2.75  # Of the polynomials' intervals.


@public(method=True, in_place=True)
def erfinv(x: Tensor) -> Tensor:
    """The inverse of `erf`. It is infinite at -1 and 1, and NaN beyond them."""
    return _inverse_erf(real(x))


def _polynomials(dtype: DType) -> tuple[Sequence[float], Sequence[float]]:
    return (ERFINV, ERFINV_TAIL) if dtype is DType.float64 else (SINGLE_ERFINV, SINGLE_ERFINV_TAIL)


@composite("inverse_erf")
def _inverse_erf(given: Tensor) -> Tensor:
    y, (middle, tail) = double(given), _polynomials(given.dtype)
    w = -log((1 - y) * (1 + y))
    ratio = select(w <= _TAIL_START, polynomial(middle, w - _CENTRE), polynomial(tail, log(w) - _TAIL_CENTRE))
    return core.cast(y * select(w == math.inf, w, ratio), given.dtype)


_inverse_erf.vjp(widened(lambda grad, out, y: [grad * (math.sqrt(math.pi) / 2 * exp(out * out))]))
saves(_inverse_erf, results=True)


def erfinv_of_array(y: Array, dtype: DType) -> Array:
    """The same for a float64 vector inside (-1, 1), to the precision of `dtype`, in few passes over memory."""
    middle, tail = _polynomials(dtype)
    w = -np.log((1 - y) * (1 + y))
    x = _polynomial_in_place(middle, w - _CENTRE)
    if len(far := np.flatnonzero(w > _TAIL_START)):
        x[far] = _polynomial_in_place(tail, np.log(w[far]) - _TAIL_CENTRE)
    x *= y
    return x


def _polynomial_in_place(coefficients: Sequence[float], x: Array) -> Array:
    total = np.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total *= x
        total += coefficient
    return total
