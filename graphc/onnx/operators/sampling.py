"""Random operators. They draw graphc's numbers, which have the distribution of ONNX Runtime's but not their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.nn import functional as F
from graphc.onnx.operands import scalar
from graphc.onnx.operators.registry import converts
from graphc.onnx.tensors import dtype_of
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import rebind, snapshot
from graphc.tracing.folding import known_elements
from graphc.tracing.precision import widen
from graphc.tracing.random_bits import generator
from graphc.tracing.tensor import Tensor

Variable = Callable[[Array], Tensor]


@contextmanager
def _seeded(seed: float | None, variable: Variable) -> Iterator[None]:
    """A node with a seed has a generator of its own, which starts anew with each load and advances with each run."""
    if seed is None:
        yield
        return
    own, shared = variable(np.array(seed, np.float64).view(np.uint64)), snapshot(generator)
    rebind(generator, own)
    yield
    rebind(own, generator)
    rebind(generator, shared)


def _dtype(code: int | None, like: Tensor | None) -> DType:
    return like.dtype if like is not None and code is None else dtype_of(code or 0)


@converts("RandomNormal", "RandomNormalLike")
def random_normal(
    like: Tensor | None = None,
    *,
    mean: float,
    scale: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    variable: Variable,
) -> Tensor:
    with _seeded(seed, variable):
        return ops.standard_normal(shape if like is None else like.sizes, _dtype(dtype, like)) * scale + mean


@converts("RandomUniform", "RandomUniformLike")
def random_uniform(
    like: Tensor | None = None,
    *,
    low: float,
    high: float,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    seed: float | None = None,
    variable: Variable,
) -> Tensor:
    with _seeded(seed, variable):
        return ops.uniform(shape if like is None else like.sizes, _dtype(dtype, like), low, high)


@converts("Bernoulli")
def bernoulli(chance: Tensor, *, dtype: int | None = None, seed: float | None = None, variable: Variable) -> Tensor:
    wide = widen(chance)
    with _seeded(seed, variable):
        return core.cast(ops.rand_like(wide) < wide, _dtype(dtype, chance))


@converts("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None, variable: Variable
) -> Tensor:
    with _seeded(seed, variable):
        return core.cast(ops.multinomial(F.softmax(widen(logits)), sample_size, True), dtype_of(dtype))


@converts("Dropout", constants=(1,))
def dropout(
    x: Tensor,
    ratio: Tensor | float | None = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
    version: int,
    variable: Variable,
) -> list[Tensor]:
    if training is None or known_elements(training) == [False]:
        return [x, core.full(x.sizes, 1, DType.bool if version >= 10 else x.dtype)]
    wide = widen(x)
    rate = core.cast(scalar(ratio), wide.dtype) if isinstance(ratio, Tensor) else core.scalar(0.5, wide.dtype)
    rate = select(scalar(training), rate, 0)
    with _seeded(seed, variable):
        kept = ops.rand_like(wide) >= rate
    return [core.cast(select(kept, wide / (1 - rate), 0), x.dtype), kept]
