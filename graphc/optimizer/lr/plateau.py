"""The schedule that follows a metric."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from graphc.graph.errors import ShapeError, located
from graphc.optimizer.lr.scheduler import LRScheduler, require, require_type
from graphc.tracing.tensor import Tensor


class ReduceOnPlateau(LRScheduler):
    """Multiply the rate by `factor` when the metric given to `step` has not improved for more than `patience` epochs.

    Improving is going down ("min") or up ("max") by more than `threshold`, as a fraction ("rel") or an amount ("abs").
    A reduction is followed by `cooldown` epochs of rest, stops at `min_lr`, and is skipped if it is within `epsilon`.
    """

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-8,
        verbose: bool = False,
    ) -> None:
        self.mode, self.threshold_mode = mode.lower(), threshold_mode.lower()
        require(self.mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        require(self.threshold_mode in ("rel", "abs"), f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}")
        require(factor < 1, f"factor must be below 1, not {factor}")
        self.factor, self.patience, self.threshold = factor, patience, threshold
        self.cooldown, self.min_lr, self.epsilon = cooldown, min_lr, epsilon
        super().__init__(learning_rate, 0, verbose)

    def _start(self) -> None:
        self.best: float | None = None
        self.cooldown_counter = self.num_bad_epochs = 0

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def get_lr(self) -> float:
        return self.last_lr

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Go to the next epoch, or to `epoch`, having measured `metrics`: one number."""
        require_type("metrics", metrics, numbers.Real | np.ndarray | Tensor, "a number, an array or a Tensor")
        measured = np.asarray(metrics.array if isinstance(metrics, Tensor) else metrics, np.float64)
        if measured.size != 1:
            raise located(ShapeError, f"metrics must be one number, but it has shape {list(measured.shape)}")
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(measured.item()):
            self.best, self.num_bad_epochs = measured.item(), 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            reduced = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - reduced > self.epsilon:
                self._set_rate(reduced)

    def _improves(self, metric: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return metric < self.best - margin if self.mode == "min" else metric > self.best + margin
