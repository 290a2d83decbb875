"""Convolution, pooling, normalisation, resizing and the other layers of a network."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import graphc
from graphc.graph.dtypes import DType
from graphc.nn import functional as F
from graphc.nn.functional.norm import spectral_norm
from graphc.nn.functional.support import along, one_of, take
from graphc.nn.functional.windows import FORMATS, spatial_axes
from graphc.ops.manipulation.arguments import as_operand
from graphc.paddle_models.operators.reductions import matmul_with_flatten
from graphc.paddle_models.operators.registry import convert_as_they_are, convert_each, converts
from graphc.paddle_models.values import integers, plain
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.tensor import Tensor

Ints = Sequence[int]


def _is_last(data_format: str) -> bool:
    """Whether the channels are. Paddle's ops spell a format with any rank, or as "AnyLayout"."""
    return data_format.endswith("C") and data_format != "NC"


def _format(x: Tensor, data_format: str) -> str:
    return FORMATS[x.ndim - 2][_is_last(data_format)]


def _padding(paddings: Ints, algorithm: str) -> Any:
    return list(paddings) if algorithm == "EXPLICIT" else algorithm


@converts("conv2d", "depthwise_conv2d", "conv3d")
def conv(
    x: Tensor,
    weight: Tensor,
    *,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    groups: int,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    function = F.conv2d if x.ndim == 4 else F.conv3d
    padding = _padding(paddings, padding_algorithm)
    return function(x, weight, None, strides, padding, dilations, groups, _format(x, data_format))


@converts("depthwise_conv2d_bias", "depthwise_conv3d_bias")
def conv_with_bias(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    groups: int,
    padding_algorithm: str,
    data_format: str,
) -> Tensor:
    function = F.conv2d if x.ndim == 4 else F.conv3d
    padding = _padding(paddings, padding_algorithm)
    return function(x, weight, bias, strides, padding, dilations, groups, _format(x, data_format))


@converts("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    output_size: Any = None,
    *,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    groups: int,
    output_padding: Ints = (),
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    size = integers(output_size) or None
    function: Callable[..., Tensor] = F.conv2d_transpose if x.ndim == 4 else F.conv3d_transpose
    return function(
        x,
        weight,
        stride=strides,
        padding=_padding(paddings, padding_algorithm),
        output_padding=0 if size else output_padding or 0,
        dilation=dilations,
        groups=groups,
        output_size=size,
        data_format=_format(x, data_format),
    )


@converts("pool2d", "pool3d")
def pool(
    x: Tensor,
    kernel_size: Any,
    strides: Ints,
    paddings: Ints,
    pooling_type: str,
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
    exclusive: bool = True,
    padding_algorithm: str = "EXPLICIT",
    data_format: str = "NCHW",
) -> Tensor:
    name = f"{one_of(pooling_type, ('avg', 'max'), 'pooling_type')}_pool{x.ndim - 2}d"
    kernel, options = integers(kernel_size), {"data_format": _format(x, data_format)}
    result: Tensor
    if not (global_pooling or adaptive):
        counting = {"exclusive": exclusive} if pooling_type == "avg" else {}
        padding = _padding(paddings, padding_algorithm)
        result = getattr(F, name)(x, kernel, strides, padding, ceil_mode=ceil_mode, **counting, **options)
    elif pooling_type == "avg":
        result = getattr(F, f"adaptive_{name}")(x, 1 if global_pooling else kernel, **options)
    else:
        channels = [x.ndim - 1 if _is_last(data_format) else 1]
        result = getattr(F, f"adaptive_{name}")(core.move_axes(x, channels, [1]), 1 if global_pooling else kernel)
        result = core.move_axes(result, [1], channels)
    return result


@converts("max_pool2d_with_index", "max_pool3d_with_index")
def max_pool_with_index(
    x: Tensor,
    kernel_size: Ints,
    strides: Ints,
    paddings: Ints,
    global_pooling: bool,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> Any:
    if global_pooling or adaptive:
        return getattr(F, f"adaptive_max_pool{x.ndim - 2}d")(x, 1 if global_pooling else kernel_size, True)
    return getattr(F, f"max_pool{x.ndim - 2}d")(x, kernel_size, strides, paddings, True, ceil_mode)


@converts("batch_norm", "sync_batch_norm")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Tensor:
    trains = not use_global_stats and (trainable_statistics or not is_test)
    layout = "NHWC" if _is_last(data_format) else "NCHW"
    return F.batch_norm(x, mean, variance, scale, bias, trains, momentum, epsilon, layout)


@converts("dropout")
def dropout(x: Tensor, seed_tensor: Tensor | None, p: Any, is_test: bool, mode: str = "downgrade_in_infer") -> Tensor:
    return F.dropout(x, plain(p), training=not is_test, mode=mode.replace("downgrade", "downscale"))


@converts("embedding")
def embedding(ids: Tensor, weight: Tensor, padding_idx: int = -1) -> Tensor:
    return F.embedding(ids, weight, None if padding_idx == -1 else padding_idx)


@converts("fc")
def fc(x: Tensor, weight: Tensor, bias: Tensor | None, in_num_col_dims: int, activation_type: str = "") -> Tensor:
    y = matmul_with_flatten(x, weight, in_num_col_dims)
    y = y if bias is None else y + bias.flatten()
    return F.relu(y) if one_of(activation_type, ("", "relu"), "activation_type") else y


@converts("affine_channel")
def affine_channel(x: Tensor, scale: Tensor, bias: Tensor, data_layout: str) -> Tensor:
    axis = x.ndim - 1 if _is_last(data_layout) else 1
    return x * along(scale, axis, x.ndim) + along(bias, axis, x.ndim)


@converts("pad3d")
def pad3d(x: Tensor, paddings: Any, mode: str, pad_value: float, data_format: str) -> Tensor:
    amounts = integers(paddings)
    if x.ndim == 4:  # The older `pad2d` starts at the top, not at the left.
        amounts, mode = amounts[2:] + amounts[:2], mode.replace("edge", "replicate")
    return F.pad(x, amounts, mode, pad_value, _format(x, data_format))


def _resize(
    mode: str,
    x: Tensor,
    out_size: Tensor | None = None,
    size_tensor: Sequence[Tensor] | None = None,
    scale_tensor: Tensor | None = None,
    *,
    interp_method: str,
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: float | Sequence[float] = 0,
    align_corners: bool = True,
    align_mode: int = 1,
    data_format: str = "NCHW",
) -> Tensor:
    """Before the `_v2` ops, `scale` was one number, which chose only the size of the result."""
    rank, is_last = x.ndim - 2, _is_last(data_format)
    factors = list(scale[:rank]) if isinstance(scale, Sequence) else [scale] * rank
    size = integers(size_tensor or out_size)
    options: dict[str, Any] = {"size": size or [out_d, out_h, out_w][-rank:]}
    if not size and (scale_tensor is not None or min(factors, default=0) > 0):
        is_old = not isinstance(scale, Sequence)
        options = {"scale_factor": factors if scale_tensor is None else scale_tensor, "recompute_scale_factor": is_old}
    layout = ("NWC" if is_last else "NCW") if rank == 1 else _format(x, data_format)
    rounds = mode == "nearest" and align_corners
    y = F.interpolate(
        x, mode=mode, align_corners=align_corners and not rounds, align_mode=align_mode, data_format=layout, **options
    )
    if not rounds:
        return y
    for axis in spatial_axes(x, is_last):
        given, count = (core.cast(as_operand(z.sizes[axis] - 1), DType.float32) for z in (x, y))
        sources = core.cast(core.iota(y.sizes[axis]), DType.float32) * (given / maximum(count, 1)) + 0.5
        x = take(x, axis, core.cast(sources, DType.int64))
    return x


convert_as_they_are(F, "channel_shuffle grid_sample label_smooth pixel_shuffle pixel_unshuffle")
convert_each(
    **{
        f"{mode}_interp": functools.partial(_resize, mode)
        for mode in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
    },
    legacy_bilinear_interp=functools.partial(_resize, "bilinear"),
    legacy_nearest_interp=functools.partial(_resize, "nearest"),
    affine_grid=lambda theta, shape, align_corners=True: F.affine_grid(theta, integers(shape), align_corners),
    bilinear=lambda x, y, weight, bias: F.bilinear(x, y, weight, bias),
    cross_entropy_with_softmax=lambda x, label, soft_label, ignore_index, axis, use_softmax=True: (
        F.softmax(x, axis) if use_softmax else x,
        F.softmax_with_cross_entropy(x if use_softmax else graphc.log(x), label, soft_label, ignore_index, axis=axis),
    ),
    flash_attn=lambda q, k, v, seed, mask, dropout, causal, return_softmax, is_test, rng_name: (
        F.scaled_dot_product_attention(q, k, v, mask, dropout, causal, not is_test)
    ),
    group_norm=lambda x, scale, bias, epsilon, groups, data_format="NCHW": F.group_norm(
        x, groups, epsilon, scale, bias, "NHWC" if _is_last(data_format) else "NCHW"
    ),
    instance_norm=lambda x, scale, bias, epsilon: F.instance_norm(x, weight=scale, bias=bias, eps=epsilon),
    layer_norm=lambda x, scale, bias, epsilon, begin_norm_axis: F.layer_norm(
        x, x.shape[begin_norm_axis:], scale, bias, epsilon
    ),
    linear_v2=lambda x, weight, bias, transpose_weight=False: graphc.matmul(x, weight, False, transpose_weight) + bias,
    lookup_table=lambda ids, weight, padding_idx: embedding(ids.squeeze(-1), weight, padding_idx),
    lrn=lambda x, n, k, alpha, beta, data_format="NCHW": F.local_response_norm(
        x, n, alpha * n, beta, k, _format(x, data_format)
    ),
    rms_norm=lambda x, scale, normalized_shape, epsilon: F.rms_norm(x, normalized_shape, scale, epsilon),
    spectral_norm=lambda weight, u, v, dim, power_iters, eps: spectral_norm(weight, u, v, dim, power_iters, eps),
    unpool=lambda x, indices, output_size, ksize, strides, padding, data_format: F.max_unpool2d(
        x, indices, ksize, strides, padding, data_format, integers(output_size)
    ),
)
