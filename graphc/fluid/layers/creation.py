"""Tensors that are made from nothing."""

from __future__ import annotations

from collections.abc import Sequence

from graphc import static
from graphc.graph.dtypes import DTypeLike
from graphc.ops import math
from graphc.ops.api import public
from graphc.ops.math import ones_like, zeros_like
from graphc.tensor import fill_constant
from graphc.tracing import core
from graphc.tracing.random_bits import drawing_from
from graphc.tracing.tensor import IntsLike, Tensor

# fmt: off
__all__ = [
    "create_tensor", "fill_constant", "fill_constant_batch_size_like", "gaussian_random", "ones", "ones_like",
    "uniform_random", "zeros", "zeros_like",
]
# fmt: on


def create_tensor(dtype: DTypeLike, name: str | None = None, persistable: bool = False) -> Tensor:
    """One zero, for an op to replace as its result."""
    return static.create_global_var([1], 0, dtype, persistable, name=name)


@public()
def zeros(shape: IntsLike, dtype: DTypeLike, force_cpu: bool = False) -> Tensor:
    return math.zeros(shape, dtype)


@public()
def ones(shape: IntsLike, dtype: DTypeLike, force_cpu: bool = False) -> Tensor:
    return math.ones(shape, dtype)


@public()
def fill_constant_batch_size_like(
    input: Tensor,
    shape: Sequence[int],
    dtype: DTypeLike,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Tensor:
    """Of this `shape`, but for one size that is `input`'s."""
    sizes = [*shape[:output_dim_idx], input.sizes[input_dim_idx], *shape[output_dim_idx:][1:]]
    return core.broadcast(fill_constant([], dtype, value), tuple(sizes))


@public()
def uniform_random(
    shape: IntsLike, dtype: DTypeLike = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Tensor:
    return math.uniform(shape, dtype, min, max, seed)


@public()
def gaussian_random(
    shape: IntsLike, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DTypeLike = "float32"
) -> Tensor:
    with drawing_from(seed):
        return math.randn(shape, dtype) * std + mean
