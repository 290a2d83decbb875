"""Losses over classes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Shape, Size, product
from graphc.nn.functional.common import linear
from graphc.nn.functional.support import REDUCTIONS, along, as_float, mean, one_of, reduced, shaped
from graphc.ops.api import as_axis, as_int, checked_index, public
from graphc.ops.manipulation.positions import true_positions
from graphc.ops.probabilities import log_softmax, shifted_exponentials, softmax
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating, widened, working_dtype
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["adaptive_log_softmax_with_loss", "cross_entropy", "dice_loss", "nll_loss", "softmax_with_cross_entropy"]


def _resized(x: Tensor, axis: int, *size: Size) -> Shape:
    return (*x.sizes[:axis], *size, *x.sizes[axis + 1 :])


def _hard_labels(scores: Tensor, label: Tensor, axis: int, ignore_index: int) -> tuple[Tensor, Tensor]:
    """The label in the shape of `scores`, with 1 or no class axis; and the checked classes, 0 where it is ignored."""
    if not label.dtype.is_integer:
        raise located(DTypeError, f"label must hold integer classes, not {label.dtype.label}")
    shape = _resized(scores, axis, 1) if label.ndim == scores.ndim else _resized(scores, axis)
    label = shaped(label, shape, "label")
    classes = checked_index(_clear_ignored(label, ignored=ignore_index), scores.sizes[axis], "label", negative=False)
    return label, classes


@composite("clear_ignored")
def _clear_ignored(label: Tensor, *, ignored: int) -> Tensor:
    return select(label == ignored, 0, label)


def _class_weights(weight: Tensor | None, scores: Tensor, axis: int) -> list[Tensor]:
    return [] if weight is None else [shaped(floating(weight, "weight"), [scores.sizes[axis]], "weight")]


def _pick(scores: Tensor, classes: Tensor, axis: int) -> Tensor:
    """Each row's score for its class. Unlike a gather, this fuses with the row's softmax and has a dense gradient."""
    return core.reduce(select(core.positions(scores.sizes, axis) == classes, scores, 0), "add", [axis], keepdim=True)


@composite("softmax_loss")
def _softmax_loss(logits: Tensor, classes: Tensor, *, axis: int) -> Tensor:
    shifted, _, total = shifted_exponentials(logits, axis)
    return apply(prim.log, total) - _pick(shifted, classes, axis)


@_softmax_loss.vjp
def _softmax_loss_vjp(grad: Tensor, out: Tensor, logits: Tensor, classes: Tensor, *, axis: int) -> Gradients:
    chosen = core.cast(core.positions(logits.sizes, axis) == classes, logits.dtype)
    # An ignored row may be masked throughout, and so have a softmax of NaN.
    slopes = softmax(logits, axis) - chosen
    return [select((grad == 0) & (slopes != slopes), 0, slopes) * grad]


def _weighted(losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    """Reduce weighted losses. Their mean is over the total weight, and is 0 where that is."""
    if reduction != "mean":
        return reduced(losses, reduction)
    total = core.reduce(weights, "add")
    return core.reduce(losses, "add") / select(total == 0, 1, total)


@composite("cross_entropy")
@widened
def _cross_entropy(
    scores: Tensor,
    label: Tensor,
    classes: Tensor,
    *weight: Tensor,
    axis: int,
    kind: str,
    ignored: int,
    reduction: str,
) -> Tensor:
    """The loss of hard labels. `kind` says what the scores are: "logits", "probabilities" or "logarithms"."""
    counted, classes = (core.reshape(x, _resized(scores, axis, 1)) for x in (label != ignored, classes))
    if kind == "logits":
        losses = _softmax_loss(scores, classes, axis=axis)
    elif kind == "probabilities":
        losses = -apply(prim.log, select(counted, _pick(scores, classes, axis), 1))
    else:
        losses = -_pick(scores, classes, axis)
    losses, weights = select(counted, losses, 0), core.cast(counted, scores.dtype)
    if weight:
        weights = weights * core.cast(core.gather(weight[0], classes), scores.dtype)
        losses = losses * weights
    losses = core.reshape(losses, label.sizes)
    # Paddle's cross_entropy counts the rows with a negative ignore_index in an unweighted mean; its nll_loss does not.
    if weight or ignored >= 0 or kind == "logarithms":
        return _weighted(losses, weights, reduction)
    return reduced(losses, reduction)


@composite("soft_cross_entropy")
@widened
def _soft_cross_entropy(scores: Tensor, label: Tensor, *weight: Tensor, axis: int, kind: str, reduction: str) -> Tensor:
    label = core.detach(core.cast(label, scores.dtype))
    # A class with no probability on either side adds nothing, although 0 * log(0) is NaN.
    if kind == "logits":
        logarithms = log_softmax(scores, axis)
        logarithms = select((label == 0) & (logarithms == -math.inf), 0, logarithms)
    else:
        logarithms = apply(prim.log, select(label == 0, 1, scores))
    losses = -core.reduce(label * logarithms, "add", [axis], keepdim=True)
    if not weight:
        return reduced(losses, reduction)
    weights = core.reduce(label * along(core.cast(weight[0], label.dtype), axis, label.ndim), "add", [axis], True)
    return _weighted(losses * weights, weights, reduction)


@public(aliases={"target": "label"})
@whole
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross entropy between `label` and `softmax(input)` along `axis`, or `input` itself without `use_softmax`.

    `label` holds classes (its class axis is absent or of size 1), or with `soft_label` a distribution. A label equal
    to `ignore_index` adds nothing, and any other outside the classes raises. `weight` has one entry for each class,
    and `label_smoothing` mixes the uniform distribution into the labels.
    """
    one_of(reduction, REDUCTIONS, "reduction")
    ignored, smoothing = as_int(ignore_index, "ignore_index"), as_float(label_smoothing, "label_smoothing")
    if floating(input, "input").ndim == 0:
        raise located(ShapeError, "input needs an axis of classes, but it is 0-d")
    if soft_label and ignored > 0:
        raise located(ArgumentError, f"ignore_index={ignored} has no meaning for soft labels")
    if not 0 <= smoothing <= 1:
        raise located(ArgumentError, f"label_smoothing must be between 0 and 1, not {smoothing}")
    axis, kind = as_axis(axis, input.ndim), "logits" if use_softmax else "probabilities"
    weights = _class_weights(weight, input, axis)
    if smoothing:
        label = _smoothed(input, label, axis, ignored, smoothing)
        if ignored >= 0:  # An ignored row's label is all zero, so a weighted mean leaves it out.
            weights = weights or [core.full([input.sizes[axis]], 1, input.dtype)]
    if soft_label or smoothing:
        label = shaped(label, input.sizes, "a soft label")
        return _soft_cross_entropy(input, label, *weights, axis=axis, kind=kind, reduction=reduction)
    labels = _hard_labels(input, label, axis, ignored)
    return _cross_entropy(input, *labels, *weights, axis=axis, kind=kind, ignored=ignored, reduction=reduction)


