"""Losses as layers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from graphc.framework.parameter import Attr
from graphc.graph.errors import ArgumentError, located
from graphc.nn import functional as F
from graphc.nn.functional.support import REDUCTIONS, one_of
from graphc.nn.layer.container import LayerList, ParameterList
from graphc.nn.layer.function import DeclaredLayer
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.tree import with_aliases
from graphc.ops.manipulation import argmax
from graphc.tracing import core
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "AdaptiveLogSoftmaxWithLoss", "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss",
    "GaussianNLLLoss", "HingeEmbeddingLoss", "KLDivLoss", "L1Loss", "MSELoss", "MarginRankingLoss",
    "MultiLabelMarginLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "NLLLoss", "PoissonNLLLoss", "RNNTLoss",
    "SmoothL1Loss", "SoftMarginLoss", "TripletMarginLoss", "TripletMarginWithDistanceLoss",
]
# fmt: on


class _Loss(DeclaredLayer):
    """Refuses a wrong `reduction` as soon as it is made."""

    def __init_subclass__(cls, reductions: Sequence[str] = REDUCTIONS, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "function" in options:
            construct: Callable[..., None] = cls.__init__

            def __init__(self: _Loss, *args: Any, **kwargs: Any) -> None:
                construct(self, *args, **kwargs)
                one_of(self.reduction, reductions, "reduction")

            cls.__init__ = functools.wraps(construct)(__init__)  # type: ignore[method-assign, assignment]


class _PairLoss(_Loss):
    @with_aliases(target="label")
    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return self._apply(input, label)


class CrossEntropyLoss(_PairLoss, function=F.cross_entropy):
    """The cross entropy of logits against class labels, or with `soft_label` against distributions."""

    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"
    soft_label: bool = False
    axis: int = -1
    use_softmax: bool = True
    label_smoothing: float = 0.0
    name: str | None = None


class NLLLoss(_PairLoss, function=F.nll_loss, private=True):
    """Minus the log-probability of each label."""

    weight: Tensor | None = None
    ignore_index: int = -100
    reduction: str = "mean"
    name: str | None = None


class MSELoss(_PairLoss, function=F.mse_loss):
    """The squared difference."""

    reduction: str = "mean"


class L1Loss(_PairLoss, function=F.l1_loss):
    """The absolute difference."""

    reduction: str = "mean"
    name: str | None = None


class SmoothL1Loss(_PairLoss, function=F.smooth_l1_loss):
    """A loss that is quadratic within `delta` of the label, and linear beyond."""

    reduction: str = "mean"
    delta: float = 1.0
    is_huber: bool = True
    name: str | None = None


class KLDivLoss(_PairLoss, function=F.kl_div, reductions=(*REDUCTIONS, "batchmean")):
    """The Kullback-Leibler divergence of log-probabilities from the label's distribution."""

    reduction: str = "mean"
    log_target: bool = False


class BCELoss(_PairLoss, function=F.binary_cross_entropy):
    """The binary cross entropy of probabilities."""

    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    """The binary cross entropy of logits, without overflow."""

    weight: Tensor | None = None
    reduction: str = "mean"
    pos_weight: Tensor | None = None
    name: str | None = None

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return self._apply(logit, label)


class PoissonNLLLoss(_PairLoss, function=F.poisson_nll_loss, private=True):
    """Minus the log-likelihood of counts under a Poisson distribution."""

    log_input: bool = True
    full: bool = False
    epsilon: float = 1e-08
    reduction: str = "mean"
    name: str | None = None


class GaussianNLLLoss(_Loss, function=F.gaussian_nll_loss):
    """Minus the log-likelihood of labels under a Gaussian with the mean `input`."""

    full: bool = False
    epsilon: float = 1e-06
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, label: Tensor, variance: Tensor) -> Tensor:
        return self._apply(input, label, variance)


class SoftMarginLoss(_PairLoss, function=F.soft_margin_loss):
    """The logistic loss, for labels of 1 and -1."""

    reduction: str = "mean"
    name: str | None = None


class MultiLabelSoftMarginLoss(_PairLoss, function=F.multi_label_soft_margin_loss):
    """The binary cross entropy of logits, averaged over the classes."""

    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


class MarginRankingLoss(_Loss, function=F.margin_ranking_loss):
    """How far the score that `label` prefers is from leading by `margin`."""

    margin: float = 0.0
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Tensor:
        return self._apply(input, other, label)


