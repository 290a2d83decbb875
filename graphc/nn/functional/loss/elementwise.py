"""Elementwise losses. Labels that are probabilities get no gradient, as in Paddle."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.nn.functional.activation import log_sigmoid
from graphc.nn.functional.support import REDUCTIONS, as_float, mean, one_of, reduced, shaped
from graphc.ops.api import public
from graphc.ops.probabilities import sigmoid
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, promote, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widen, widened
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "gaussian_nll_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "mse_loss",
    "multi_label_soft_margin_loss",
    "poisson_nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "square_error_cost",
]


def _log(x: Tensor) -> Tensor:
    return apply(prim.log, x)


def _paired(x: Tensor, label: Tensor, what: str = "input") -> tuple[Tensor, Tensor]:
    """A prediction and its label, which must have the same shape, in one dtype."""
    return promote(floating(x, what), shaped(floating(label, "label"), x.sizes, "label"))


@public()
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """`(input - label) ** 2`."""
    return mse_loss(input, label, "none")


@public(aliases={"target": "label"})
def mse_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """`(input - label) ** 2`, reduced by "mean", "sum" or "none"."""
    return _mse_loss(*promote(input, label), reduction=one_of(reduction, REDUCTIONS, "reduction"))


@composite("mse_loss")
@widened
def _mse_loss(x: Tensor, label: Tensor, *, reduction: str) -> Tensor:
    error = x - label
    return reduced(error * error, reduction)


@public(aliases={"target": "label"})
def l1_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """`abs(input - label)`, reduced by "mean", "sum" or "none"."""
    return _l1_loss(*promote(input, label), reduction=one_of(reduction, REDUCTIONS, "reduction"))


@composite("l1_loss")
@widened
def _l1_loss(x: Tensor, label: Tensor, *, reduction: str) -> Tensor:
    return reduced(abs(x - label), reduction)


@public(aliases={"target": "label"})
def smooth_l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True
) -> Tensor:
    """Huber loss: half the squared error up to `delta`, linear beyond. Without `is_huber`, it is over `delta`."""
    delta, reduction = as_float(delta, "delta"), one_of(reduction, REDUCTIONS, "reduction")
    if delta < 0:
        raise located(ArgumentError, f"delta must not be negative, but it is {delta}")
    return _smooth_l1_loss(*_paired(input, label), delta=delta, huber=bool(is_huber), reduction=reduction)


@composite("smooth_l1_loss")
@widened
def _smooth_l1_loss(x: Tensor, label: Tensor, *, delta: float, huber: bool, reduction: str) -> Tensor:
    error = x - label
    if not huber and delta == 0:
        return reduced(abs(error), reduction)
    losses = select(abs(error) <= delta, 0.5 * (error * error), delta * (abs(error) - 0.5 * delta))
    return reduced(losses if huber else losses / delta, reduction)


@public(aliases={"target": "label"})
def kl_div(input: Tensor, label: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`label * (log(label) - input)` for log-probabilities `input`; with `log_target`, `label` is a logarithm too.

    Beside the usual reductions, "batchmean" divides the sum by the size of the first axis.
    """
    reduction = one_of(reduction, (*REDUCTIONS, "batchmean"), "reduction")
    return _kl_div(*_paired(input, label), log_target=bool(log_target), reduction=reduction)


@composite("kl_div")
@widened
def _kl_div(x: Tensor, label: Tensor, *, log_target: bool, reduction: str) -> Tensor:
    label = core.detach(label)
    losses = apply(prim.exp, label) * (label - x) if log_target else select(label <= 0, 0, label * (_log(label) - x))
    if reduction == "batchmean":
        return core.reduce(losses, "add") / (x.sizes[0] if x.ndim else 1)
    return reduced(losses, reduction)


@public()
def log_loss(input: Tensor, label: Tensor, epsilon: float = 0.0001) -> Tensor:
    """`-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)`."""
    return _log_loss(*_paired(input, label), epsilon=as_float(epsilon, "epsilon"))


@composite("log_loss")
@widened
def _log_loss(x: Tensor, label: Tensor, *, epsilon: float) -> Tensor:
    label = core.detach(label)
    return -label * _log(x + epsilon) - (1 - label) * _log(1 - x + epsilon)