def _smoothed(scores: Tensor, label: Tensor, axis: int, ignored: int, smoothing: float) -> Tensor:
    """A distribution, or classes turned into one, mixed with the uniform distribution."""
    dtype = working_dtype(scores.dtype)  # Neither the count of a large vocabulary nor its reciprocal is a float16.
    uniform = smoothing / core.scalar(scores.sizes[axis], dtype)
    if label.ndim == scores.ndim and (label.dtype.is_float or label.sizes[axis] != 1):
        return core.cast(label, dtype) * (1 - smoothing) + uniform
    label, classes = (core.reshape(x, _resized(scores, axis, 1)) for x in _hard_labels(scores, label, axis, ignored))
    chosen = core.cast(core.positions(scores.sizes, axis) == classes, dtype)
    return select(label == ignored, 0, chosen * (1 - smoothing) + uniform)


@public()
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Tensor | tuple[Tensor, Tensor]:
    """The unreduced `cross_entropy` with a class axis of size 1, and with `return_softmax` the probabilities too.

    Both settings of `numeric_stable_mode` ask for the same values, and get the stable algorithm.
    """
    ignored = -100 if soft_label else ignore_index
    losses = cross_entropy(logits, label, None, ignored, "none", soft_label, axis)
    losses = core.reshape(losses, _resized(logits, as_axis(axis, logits.ndim), 1))
    return (losses, softmax(logits, axis)) if return_softmax else losses


