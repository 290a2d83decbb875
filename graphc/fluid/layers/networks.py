"""Placeholders, layers with parameters, activations and losses."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from graphc import static
from graphc.framework.defaults import enable_static
from graphc.framework.parameter import Attr
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import UnsupportedError, located
from graphc.nn import functional as F
from graphc.nn.functional import (
    elu,
    gelu,
    log_loss,
    relu,
    sequence_mask,
    sigmoid,
    softmax_with_cross_entropy,
    softplus,
    softsign,
    square_error_cost,
)
from graphc.nn.functional import log_sigmoid as logsigmoid
from graphc.nn.functional.support import one_of
from graphc.ops.api import public
from graphc.ops.manipulation.arguments import at_least_1d
from graphc.static import create_global_var, create_parameter
from graphc.static.nn import batch_norm, conv2d, conv2d_transpose, layer_norm
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.precision import divide_by_counts
from graphc.tracing.random_bits import drawing_from
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "accuracy", "auc", "batch_norm", "conv2d", "conv2d_transpose", "create_global_var", "create_parameter",
    "cross_entropy", "data", "dropout", "elu", "embedding", "fc", "gelu", "huber_loss", "l2_normalize", "label_smooth",
    "layer_norm", "leaky_relu", "log_loss", "logsigmoid", "one_hot", "pool2d", "rank_loss", "relu", "sequence_mask",
    "sigmoid", "sigmoid_cross_entropy_with_logits", "softmax", "softmax_with_cross_entropy", "softplus", "softsign",
    "square_error_cost",
]
# fmt: on


def placeholder(name: str, shape: Sequence[int | None], dtype: DTypeLike = "float32", lod_level: int = 0) -> Tensor:
    """`static.data`, which turns static mode on if it is off."""
    if lod_level:  # Paddle 1 would feed it sequences of several lengths.
        raise located(UnsupportedError, f"lod_level={lod_level} is not supported")
    if in_dynamic_mode():
        enable_static()
    static.default_main_program().is_of_paddle_1 = True
    return static.data(name, shape, dtype)


def unchecked(shape: Sequence[int | None]) -> Sequence[int | None]:
    """Paddle 1 did not check these feeds, and text models give a `[-1, length, 1]` any length up to that."""
    return [-1, -1, 1] if len(shape) == 3 and shape[0] in (-1, None) and shape[2] == 1 else shape


def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: DTypeLike = "float32",
    lod_level: int = 0,
    stop_gradient: bool = True,
) -> Tensor:
    """A placeholder. It gets a first axis for the batch, unless one of its sizes is free already."""
    is_fixed = all(size is not None and size >= 0 for size in shape)
    x = placeholder(name, [-1, *shape] if append_batch_size and is_fixed else unchecked(shape), dtype, lod_level)
    x.stop_gradient = stop_gradient
    return x


def fc(
    input: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    return static.nn.fc(input, size, num_flatten_dims, param_attr, bias_attr, act, name)


def _ids(x: Tensor) -> Tensor:
    return core.reshape(x, x.sizes[:-1]) if x.ndim > 1 and x.sizes[-1] == 1 else x


def embedding(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`static.nn.embedding`, whose rows take the place of the ids' last axis."""
    return static.nn.embedding(_ids(input), *args, **kwargs)


@public()
def one_hot(input: Tensor, depth: int) -> Tensor:
    return F.one_hot(_ids(input), depth)


@public()
def softmax(input: Tensor, use_cudnn: bool = False, name: str | None = None, axis: int = -1) -> Tensor:
    return F.softmax(input, axis)


@public()
def dropout(
    x: Tensor,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Tensor:
    mode = dropout_implementation.replace("downgrade", "downscale")
    with drawing_from(seed):
        return F.dropout(x, dropout_prob, training=not is_test, mode=mode)


@public()
def pool2d(
    input: Tensor,
    pool_size: Any = -1,
    pool_type: str = "max",
    pool_stride: Any = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Tensor:
    is_max = one_of(pool_type, ("max", "avg"), "pool_type") == "max"
    if global_pooling:
        return (input.max if is_max else input.mean)([2, 3] if data_format == "NCHW" else [1, 2], keepdim=True)
    window, settings = (pool_size, pool_stride, pool_padding), {"ceil_mode": ceil_mode, "data_format": data_format}
    pool: Any = F.max_pool2d if is_max else functools.partial(F.avg_pool2d, exclusive=exclusive)
    return cast(Tensor, pool(input, *window, **settings))


@public()
def cross_entropy(input: Tensor, label: Tensor, soft_label: bool = False, ignore_index: int = -100) -> Tensor:
    """The loss of each row of probabilities, with a last axis of size 1."""
    loss = F.cross_entropy(input, label, None, ignore_index, "none", soft_label, use_softmax=False)
    return core.reshape(loss, (*input.sizes[:-1], 1))


@public()
def sigmoid_cross_entropy_with_logits(
    x: Tensor, label: Tensor, ignore_index: int = -100, name: str | None = None, normalize: bool = False
) -> Tensor:
    """The loss of each element, or 0 where the label is `ignore_index`. `normalize` divides by the others' number."""
    counted = label != ignore_index
    loss = select(counted, F.binary_cross_entropy_with_logits(x, label, reduction="none"), 0)
    return divide_by_counts(loss, maximum(counted.sum(), 1)) if normalize else loss


@public()
def leaky_relu(x: Tensor, alpha: float = 0.02) -> Tensor:
    return F.leaky_relu(x, alpha)


@public()
def l2_normalize(x: Tensor, axis: int, epsilon: float = 1e-12) -> Tensor:
    return x * (x.square().sum(axis, keepdim=True) + epsilon).rsqrt()


@public()
def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, dtype: DTypeLike = "float32"
) -> Tensor:
    return F.label_smooth(label.astype(dtype), prior_dist, epsilon)


@public()
def huber_loss(input: Tensor, label: Tensor, delta: float) -> Tensor:
    return F.smooth_l1_loss(input, label, "none", delta)


@public()
def rank_loss(label: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """RankNet's: `label` is the probability that `left` ranks higher."""
    return F.binary_cross_entropy_with_logits(left - right, label, reduction="none")


def auc(input: Tensor, label: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor, list[Tensor]]:
    """`static.auc`, whose two areas have the shape [1]."""
    overall, recent, counts = static.auc(input, label, *args, **kwargs)
    return at_least_1d(overall), at_least_1d(recent), counts


def accuracy(
    input: Tensor, label: Tensor, k: int = 1, correct: Tensor | None = None, total: Tensor | None = None
) -> Tensor:
    return at_least_1d(static.accuracy(input, label, k, correct, total))