def _weighted_by(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * floating(weight, "weight")


@public(aliases={"target": "label"})
def binary_cross_entropy(input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean") -> Tensor:
    """`-weight * (label * log(input) + (1 - label) * log(1 - input))`, with each logarithm at least -100.

    An input outside [0, 1] raises.
    """
    x, label = _paired(input, label)
    return reduced(_weighted_by(_binary_cross_entropy(x, core.detach(label)), weight), reduction)


@composite("binary_cross_entropy")
@widened
def _binary_cross_entropy(x: Tensor, label: Tensor) -> Tensor:
    low, high = core.reduce(x, "min"), core.reduce(x, "max")
    message = "input must hold probabilities between 0 and 1, not {}"
    x = core.check(x, ~((low >= 0) & (high <= 1)), "value", message, select(low < 0, low, high))
    return (label - 1) * maximum(apply(prim.log1p, -x), -100) - label * maximum(_log(x), -100)


@_binary_cross_entropy.vjp
@widened
def _binary_cross_entropy_vjp(grad: Tensor, out: Tensor, x: Tensor, label: Tensor) -> Gradients:
    return [grad * (x - label) / maximum(x * (1 - x), 1e-12)]


@public(aliases={"input": "logit", "target": "label"})
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(logit), ...)`, accurate for any logit. `pos_weight` scales the positive term."""
    x, label = _paired(logit, label, "logit")
    positive = [] if pos_weight is None else [core.cast(floating(pos_weight, "pos_weight"), x.dtype)]
    return reduced(_weighted_by(_logistic_loss(x, label, *positive), weight), reduction)


@composite("logistic_loss")
@widened
def _logistic_loss(x: Tensor, label: Tensor, *pos_weight: Tensor) -> Tensor:
    label = core.detach(label)
    positive = label * core.detach(pos_weight[0]) if pos_weight else label
    return -(positive * log_sigmoid(x) + (1 - label) * log_sigmoid(-x))


@public()
def soft_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-label * input))`, for labels of 1 and -1."""
    x, label = _paired(input, core.cast(label, input.dtype))
    return reduced(-log_sigmoid(label * x), reduction)


@public()
def multi_label_soft_margin_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """The mean of `binary_cross_entropy_with_logits` over the last axis, the classes. The labels get a gradient too."""
    x, label = map(widen, _paired(input, core.cast(label, input.dtype)))
    losses = _weighted_by(-(label * log_sigmoid(x) + (1 - label) * log_sigmoid(-x)), weight)
    dtype = input.dtype if input.dtype.is_half else losses.dtype
    return reduced(core.cast(mean(losses, range(losses.ndim)[-1:]), dtype), reduction)


@public()
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, times the wrong class's probability to the power `gamma`, over `normalizer`.

    Positive labels are weighted by `alpha`, and negative ones by `1 - alpha`.
    """
    losses = _focal(*_paired(logit, label, "logit"), alpha=as_float(alpha, "alpha"), gamma=as_float(gamma, "gamma"))
    if normalizer is not None and floating(normalizer, "normalizer").ndim > 1:
        raise located(ShapeError, f"normalizer must have at most one axis, but it is {normalizer.type}")
    return reduced(losses if normalizer is None else losses / normalizer, reduction)


@composite("sigmoid_focal_loss")
@widened
def _focal(x: Tensor, label: Tensor, *, alpha: float, gamma: float) -> Tensor:
    label = core.detach(label)
    wrong = label * sigmoid(-x) + (1 - label) * sigmoid(x)
    # With a gamma below 1, the power has no derivative where the sigmoid underflows.
    focus = select(wrong == 0, 0.0**gamma, select(wrong == 0, 1, wrong) ** gamma)
    return (alpha * label + (1 - alpha) * (1 - label)) * focus * _logistic_loss(x, label)


@public()
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: str = "mean",
) -> Tensor:
    """`rate - label * log(rate)`, where `input` is the rate or its logarithm. `full` adds Stirling's `log(label!)`."""
    if not (epsilon := as_float(epsilon, "epsilon")) > 0:
        raise located(ArgumentError, f"epsilon must be positive, not {epsilon}")
    x, label = _paired(input, label)
    return reduced(_poisson_nll(x, label, log_input=bool(log_input), full=bool(full), epsilon=epsilon), reduction)


@composite("poisson_nll_loss")
@widened
def _poisson_nll(x: Tensor, label: Tensor, *, log_input: bool, full: bool, epsilon: float) -> Tensor:
    losses = apply(prim.exp, x) - label * x if log_input else x - label * _log(x + epsilon)
    if not full:
        return losses
    n = maximum(label, 1)
    return losses + select(label > 1, n * _log(n) - n + 0.5 * _log(2 * math.pi * n), 0)


@public()
def gaussian_nll_loss(
    input: Tensor, label: Tensor, variance: Tensor, full: bool = False, epsilon: float = 1e-06, reduction: str = "mean"
) -> Tensor:
    """`(log(variance) + (input - label) ** 2 / variance) / 2`, and with `full` the constant term too.

    `variance` may have 1 or nothing for the last axis. It counts as at least `epsilon`, and raises below 0.
    """
    x, label = promote(floating(input, "input"), floating(label, "label"))
    variance = core.insert_axes(variance, [variance.ndim]) if variance.ndim == input.ndim - 1 else variance
    is_shared = input.ndim > 0 and variance.sizes[-1:] == (1,)
    variance = shaped(floating(variance, "variance"), (*input.sizes[:-1], 1) if is_shared else input.sizes, "variance")
    losses = _gaussian_nll(
        x, label, core.cast(variance, x.dtype), full=bool(full), epsilon=as_float(epsilon, "epsilon")
    )
    return reduced(losses, reduction)


@composite("gaussian_nll_loss")
@widened
def _gaussian_nll(x: Tensor, label: Tensor, variance: Tensor, *, full: bool, epsilon: float) -> Tensor:
    least = core.reduce(core.detach(variance), "min")
    variance = core.check(variance, least < 0, "value", "variance must not be negative, but it holds {}", least)
    # A variance below epsilon keeps its gradient, or it could never grow again.
    variance = select(variance < epsilon, variance - core.detach(variance) + epsilon, variance)
    losses = 0.5 * (_log(variance) + (x - label) * (x - label) / variance)
    return losses + 0.5 * math.log(2 * math.pi) if full else losses
