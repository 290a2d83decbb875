"""Losses that rank scores or embeddings, and mostly cost nothing beyond a margin."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.nn.functional.activation import relu
from graphc.nn.functional.classification import cross_entropy
from graphc.nn.functional.distances import pairwise_distance
from graphc.nn.functional.support import as_float, mean, reduced, require_rank, shaped
from graphc.ops.api import checked_index, public
from graphc.ops.linalg import matmul
from graphc.ops.manipulation import argsort
from graphc.ops.manipulation.arguments import flat
from graphc.ops.manipulation.gathering import along_axis, pick_along_axis
from graphc.ops.math import sqrt
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, promote, select
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widened
from graphc.tracing.tensor import Tensor

__all__ = [
    "cosine_embedding_loss",
    "hinge_embedding_loss",
    "margin_ranking_loss",
    "multi_label_margin_loss",
    "multi_margin_loss",
    "npair_loss",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]


@public()
def margin_ranking_loss(
    input: Tensor, other: Tensor, label: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """`max(0, margin - label * (input - other))`: `label` is 1 where `input` should be the larger, and else -1."""
    x, y = promote(floating(input, "input"), floating(other, "other"))
    return reduced(_margin_ranking(x, y, label, margin=as_float(margin, "margin")), reduction)


@composite("margin_ranking_loss")
@widened
def _margin_ranking(x: Tensor, y: Tensor, label: Tensor, *, margin: float) -> Tensor:
    return relu(margin - core.cast(label, x.dtype) * (x - y))


def _by_sign(label: Tensor, alike: Tensor, unlike: Tensor) -> Tensor:
    return select(label == 1, alike, select(label == -1, relu(unlike), 0))


@public()
def hinge_embedding_loss(input: Tensor, label: Tensor, margin: float = 1.0, reduction: str = "mean") -> Tensor:
    """The distance `input` where `label` is 1, and `max(0, margin - input)` where it is -1."""
    return reduced(_hinge_embedding(floating(input, "input"), label, margin=as_float(margin, "margin")), reduction)


@composite("hinge_embedding_loss")
@widened
def _hinge_embedding(x: Tensor, label: Tensor, *, margin: float) -> Tensor:
    return _by_sign(label, x, margin - x)


@public()
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, label: Tensor, margin: float = 0, reduction: str = "mean"
) -> Tensor:
    """For the cosine of two rows, `1 - cosine` where `label` is 1, and `max(0, cosine - margin)` where it is -1."""
    require_rank(label, 1, "label")
    if floating(input1, "input1").ndim not in (1, 2):
        raise located(ShapeError, f"input1 must be a vector or a matrix, but it is {input1.type}")
    x, y = promote(input1, shaped(floating(input2, "input2"), input1.sizes, "input2"))
    return reduced(_cosine_embedding(x, y, label, margin=as_float(margin, "margin")), reduction)


@composite("cosine_embedding_loss")
@widened
def _cosine_embedding(x: Tensor, y: Tensor, label: Tensor, *, margin: float) -> Tensor:
    xy, xx, yy = (core.reduce(product, "add", [x.ndim - 1]) for product in (x * y, x * x, y * y))
    cosine = xy / (sqrt(xx + 1e-11) * sqrt(yy + 1e-11))
    return _by_sign(label, 1 - cosine, cosine - margin)


@public()
def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, distance(input, positive) - distance(input, negative) + margin)`, by default with `pairwise_distance`.

    With `swap`, the negative's distance is to the nearer of the other two. A distance below 0 raises.
    """
    if (margin := as_float(margin, "margin")) < 0:
        raise located(ArgumentError, f"margin must not be negative, but it is {margin}")
    positive, negative = shaped(positive, input.sizes, "positive"), shaped(negative, input.sizes, "negative")
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(input, positive), distance(input, negative)
    far = minimum(far, distance(positive, negative)) if swap else far
    least = core.reduce(core.detach(minimum(near, far)), "min")
    near = core.check(near, least < 0, "value", "a distance must not be negative, but one is {}", least)
    return reduced(relu(near - far + margin), reduction)


