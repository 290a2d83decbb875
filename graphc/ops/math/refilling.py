"""Filling a tensor with random numbers, in place."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.ops.api import public
from graphc.ops.math.conversion import finfo
from graphc.ops.math.members import overwrite
from graphc.ops.math.sampling import bernoulli, randint, standard_normal, uniform
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact, promote
from graphc.tracing.bind import apply
from graphc.tracing.precision import floating, working_dtype
from graphc.tracing.random_bits import Generator
from graphc.tracing.tensor import Operand, Tensor

__all__ = ["bernoulli_", "normal_"]


@public(method=True, writes=True, aliases={"from": "min", "to": "max"})
def uniform_(x: Tensor, min: Operand = 0.0, max: Operand = 1.0, seed: int = 0) -> Tensor:
    """Refill `x` with uniform numbers in [min, max)."""
    return overwrite(x, uniform(x.sizes, x.dtype, min, max, seed))


@public(method=True, writes=True)
def normal_(x: Tensor, mean: Operand = 0.0, std: Operand = 1.0) -> Tensor:
    """Refill `x` with normal numbers."""
    return overwrite(x, standard_normal(x.sizes, x.dtype) * std + mean)


@public(method=True, writes=True)
def bernoulli_(x: Tensor, p: Operand = 0.5) -> Tensor:
    """Refill `x` with 1 at probability `p`, else 0."""
    chance = core.broadcast(promote(inexact(x), p)[1], x.sizes)
    return overwrite(x, core.cast(bernoulli(chance), x.dtype))


@public(method=True, writes=True, aliases={"lambd": "lam"})
def exponential_(x: Tensor, lam: float = 1.0) -> Tensor:
    """Refill `x` with exponential numbers of the rate `lam`."""
    if not lam > 0:
        raise located(ArgumentError, f"lam must be positive, not {lam}")
    unit = uniform(x.sizes, working_dtype(floating(x).dtype))
    return overwrite(x, core.cast(-apply(prim.log1p, -unit) / lam, x.dtype))


@public(method=True, writes=True, aliases={"from": "from_"})
def random_(x: Tensor, from_: int = 0, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Refill `x` with whole numbers in [from_, to), or in [0, from_). By default, as far as its dtype counts.

    Every `generator` is the same one.
    """
    if to is None and not from_:
        limit = int(2 / finfo(x.dtype).eps) if x.dtype.is_inexact else 2 if x.dtype is DType.bool else None
        to = limit or min(core.integer_range(x.dtype)[1] + 1, 2**63 - 1)
    return overwrite(x, randint(from_, to, x.sizes, x.dtype))