@public()
@whole
def nll_loss(
    input: Tensor, label: Tensor, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Minus the log-probability that `input`, of shape [batch, classes, ...], gives to each label.

    The mean is over the total `weight` of the labels that are not `ignore_index`.
    """
    one_of(reduction, REDUCTIONS, "reduction")
    if floating(input, "input").ndim < 2 or input.sizes[1] == 0:
        raise located(ShapeError, f"input needs a batch axis and at least one class, but it is {input.type}")
    ignored = as_int(ignore_index, "ignore_index")
    operands = *_hard_labels(input, label, 1, ignored), *_class_weights(weight, input, 1)
    losses = _cross_entropy(input, *operands, axis=1, kind="logarithms", ignored=ignored, reduction=reduction)
    return core.reshape(losses, _resized(input, 1)) if reduction == "none" else losses


@public()
def dice_loss(input: Tensor, label: Tensor, epsilon: float = 1e-05) -> Tensor:
    """The batch's mean of 1 less the Dice coefficient, for probabilities [batch, ..., classes] and labels [..., 1]."""
    if floating(input, "input").ndim < 2:
        raise located(ShapeError, f"input needs a batch axis and an axis of classes, but it is {input.type}")
    label = shaped(label, _resized(input, input.ndim - 1, 1), "label")
    classes = checked_index(label, input.sizes[-1], "label", negative=False)
    return _dice_loss(input, classes, epsilon=as_float(epsilon, "epsilon"))


@composite("dice_loss")
@widened
def _dice_loss(x: Tensor, classes: Tensor, *, epsilon: float) -> Tensor:
    overlap, predicted = (core.reduce(y, "add", range(1, x.ndim)) for y in (_pick(x, classes, x.ndim - 1), x))
    return mean(1 - 2 * overlap / (predicted + product(classes.sizes[1:]) + epsilon))


@public()
def adaptive_log_softmax_with_loss(
    input: Tensor,
    label: Tensor,
    head_weight: Tensor,
    tail_weights: Sequence[Sequence[Tensor]],
    cutoffs: Sequence[int],
    head_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each label's log-probability under a softmax of two levels, and minus their mean.

    The head scores the classes below `cutoffs[0]`, and then one cluster for each further cutoff. A cluster's two
    `tail_weights` score its classes, only for the rows whose label is among them.
    """
    if label.ndim > 1 or input.ndim != label.ndim + 1:
        raise located(ShapeError, f"expected a label for each row or one vector, not {label.type} for {input.type}")
    x, cutoffs = core.insert_axes(input, range(2 - input.ndim)), [as_int(end, "a cutoff") for end in cutoffs]
    labels = shaped(core.reshape(label, [label.count]), x.sizes[:1], "label")
    in_head = labels = checked_index(labels, cutoffs[-1], "label", negative=False)
    losses = core.full(labels.sizes, 0, x.dtype)
    for cluster, (start, end) in enumerate(itertools.pairwise(cutoffs)):
        is_member = (labels >= start) & (labels < end)
        rows, in_head = true_positions(is_member), select(is_member, cutoffs[0] + cluster, in_head)
        scores = linear(linear(core.gather(x, rows), tail_weights[cluster][0]), tail_weights[cluster][1])
        within = cross_entropy(scores, core.gather(labels, rows) - start, reduction="none")
        losses = core.scatter(losses, core.cast(within, x.dtype), rows, mode="add")
    losses = losses + cross_entropy(linear(x, head_weight, head_bias), in_head, reduction="none")
    return core.reshape(-losses, label.sizes), reduced(losses, "mean")