@public()
def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-06,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss` with `pairwise_distance(x, y, p, epsilon)`."""
    return triplet_margin_with_distance_loss(
        input, positive, negative, lambda x, y: pairwise_distance(x, y, p, epsilon), margin, swap, reduction
    )


@public()
def multi_margin_loss(
    input: Tensor, label: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """The sum of `max(0, margin - input[label] + input[c]) ** p` over the other classes, over the number of classes.

    `input` is [batch, classes], and `weight` has an entry for each class.
    """
    require_rank(floating(input, "input"), 2, "input")
    batch, classes = input.sizes
    label = checked_index(shaped(flat(label), [batch], "label"), classes, "label", negative=False)
    losses = _multi_margin(input, core.insert_axes(label, [1]), p=as_float(p, "p"), margin=as_float(margin, "margin"))
    if weight is not None:
        losses = losses * core.gather(shaped(flat(floating(weight, "weight")), [classes], "weight"), label)
    return reduced(losses, reduction)


@composite("multi_margin_loss")
@widened
def _multi_margin(x: Tensor, label: Tensor, *, p: float, margin: float) -> Tensor:
    shortfalls = relu(margin - pick_along_axis(x, label, axis=1) + x) ** p
    return mean(select(core.positions(x.sizes, 1) == label, 0, shortfalls), [1])


@public()
def multi_label_margin_loss(input: Tensor, label: Tensor, reduction: str = "mean") -> Tensor:
    """The sum of `max(0, 1 - input[t] + input[c])` over the targets `t` and the others `c`, over the number of classes.

    Both are [batch, classes]. A row of `label` lists the targets, up to its first -1.
    """
    require_rank(floating(input, "input"), 2, "input")
    if not label.dtype.is_integer:
        raise located(DTypeError, f"label must hold integer classes, not {label.dtype.label}")
    require_rank(label, 2, "label")
    label = shaped(core.cast(label, DType.int64), [input.sizes[0], label.sizes[1]], "label")
    targets = checked_index(select(label == -1, 0, label), input.sizes[1], "label", negative=False)
    listed = core.cumulate(core.cast(label != -1, DType.int64), "mul", 1)
    return reduced(_multi_label_margin(input, targets, listed), reduction)


@composite("multi_label_margin_loss")
@widened
def _multi_label_margin(x: Tensor, targets: Tensor, listed: Tensor) -> Tensor:
    # Sorting saves visiting every pair. A gap between neighbours counts once for each pair that spans it: a target's
    # score less 1 below, and another class's score above.
    times = core.scatter(core.full(x.sizes, 0, DType.int64), listed, *along_axis(x, targets, 1), mode="add")
    levels = select(times > 0, x - 1, x)
    order, gaps = argsort(levels, 1), x.sizes[1] - 1
    levels, times = (pick_along_axis(row, order, axis=1) for row in (levels, times))
    others = core.cast(times == 0, DType.int64)
    above = core.reduce(others, "add", [1], keepdim=True) - core.cumulate(others, "add", 1)
    pairs = core.slice_axis(core.cumulate(times, "add", 1) * above, 1, 0, gaps)
    widths = core.slice_axis(levels, 1, 1, gaps) - core.slice_axis(levels, 1, 0, gaps)
    total = core.reduce(select(pairs > 0, widths, 0) * core.cast(pairs, x.dtype), "add", [1])
    return select(core.reduce(x != x, "max", [1]), math.nan, total) / x.sizes[1]


@public()
def npair_loss(anchor: Tensor, positive: Tensor, labels: Tensor, l2_reg: float = 0.002) -> Tensor:
    """The cross entropy of `anchor @ positive.T` against equal `labels`, plus a penalty on the rows' squared norms."""
    require_rank(floating(anchor, "anchor"), 2, "anchor")
    x, y = promote(anchor, shaped(floating(positive, "positive"), anchor.sizes, "positive"))
    return _npair(x, y, shaped(flat(labels), x.sizes[:1], "labels"), l2_reg=as_float(l2_reg, "l2_reg"))


@composite("npair_loss")
@widened
def _npair(x: Tensor, y: Tensor, labels: Tensor, *, l2_reg: float) -> Tensor:
    alike = core.cast(core.insert_axes(labels, [1]) == labels, x.dtype)
    wanted = alike / core.reduce(alike, "add", [1], keepdim=True)
    penalty = core.reduce(x * x + y * y, "add") / x.sizes[0] * (l2_reg / 4)
    return cross_entropy(matmul(x, y, transpose_y=True), wanted, soft_label=True) + penalty