class HingeEmbeddingLoss(_PairLoss, function=F.hinge_embedding_loss):
    """A distance where the label is 1, and what it lacks of `margin` where that is -1."""

    margin: float = 1.0
    reduction: str = "mean"
    name: str | None = None


class CosineEmbeddingLoss(_Loss, function=F.cosine_embedding_loss):
    """1 less the cosine of two rows where the label is 1, and its excess over `margin` where that is -1."""

    margin: float = 0
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input1: Tensor, input2: Tensor, label: Tensor) -> Tensor:
        return self._apply(input1, input2, label)


class MultiMarginLoss(_PairLoss, function=F.multi_margin_loss):
    """The hinge loss of one class against the others."""

    p: int = 1
    margin: float = 1.0
    weight: Tensor | None = None
    reduction: str = "mean"
    name: str | None = None


class MultiLabelMarginLoss(_PairLoss, function=F.multi_label_margin_loss):
    """The hinge loss of several classes against the others."""

    reduction: str = "mean"
    name: str | None = None


class TripletMarginLoss(_Loss, function=F.triplet_margin_loss):
    """How far `positive` is from being nearer than `negative` by `margin`, in the `p`-norm."""

    margin: float = 1.0
    p: float = 2.0
    epsilon: float = 1e-06
    swap: bool = False
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return self._apply(input, positive, negative)


class TripletMarginWithDistanceLoss(_Loss, function=F.triplet_margin_with_distance_loss):
    """`TripletMarginLoss` with any distance."""

    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None
    margin: float = 1.0
    swap: bool = False
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return self._apply(input, positive, negative)


class CTCLoss(_Loss, function=F.ctc_loss):
    """Connectionist temporal classification of [time, batch, classes] logits."""

    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        return self._apply(log_probs, labels, input_lengths, label_lengths, norm_by_times=norm_by_times)


class RNNTLoss(_Loss, function=F.rnnt_loss):
    """The transducer loss of [batch, time, length + 1, classes] log-probabilities."""

    blank: int = 0
    fastemit_lambda: float = 0.001
    reduction: str = "mean"
    name: str | None = None

    def forward(self, input: Tensor, label: Tensor, input_lengths: Tensor, label_lengths: Tensor) -> Tensor:
        return self._apply(input, label, input_lengths, label_lengths)


class AdaptiveLogSoftmaxWithLoss(Layer):
    """A softmax over many classes, ordered from the most frequent on. Returns (log-probabilities of labels, loss).

    Each of the ascending `cutoffs` starts a cluster, which has `div_value` times fewer features than the one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.n_classes, self.div_value = in_features, n_classes, div_value
        self.cutoffs = [*cutoffs, n_classes]
        sizes = [end - start for start, end in itertools.pairwise([0, *self.cutoffs])]
        if len(sizes) < 2 or any(size < 1 or size % 1 for size in sizes):
            raise located(ArgumentError, f"cutoffs must be ascending integers between 0 and {n_classes}, not {cutoffs}")
        self.shortlist_size, self.n_clusters = sizes[0], len(sizes) - 1
        self.head_size = self.shortlist_size + self.n_clusters
        self.head_weight = self.create_parameter([in_features, self.head_size], weight_attr)
        self.head_bias = self.create_parameter([self.head_size], bias_attr if head_bias else False, is_bias=True)
        self.tail_weights: Any = LayerList()
        for depth, size in enumerate(sizes[1:], 1):
            width = int(in_features // div_value**depth)
            shapes = [in_features, width], [width, size]
            self.tail_weights.append(ParameterList(self.create_parameter(shape, weight_attr) for shape in shapes))

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        tails = [list(weights) for weights in self.tail_weights]
        return F.adaptive_log_softmax_with_loss(input, label, self.head_weight, tails, self.cutoffs, self.head_bias)

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probabilities of all classes."""
        head, axis = F.log_softmax(F.linear(input, self.head_weight, self.head_bias)), input.ndim - 1
        parts = [core.slice_axis(head, axis, 0, self.shortlist_size)]
        for cluster, (down, up) in enumerate(self.tail_weights, self.shortlist_size):
            parts.append(F.log_softmax(F.linear(F.linear(input, down), up)) + core.slice_axis(head, axis, cluster, 1))
        return core.concat(parts, axis)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row."""
        return argmax(self.log_prob(input), -1)
