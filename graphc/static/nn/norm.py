"""Normalisations with new parameters."""

from __future__ import annotations

from graphc.framework.initializers import Constant, Normal
from graphc.framework.parameter import Attr, ParamAttr
from graphc.graph.dtypes import DType
from graphc.nn import functional as F
from graphc.nn.functional import norm
from graphc.ops.api import as_axis
from graphc.static.nn.owner import Owner, activated, channels_of, float_input, known_size
from graphc.tracing.tensor import Tensor


def _affine(owner: Owner, size: int, scale: Attr, shift: Attr) -> tuple[Tensor | None, Tensor | None]:
    return None if scale is False else owner.weight([size], scale, Constant(1)), owner.bias([size], shift)


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Standardise each channel by the batch, or, with `is_test` or `use_global_stats`, by new running statistics."""
    channels = channels_of(float_input(input, 2), data_layout)
    owner = Owner("batch_norm", name, DType.float32 if input.dtype.is_half else input.dtype)
    scale, shift = _affine(owner, channels, param_attr, bias_attr)
    settings = {"trainable": False, "do_model_average": do_model_average_for_mean_and_var}
    mean, variance = (
        owner.weight([channels], ParamAttr(given, Constant(start), **settings))
        for start, given in enumerate((moving_mean_name, moving_variance_name))
    )
    training = not (is_test or use_global_stats)
    return activated(F.batch_norm(input, mean, variance, scale, shift, training, momentum, epsilon, data_layout), act)


def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardise each sample's groups of channels. As in Paddle, a scale or a shift needs its attribute given."""
    owner = Owner("group_norm", name, float_input(input, 2).dtype)
    scale, shift = _affine(owner, channels_of(input, data_layout), param_attr or False, bias_attr or False)
    return activated(F.group_norm(input, groups, epsilon, scale, shift, data_layout), act)


def instance_norm(
    input: Tensor, epsilon: float = 1e-5, param_attr: Attr = None, bias_attr: Attr = None, name: str | None = None
) -> Tensor:
    """Standardise each channel of each sample. As in Paddle, a scale or a shift needs its attribute given."""
    owner = Owner("instance_norm", name, float_input(input, 2).dtype)
    scale, shift = _affine(owner, known_size(input, 1), param_attr or False, bias_attr or False)
    return F.instance_norm(input, weight=scale, bias=shift, eps=epsilon)


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Attr = None,
    bias_attr: Attr = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardise each sample over the axes from `begin_norm_axis` on, then `scale` and `shift` by flat parameters."""
    owner, first = Owner("layer_norm", name, float_input(input, 1).dtype), as_axis(begin_norm_axis, input.ndim)
    size = known_size(input, *range(first, input.ndim)) if scale or shift else 0
    affine = _affine(owner, size, param_attr if scale else False, bias_attr if shift else False)
    return activated(F.layer_norm(input, input.shape[first:], *affine, epsilon), act)


def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Tensor:
    """`weight` over its largest singular value, as `nn.SpectralNorm` estimates it."""
    owner, dim = Owner("spectral_norm", name, float_input(weight, 1).dtype), as_axis(dim, weight.ndim)
    sizes = known_size(weight, dim), known_size(weight, *(axis for axis in range(weight.ndim) if axis != dim))
    u, v = (owner.weight([size], ParamAttr(trainable=False), Normal(0, 1)) for size in sizes)
    return norm.spectral_norm(weight, u, v, dim, power_iters, eps)
