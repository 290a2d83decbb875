"""What the special functions share. Most compute in float64, so that every narrower result is rounded only once."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, located
from graphc.ops.math.functions import sin
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, promote, select
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Operand, Tensor


def real(x: Tensor) -> Tensor:
    """A floating-point operand. Integers and bools are taken as float32."""
    if x.dtype.is_complex:
        raise located(DTypeError, f"takes real numbers, not {x.dtype.label}")
    return inexact(x)


def real_pair(x: Tensor, y: Operand) -> tuple[Tensor, Tensor]:
    first, second = promote(x, y)
    return real(first), real(second)


def double(x: Tensor) -> Tensor:
    return core.cast(x, DType.float64)


def refusing(x: Tensor, invalid: Tensor, message: str) -> Tensor:
    """`x`, unless an element is `invalid`: then raise, with one such element in place of `{}`."""
    culprit = core.reduce(select(invalid, core.detach(x), math.inf), "min")
    return core.check(x, core.reduce(invalid, "max"), "value", message, culprit)


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """The lowest degree comes first."""
    total = core.scalar(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def sin_cos_pi(x: Tensor) -> tuple[Tensor, Tensor]:
    """`sin(pi * x)` and `cos(pi * x)`. Their zeros are exact, and they keep their digits beside them."""
    nearest = apply(prim.round_, x)
    rest = x - nearest
    parity = 1 - 4 * (nearest / 2 - apply(prim.floor, nearest / 2))
    return parity * sin(math.pi * rest), parity * sin(math.pi * (0.5 - abs(rest)))
