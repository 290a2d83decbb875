"""The base of schedules, and the checks of their arguments."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.tracing.tensor import Tensor


class _BadValue(ArgumentError, AssertionError):
    """Paddle raises ValueError for some arguments, and asserts others."""


class _BadType(DTypeError, AssertionError):
    """Likewise with TypeError."""


def require(holds: bool, message: str) -> None:
    if not holds:
        raise located(_BadValue, message)


def require_type(name: str, item: object, kind: Any, description: str) -> None:
    if not isinstance(item, kind):
        raise located(_BadType, f"{name} must be {description}, not {type(item).__name__}")


def require_count(name: str, count: int) -> None:
    require_type(name, count, numbers.Integral, "an integer")
    require(count > 0, f"{name} must be positive, not {count}")


def require_rate(name: str, rate: float) -> None:
    require_type(name, rate, numbers.Real, "a number")
    require(rate >= 0, f"{name} must be at least 0, not {rate}")


class LRScheduler:
    """The base of schedules. A subclass defines `get_lr`, usually from `base_lr` and `last_epoch`.

    `last_epoch` is the epoch before the first, and `verbose` prints each new rate.
    """

    def __init__(self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False) -> None:
        require_rate("learning_rate", learning_rate)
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
        # A subclass whose `get_lr` builds on the last rate can jump only by its closed form.
        rate_of = self.get_lr if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)
        self._set_rate(rate_of())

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
        saved = {key: vars(self)[key] for key in self.keys if key in vars(self)}
        return {key: float(item) if isinstance(item, Tensor) else item for key, item in saved.items()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go to the position of a `state_dict`."""
        self.state_keys()
        missing = [key for key in self.keys if key not in state_dict]
        require(not missing, f"the scheduler's state lacks {missing}")
        vars(self).update({key: state_dict[key] for key in self.keys})

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Another name for `set_state_dict`."""
        self.set_state_dict(state_dict)
