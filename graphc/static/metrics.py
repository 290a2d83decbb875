"""Measures of a classifier that a Program computes."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.nn.functional.support import shaped
from graphc.static.helpers import create_global_var
from graphc.static.nn.owner import float_input
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import rebind
from graphc.tracing.mode import using
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor

__all__ = ["accuracy", "auc"]


def accuracy(
    input: Tensor, label: Tensor, k: int = 1, correct: Tensor | None = None, total: Tensor | None = None
) -> Tensor:
    """The fraction of rows whose label is among the `k` highest scores. `correct` and `total` receive the counts."""
    from graphc import metric

    return metric.accuracy(input, label, k, correct, total)


def auc(
    input: Tensor,
    label: Tensor,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The area under the ROC curve over all runs so far, that over the last `slide_steps` (0: all), and the counts.

    The last column of `input` is the probability that `label` is not 0. The counts are variables: the positives and
    the negatives of the last runs, then of all. Set them to zeros to start afresh. A run whose `ins_tag_weight` starts
    with 0 is not counted.
    """
    if curve != "ROC" or topk != 1:
        raise located(UnsupportedError, f"curve={curve!r} with topk={topk} is not supported, only 'ROC' with 1")
    if num_thresholds < 1 or slide_steps < 0:
        raise located(
            ArgumentError, f"num_thresholds={num_thresholds} must be positive, and slide_steps={slide_steps} at least 0"
        )
    if float_input(input).ndim != 2:
        raise located(ShapeError, f"the input must be [rows, classes], but it is {input.type}")
    if not isinstance(label, Tensor) or not label.dtype.is_integer:
        raise located(DTypeError, f"the labels must be an integer Tensor, not {label!r}")
    rows = (max(slide_steps, 1), max(slide_steps, 1), 1, 1)
    counts = [create_global_var([height, num_thresholds + 1], 0, "int64", persistable=True) for height in rows]
    with using(grad_enabled=False):
        for recent, whole, new in zip(counts[:2], counts[2:], _histograms(input, label, num_thresholds), strict=True):
            slid = (
                core.concat([core.slice_axis(recent, 0, 1, slide_steps - 1), new], 0) if slide_steps else recent + new
            )
            for variable, counted in ((recent, slid), (whole, whole + new)):
                is_padding = None if ins_tag_weight is None else ins_tag_weight.reshape([-1])[0] == 0
                rebind(variable, counted if is_padding is None else select(is_padding, variable, counted))
        return _area(*counts[2:]), _area(*counts[:2]), counts


def _histograms(scores: Tensor, label: Tensor, steps: int) -> list[Tensor]:
    """How many positives, and how many negatives, have each probability, rounded down to `steps` steps."""
    count = scores.sizes[0]
    chance = widen(core.reshape(core.slice_axis(scores, 1, scores.sizes[1] - 1, 1), [count]))
    is_wrong = core.reduce(~((chance >= 0) & (chance <= 1)), "max")
    chance = core.check(chance, is_wrong, "value", "the input must hold probabilities, between 0 and 1")
    positive = core.reshape(shaped(label, (count, 1)[: max(label.ndim, 1)], "label"), [count]) != 0
    empty, bins = core.full([steps + 1], 0, DType.int64), core.cast(chance * steps, DType.int64)
    found = [core.scatter(empty, core.cast(side, DType.int64), bins, mode="add") for side in (positive, ~positive)]
    return [core.reshape(histogram, [1, steps + 1]) for histogram in found]


def _area(positives: Tensor, negatives: Tensor) -> Tensor:
    above, below = (core.cast(core.reduce(counts, "add", [0]), DType.float64) for counts in (positives, negatives))
    beaten = core.cumulate(below, "add", 0) - below / 2  # A tie counts as half.
    pairs = core.reduce(above, "add") * core.reduce(below, "add")
    return core.reduce(above * beaten, "add") / select(pairs == 0, 1, pairs)
