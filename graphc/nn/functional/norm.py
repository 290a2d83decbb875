"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.graph.sizes import Shape, product
from graphc.nn.functional.support import along, as_float, channel_axis, mean, positive, pytorch_order, shaped
from graphc.nn.functional.windows import windows
from graphc.ops.api import as_axis, as_int, public
from graphc.ops.linalg import norm
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, rebind
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating, widen, widened
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "rms_norm"]


def _centered(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A variance takes a second pass over these, so that a large mean cancels exactly."""
    return x - mean(x, axes, keepdim=True)


def _shrunk_variance(centered: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, float]:
    """The mean square times a power of four, and that power.

    Squares far below `epsilon` do not matter, so their share of the range is given to those that would overflow.
    """
    info = np.finfo(centered.dtype.numpy)
    spare = -info.minexp - info.nmant - 8 + math.frexp(min(epsilon, 1))[1] if epsilon > 0 else 0
    shrink = 0.25 ** max(spare // 2, 0)
    return mean(centered * (centered * shrink), axes, keepdim=True), shrink


@composite("inverse_deviation")
def _inverse_deviation(centered: Tensor, *, axes: tuple[int, ...], epsilon: float) -> Tensor:
    variance, shrink = _shrunk_variance(centered, axes, epsilon)
    # If it overflows all the same, NaN is a better answer than a plausible 0.
    return math.sqrt(shrink) / apply(prim.sqrt, variance + epsilon * shrink) + variance * 0


@_inverse_deviation.vjp
def _inverse_deviation_vjp(
    grad: Tensor, out: Tensor, centered: Tensor, *, axes: tuple[int, ...], epsilon: float
) -> Gradients:
    return [(centered * out) * (grad * out * out / -product(centered.sizes[axis] for axis in axes))]


@composite("standardize")
def _standardize(x: Tensor, *, axes: tuple[int, ...], epsilon: float) -> Tensor:
    centered = _centered(x, axes)
    return centered * _inverse_deviation(centered, axes=axes, epsilon=epsilon)


@_standardize.vjp
def _standardize_vjp(grad: Tensor, out: Tensor, x: Tensor, *, axes: tuple[int, ...], epsilon: float) -> Gradients:
    projected = grad - mean(grad, axes, keepdim=True) - out * mean(grad * out, axes, keepdim=True)
    return [projected * _inverse_deviation(_centered(x, axes), axes=axes, epsilon=epsilon)]


def _affine_operands(weight: Tensor | None, bias: Tensor | None, shape: Shape, x: Tensor) -> list[Tensor]:
    """The scale and the shift, each in `shape`, or neither. Paddle also takes them flattened."""
    if weight is None and bias is None:
        return []
    operands = []
    for given, neutral, what in ((weight, 1, "weight"), (bias, 0, "bias")):
        if given is None:
            operands.append(core.full(shape, neutral, x.dtype))
        else:
            expected = (product(shape),) if floating(given, what).ndim == 1 else shape
            operands.append(core.reshape(shaped(given, expected, what), shape))
    return operands


def _scale_and_shift(x: Tensor, affine: Sequence[Tensor], axis: int) -> Tensor:
    if not affine:
        return x
    weight, bias = (along(core.cast(operand, x.dtype), axis, x.ndim) for operand in affine)
    return x * weight + bias


def _ending_in(x: Tensor, normalized_shape: int | Sequence[int]) -> tuple[Tensor, int]:
    """`x`, provided that its trailing axes have this shape, and the first of those."""
    shape = tuple(as_shape(normalized_shape))
    first = floating(x).ndim - len(shape)
    if first < 0 or not shape:
        raise located(ShapeError, f"normalized_shape {list(shape)} does not name trailing axes of {x.type}")
    shape = tuple(size if wanted == -1 else wanted for size, wanted in zip(x.sizes[first:], shape, strict=True))
    return shaped(x, x.sizes[:first] + shape, "x, to end in normalized_shape,"), first


@public(aliases={"eps": "epsilon"})
@whole
def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-05,
) -> Tensor:
    """Give the trailing axes, of `normalized_shape`, zero mean and unit variance; then scale and shift."""
    x, first = _ending_in(x, normalized_shape)
    affine = _affine_operands(weight, bias, x.sizes[first:], x)
    return _layer_norm(x, *affine, first=first, epsilon=as_float(epsilon, "epsilon"))


@composite("layer_norm")
@widened
def _layer_norm(x: Tensor, *affine: Tensor, first: int, epsilon: float) -> Tensor:
    return _scale_and_shift(_standardize(x, axes=tuple(range(first, x.ndim)), epsilon=epsilon), affine, first)


@public()
@whole
def rms_norm(
    input: Tensor, normalized_shape: int | Sequence[int], weight: Tensor | None = None, eps: float = 1e-05
) -> tuple[Tensor, Tensor]:
    """Divide by the root mean square over the trailing axes, of `normalized_shape`, then scale.

    The second result is the factor `1 / sqrt(mean(input ** 2) + eps)` of each row, in at least float32.
    """
    x, first = _ending_in(input, normalized_shape)
    scale = _affine_operands(weight, None, x.sizes[first:], x)[:1]
    return _rms_norm(x, *scale, first=first, epsilon=as_float(eps, "eps"))


@composite("rms_norm")
def _rms_norm(x: Tensor, *scale: Tensor, first: int, epsilon: float) -> tuple[Tensor, Tensor]:
    factor = _inverse_deviation(widen(x), axes=tuple(range(first, x.ndim)), epsilon=epsilon)
    y = widen(x) * factor * core.cast(scale[0], factor.dtype) if scale else widen(x) * factor
    return core.cast(y, x.dtype), core.reshape(factor, x.sizes[:first])


@public()
@whole
def local_response_norm(
    x: Tensor, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW"
) -> Tensor:
    """`x / (k + alpha * m) ** beta`, where `m` is the mean square of `size` adjacent channels, padded with zeros."""
    if x.ndim < 3:
        raise located(ShapeError, f"x must have a rank of at least 3, but it is {x.type}")
    numbers = {"alpha": as_float(alpha, "alpha"), "beta": as_float(beta, "beta"), "k": as_float(k, "k")}
    return _local_response_norm(x, axis=channel_axis(x, data_format), length=positive(size, "size"), **numbers)


@composite("local_response_norm")
@widened
def _local_response_norm(x: Tensor, *, axis: int, length: int, alpha: float, beta: float, k: float) -> Tensor:
    squares = windows(x * x, range(axis, axis + 1), [length], (x.sizes[axis],), (length // 2,), [1], [1])
    return x * (k + alpha * mean(squares, [axis + 1])) ** -beta


@pytorch_order(2, Tensor | None, "weight", "bias", "epsilon")
@public(aliases={"eps": "epsilon"})
@whole
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Give each sample's groups of channels zero mean and unit variance; then scale and shift each channel."""
    axis, groups = channel_axis(x, data_format), as_int(num_groups, "num_groups")
    channels = x.sizes[axis]
    if groups < 1 or (isinstance(channels, int) and channels % groups):
        raise located(ArgumentError, f"{channels} channels cannot be split into {groups} groups")
    affine = _affine_operands(weight, bias, (channels,), x)
    return _group_norm(x, *affine, axis=axis, groups=groups, epsilon=as_float(epsilon, "epsilon"))


@composite("group_norm")
@widened
def _group_norm(x: Tensor, *affine: Tensor, axis: int, groups: int, epsilon: float) -> Tensor:
    split = core.reshape(x, (*x.sizes[:axis], groups, x.sizes[axis] // groups, *x.sizes[axis + 1 :]))
    within = tuple(other for other in range(1, split.ndim) if other != axis)
    return _scale_and_shift(core.reshape(_standardize(split, axes=within, epsilon=epsilon), x.sizes), affine, axis)


@public()
def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-05,
    data_format: str = "NCHW",
) -> Tensor:
    """Give each channel of each sample zero mean and unit variance; then scale and shift it.

    As in Paddle, it keeps no running statistics, so those arguments and `momentum` change nothing.
    """
    if not use_input_stats:
        raise located(UnsupportedError, "use_input_stats=False is not supported, since there are no running statistics")
    axis = channel_axis(x, data_format)
    affine = _affine_operands(weight, bias, (x.sizes[axis],), x)
    return _instance_norm(x, *affine, axis=axis, epsilon=as_float(eps, "eps"))


@composite("instance_norm")
@widened
def _instance_norm(x: Tensor, *affine: Tensor, axis: int, epsilon: float) -> Tensor:
    within = tuple(other for other in range(1, x.ndim) if other != axis)
    return _scale_and_shift(_standardize(x, axes=within, epsilon=epsilon), affine, axis)


def spectral_norm(weight: Tensor, u: Tensor, v: Tensor, dim: int, power_iters: int, eps: float) -> Tensor:
    """`weight` over its largest singular value, with axis `dim` as the rows. `u` and `v` start the power iteration."""
    steps, rows = as_int(power_iters, "power_iters"), floating(weight, "the weight").sizes[as_axis(dim, weight.ndim)]
    if steps < 0:
        raise located(ArgumentError, f"power_iters must be at least 0, not {steps}")
    u, v = shaped(u, [rows], "u, to match the weight,"), shaped(v, [weight.count // rows], "v, to match the weight,")
    return _spectral_norm(weight, u, v, axis=dim, steps=steps, epsilon=as_float(eps, "eps"))


@composite("spectral_norm")
@widened
def _spectral_norm(weight: Tensor, u: Tensor, v: Tensor, *, axis: int, steps: int, epsilon: float) -> Tensor:
    matrix = core.reshape(core.move_axes(weight, [axis], [0]), (*u.sizes, *v.sizes))
    u, v = core.cast(u, weight.dtype), core.cast(v, weight.dtype)
    for _ in range(steps):
        v = core.contract(u, matrix, 0, 1)
        v = v / (norm(v) + epsilon)
        u = core.contract(matrix, v, 0, 1)
        u = u / (norm(u) + epsilon)
    return weight / core.contract(core.detach(u), core.contract(matrix, core.detach(v), 0, 1), 0, 1)


@public()
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Tensor:
    """Standardise each channel, then scale and shift it.

    While training this uses the batch's mean and biased variance, and updates each running statistic in place to
    `momentum * running + (1 - momentum) * batch`. Otherwise it uses the running ones. `use_global_stats`, if it is
    given, makes that choice instead of `training`, also in a test clone or an export.

    As in Paddle, training on a single value per channel returns `x` and leaves the statistics alone.
    """
    axis = channel_axis(x, data_format)
    running = {"running_mean": running_mean, "running_var": running_var}
    channels = floating(running_mean, "running_mean").count
    x = shaped(x, (*x.sizes[:axis], channels, *x.sizes[axis + 1 :]), "x, to match running_mean,")
    trains = bool(training) if use_global_stats is None else not use_global_stats and "always"
    others = x.sizes[:axis] + x.sizes[axis + 1 :]
    may_be_single = trains and all(size == 1 for size in others if isinstance(size, int))
    result, *updated = _batch_norm(
        x,
        *_affine_operands(weight, bias, (channels,), x),
        *(shaped(floating(statistic, what), (channels,), what) for what, statistic in running.items()),
        axis=axis,
        momentum=as_float(momentum, "momentum"),
        epsilon=as_float(epsilon, "epsilon"),
        training=trains,
        updated=2,
        **({"skips_single": True} if may_be_single else {}),
    )
    if trains:
        for statistic, new in zip(running.values(), updated, strict=True):
            rebind(statistic, new)
    return result


@composite("batch_norm")
def _batch_norm(
    x: Tensor,
    *operands: Tensor,
    axis: int,
    momentum: float,
    epsilon: float,
    training: bool | str,
    updated: int,
    skips_single: bool = False,
) -> tuple[Tensor, ...]:
    """The last `updated` operands are the running statistics, and the last results their new values."""
    affine, running = operands[:-updated], [core.detach(statistic) for statistic in operands[-updated:]]
    wide, axes = widen(x), tuple(other for other in range(x.ndim) if other != axis)
    if training:
        standard = _standardize(wide, axes=axes, epsilon=epsilon)
        shrunk, shrink = _shrunk_variance(core.detach(_centered(wide, axes)), axes, epsilon)
        average, variance = mean(wide, axes, keepdim=True), shrunk / shrink
        # An empty batch has no statistics, and must not leave NaN.
        skipped = core.scalar(product(x.sizes[other] for other in axes), wide.dtype) <= int(skips_single)
        for position, (old, batch) in enumerate(zip(running, (average, variance), strict=True)):
            blend = widen(old) * momentum + core.cast(core.reshape(batch, old.sizes) * (1 - momentum), widen(old).dtype)
            running[position] = core.detach(select(skipped, old, core.cast(blend, old.dtype)))
    else:
        average, variance = (along(core.cast(statistic, wide.dtype), axis, x.ndim) for statistic in running)
        standard = (wide - average) * (1 / apply(prim.sqrt, variance + epsilon))
    y = core.cast(_scale_and_shift(standard, affine, axis), x.dtype)
    return select(skipped, x, y) if training and skips_single else y, *running
