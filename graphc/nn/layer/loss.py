"""Losses as layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc.graph.errors import ArgumentError, located
from graphc.nn import functional as F
from graphc.nn.layer.function import FunctionLayer
from graphc.tracing.tensor import Tensor

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "NLLLoss",
    "SmoothL1Loss",
]


class _Loss(FunctionLayer):
    _REDUCTIONS: tuple[str, ...] = ("mean", "sum", "none")

    def __init__(self, function: Callable[..., Tensor], **settings: Any) -> None:
        if settings["reduction"] not in self._REDUCTIONS:
            raise located(ArgumentError, f"reduction must be one of {self._REDUCTIONS}, not {settings['reduction']!r}")
        super().__init__(function, **settings)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return self._apply(input, label)


class CrossEntropyLoss(_Loss):
    """The cross entropy of logits against class labels, or with `soft_label` against distributions."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.cross_entropy,
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
            name=name,
        )


class NLLLoss(_Loss):
    """Minus the log-probability of each label."""

    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(F.nll_loss, weight=weight, ignore_index=ignore_index, reduction=reduction, name=name)


class MSELoss(_Loss):
    """The squared difference."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(F.mse_loss, reduction=reduction)


class L1Loss(_Loss):
    """The absolute difference."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(F.l1_loss, reduction=reduction, name=name)


class SmoothL1Loss(_Loss):
    """A loss that is quadratic within `delta` of the label, and linear beyond."""

    def __init__(
        self, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True, name: str | None = None
    ) -> None:
        super().__init__(F.smooth_l1_loss, reduction=reduction, delta=delta, is_huber=is_huber, name=name)


class KLDivLoss(_Loss):
    """The Kullback-Leibler divergence of log-probabilities from the label's distribution."""

    _REDUCTIONS = ("mean", "batchmean", "sum", "none")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(F.kl_div, reduction=reduction, log_target=log_target)


class BCELoss(_Loss):
    """The binary cross entropy of probabilities."""

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(F.binary_cross_entropy, weight=weight, reduction=reduction, name=name)


class BCEWithLogitsLoss(_Loss):
    """The binary cross entropy of logits, without overflow."""

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.binary_cross_entropy_with_logits, weight=weight, reduction=reduction, pos_weight=pos_weight, name=name
        )

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return self._apply(logit, label)
