"""Learning-rate schedules. They advance on `step()`, and each optimizer step or run reads the current rate."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.tracing.tensor import Tensor

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise located(ArgumentError, message)


def _require_type(name: str, item: object, kind: Any, description: str) -> None:
    if not isinstance(item, kind):
        raise located(DTypeError, f"{name} must be {description}, not {type(item).__name__}")


def _require_count(name: str, count: int) -> None:
    _require_type(name, count, numbers.Integral, "an integer")
    _require(count > 0, f"{name} must be positive, not {count}")


class LRScheduler:
    """The base of schedules. A subclass defines `get_lr`, usually from `base_lr` and `last_epoch`.

    `last_epoch` is the epoch before the first, and `verbose` prints each new rate.
    """

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        _require_type("learning_rate", learning_rate, numbers.Real, "a number")
        _require(learning_rate >= 0, f"learning_rate must be at least 0, not {learning_rate}")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self._start()

    def _start(self) -> None:
        self.step()

    def __call__(self) -> float:
        """The current rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """Compute the rate of `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def step(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rate(self.get_lr())

    def _set_rate(self, rate: float) -> None:
        self.last_lr = rate
        if self.verbose:
            print(f"Epoch {self.last_epoch}: {type(self).__name__} set learning rate to {rate}.")

    def state_keys(self) -> None:
        """Set `keys` to the attributes that `state_dict` saves."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """The schedule's position."""
        self.state_keys()
        return {key: vars(self)[key] for key in self.keys if key in vars(self)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go to the position of a `state_dict`."""
        self.state_keys()
        missing = [key for key in self.keys if key not in state_dict]
        _require(not missing, f"the scheduler's state lacks {missing}")
        vars(self).update({key: state_dict[key] for key in self.keys})

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Another name for `set_state_dict`."""
        self.set_state_dict(state_dict)


class NoamDecay(LRScheduler):
    """`learning_rate / sqrt(d_model) * min(1 / sqrt(epoch), epoch / warmup_steps ** 1.5)`."""

    def __init__(
        self, d_model: int, warmup_steps: int, learning_rate: float = 1.0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require(d_model > 0 and warmup_steps > 0, f"d_model ({d_model}) and warmup_steps must be positive")
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        rising, falling = self.last_epoch * self.warmup_steps**-1.5, max(self.last_epoch, 1) ** -0.5
        return float(self.base_lr * self.d_model**-0.5 * min(rising, falling))


class PiecewiseDecay(LRScheduler):
    """`values[i]` before epoch `boundaries[i]`, and the last value from the last boundary on."""

    def __init__(
        self, boundaries: Sequence[int], values: Sequence[float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        counts = f"{len(boundaries)} boundaries and {len(values)} values"
        _require(0 < len(boundaries) < len(values), f"there must be a boundary and one more value, not {counts}")
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        pieces = zip(self.boundaries, self.values, strict=False)
        return next((value for end, value in pieces if self.last_epoch < end), self.values[-1])


class _Geometric(LRScheduler):
    """The rate is multiplied by `gamma` from time to time."""

    def __init__(self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False) -> None:
        _require(0 <= gamma < 1, f"gamma must be in [0, 1), not {gamma}")
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)


class ExponentialDecay(_Geometric):
    """Multiply the rate by `gamma` in every epoch."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class StepDecay(_Geometric):
    """Multiply the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, learning_rate: float, step_size: int, gamma: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require_count("step_size", step_size)
        self.step_size = step_size
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(_Geometric):
    """Multiply the rate by `gamma` at each of the epochs in `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require_type("milestones", milestones, list | tuple, "a list")
        _require(all(a < b for a, b in itertools.pairwise(milestones)), f"milestones must increase: {milestones}")
        self.milestones = milestones
        super().__init__(learning_rate, gamma, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Fall to `end_lr` as `(1 - epoch / decay_steps) ** power`. With `cycle`, the horizon grows when it is reached."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require_count("decay_steps", decay_steps)
        _require(power > 0, f"power must be positive, not {power}")
        self.decay_steps, self.end_lr, self.power, self.cycle = decay_steps, end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        cycles = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        remaining = max(1 - self.last_epoch / (cycles * self.decay_steps), 0.0)
        return self.end_lr + (self.base_lr - self.end_lr) * math.pow(remaining, self.power)


class CosineAnnealingDecay(LRScheduler):
    """Follow a cosine down to `eta_min` in `T_max` epochs, and up again in the next `T_max`."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require_count("T_max", T_max)
        _require_type("eta_min", eta_min, numbers.Real, "a number")
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        height = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return height * self.base_lr + (1 - height) * self.eta_min


class LinearWarmup(LRScheduler):
    """Go from `start_lr` to `end_lr` in `warmup_steps` epochs, then follow `learning_rate`: a number or a schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        _require_type("learning_rate", learning_rate, numbers.Real | LRScheduler, "a number or an LRScheduler")
        _require_count("warmup_steps", warmup_steps)
        _require(start_lr < end_lr, f"end_lr ({end_lr}) must be above start_lr ({start_lr})")
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return self.start_lr + (self.end_lr - self.start_lr) * self.last_epoch / self.warmup_steps
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        later = self.learning_rate
        return super().state_dict() | (
            {"LinearWarmup_LR": later.state_dict()} if isinstance(later, LRScheduler) else {}
        )

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict.get("LinearWarmup_LR", {}))
        super().set_state_dict(state_dict)


class LambdaDecay(LRScheduler):
    """`learning_rate * lr_lambda(epoch)`."""

    def __init__(
        self, learning_rate: float, lr_lambda: Callable[[int], float], last_epoch: int = -1, verbose: bool = False
    ) -> None:
        _require_type("lr_lambda", lr_lambda, Callable, "a function")
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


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
        _require(self.mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        _require(
            self.threshold_mode in ("rel", "abs"), f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}"
        )
        _require(factor < 1, f"factor must be below 1, not {factor}")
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
        _require_type("metrics", metrics, numbers.Real | np.ndarray | Tensor, "a number, an array or a Tensor")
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
