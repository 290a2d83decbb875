"""Convolutions with their pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.fluid import layers
from graphc.graph.errors import ArgumentError, located
from graphc.tracing.tensor import Tensor

__all__ = ["img_conv_group", "simple_img_conv_pool"]


def simple_img_conv_pool(
    input: Tensor,
    num_filters: int,
    filter_size: Any,
    pool_size: Any,
    pool_stride: Any,
    pool_padding: Any = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    **settings: Any,
) -> Tensor:
    """The `settings` are `conv2d`'s, of which those of the window start with `conv_`."""
    own = {name.removeprefix("conv_"): item for name, item in settings.items()}
    convolved = layers.conv2d(input, num_filters, filter_size, **own)
    return layers.pool2d(convolved, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


def img_conv_group(
    input: Tensor,
    conv_num_filter: Sequence[int],
    pool_size: Any,
    conv_padding: Any = 1,
    conv_filter_size: Any = 3,
    conv_act: str | None = None,
    param_attr: Any = None,
    conv_with_batchnorm: Any = False,
    conv_batchnorm_drop_rate: Any = 0.0,
    pool_stride: Any = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Tensor:
    """A convolution for each number of filters. A setting is for all of them, or a list with an item for each."""
    count = len(conv_num_filter)
    settings = conv_padding, conv_filter_size, param_attr, conv_with_batchnorm, conv_batchnorm_drop_rate
    lists = [item if isinstance(item, list | tuple) else [item] * count for item in settings]
    if lengths := set(map(len, lists)) - {count}:
        raise located(ArgumentError, f"a setting has {min(lengths)} items for {count} convolutions")
    for filters, padding, size, attr, is_normalised, rate in zip(conv_num_filter, *lists, strict=True):
        input = layers.conv2d(
            input, filters, size, padding=padding, param_attr=attr, act=None if is_normalised else conv_act
        )
        if is_normalised:
            input = layers.batch_norm(input, act=conv_act)
            input = layers.dropout(input, rate) if rate else input
    return layers.pool2d(input, pool_size, pool_type, pool_stride)
