"""Normalisation."""

from __future__ import annotations

from typing import cast

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.nn import functional as F
from graphc.nn.functional.support import along, mean, shaped
from graphc.onnx.operators.registry import converts
from graphc.onnx.tensors import dtype_of
from graphc.ops import math as ops
from graphc.ops.api import as_axis
from graphc.tracing import core
from graphc.tracing.arithmetic import select, widest
from graphc.tracing.precision import widen, widened
from graphc.tracing.tensor import Tensor


@converts("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
    version: int,
    outputs: int,
) -> list[Tensor]:
    if version < 14 and outputs > 1:
        raise located(UnsupportedError, "training mode needs opset 14 or later")
    wide, running = widen(x), [core.detach(running_mean), core.detach(running_variance)]
    scale, bias, average, variance = (core.cast(vector, wide.dtype) for vector in (scale, bias, *running))
    axis, updated = min(1, x.ndim - 1), []
    if training_mode:
        others = [other for other in range(x.ndim) if other != axis]
        average = mean(wide, others)
        variance = mean(ops.square(wide - along(average, axis, x.ndim)), others)
        for old, new in zip(running, (average, variance), strict=True):
            updated.append(old * momentum + core.cast(new, old.dtype) * (1 - momentum))
    # At inference both depend on the parameters alone, so they are computed once and not in every run.
    factor = scale / ops.sqrt(variance + epsilon)
    shift = bias - average * factor
    if spatial:  # Before opset 9, they may have an element for each one of a sample.
        factor, shift = along(factor, axis, x.ndim), along(shift, axis, x.ndim)
    return [core.cast(wide * factor + shift, x.dtype), *updated]


@converts("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, stash_type: int
) -> list[Tensor]:
    axes, stash = range(as_axis(axis, x.ndim), x.ndim), dtype_of(stash_type)
    wide = core.cast(x, widest(widest(x.dtype, stash), DType.float32))
    y = F.layer_norm(wide, x.sizes[axes[0] :], epsilon=epsilon) * scale  # type: ignore[arg-type]
    average = mean(wide, axes, keepdim=True)
    inverse_deviation = ops.rsqrt(mean(ops.square(wide - average), axes, keepdim=True) + epsilon)
    statistics = [core.cast(statistic, stash) for statistic in (average, inverse_deviation)]
    return [core.cast(y if bias is None else y + bias, x.dtype), *statistics]


@converts("InstanceNormalization")
@widened
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    if (source := _before_grouping(x)) is None:
        return F.instance_norm(x, weight=scale, bias=bias, eps=epsilon)
    groups, channels = cast(int, x.sizes[1]), source.sizes[1]
    weight, shift = (
        core.reshape(core.broadcast(along(shaped(z, [groups], name), 0, 2), (groups, channels // groups)), (channels,))
        for name, z in (("scale", scale), ("B", bias))
    )
    return core.reshape(F.group_norm(source, groups, epsilon, weight, shift), x.sizes)


def _before_grouping(x: Tensor) -> Tensor | None:
    """The images that `x` is a reshape of, if this is how exporters spell group normalisation.

    Their own axes can then keep their order in memory, which one that merges channels and pixels cannot.
    """
    op = None if x.is_eager else x.value.producer
    if op is None or op.kind is not prim.reshape or x.ndim != 3:
        return None
    source = Tensor(op.inputs[0])
    if source.ndim not in (4, 5) or source.sizes[0] != x.sizes[0]:
        return None
    channels, groups = source.sizes[1], x.sizes[1]
    is_even = isinstance(channels, int) and isinstance(groups, int) and groups > 0 and channels % groups == 0
    return source if is_even else None


@converts("LpNormalization")
@widened
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    if p not in (1, 2):
        raise located(ArgumentError, f"p must be 1 or 2, not {p}")
    total = core.reduce(abs(x) if p == 1 else x * x, "add", [as_axis(axis, x.ndim)], keepdim=True)
    total = select(total == 0, 1, total)
    return x / (total if p == 1 else ops.sqrt(total))


@converts("LRN")
@widened
def local_response_normalization(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    squares = core.pad_axis(x * x, 1, (size - 1) // 2, x.sizes[1] + size - 1)
    return x / (core.reduce(core.window(squares, 1, size), "add", [2]) * (alpha / size) + bias) ** beta
