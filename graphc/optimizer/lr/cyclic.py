"""Schedules that rise and fall."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable

from graphc.optimizer.lr.scheduler import LRScheduler, require, require_count, require_rate, require_type


def _along_cosine(start: float, end: float, fraction: float) -> float:
    height = (1 + math.cos(math.pi * fraction)) / 2
    return height * start + (1 - height) * end


def _along_line(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


class CosineAnnealingDecay(LRScheduler):
    """Follow a cosine down to `eta_min` in `T_max` epochs, and up again in the next `T_max`."""

    def __init__(
        self, learning_rate: float, T_max: int, eta_min: float = 0, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        require_count("T_max", T_max)
        require_type("eta_min", eta_min, numbers.Real, "a number")
        self.T_max, self.eta_min = T_max, float(eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def _start(self) -> None:
        self.last_lr = self._get_closed_form_lr()
        self.step()

    def get_lr(self) -> float:
        """As in Paddle, it continues from `last_lr`, so a rate that was set or loaded has a lasting effect."""
        if self.last_epoch == 0:
            return self.base_lr
        before, now = (_along_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # Nothing can be scaled up from the bottom.
            return self.last_lr + (self.base_lr - self.eta_min) * now
        return self.eta_min + (self.last_lr - self.eta_min) * now / before

    def _get_closed_form_lr(self) -> float:
        return _along_cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follow a cosine down to `eta_min` in `T_0` epochs, then start again, each time `T_mult` times as slowly.

    `step` also takes a fractional epoch.
    """

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        for name, count in (("T_0", T_0), ("T_mult", T_mult)):
            require(isinstance(count, numbers.Integral) and count > 0, f"{name} must be an integer above 0: {count!r}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i, self.T_cur = T_0, 0.0
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        return _along_cosine(self.base_lr, self.eta_min, self.T_cur / self.T_i)

    def step(self, epoch: float | None = None) -> None:
        """Go to the next epoch, or to `epoch`."""
        epoch = self.last_epoch + 1 + self.T_cur % 1 if epoch is None else epoch
        require(0 <= epoch < math.inf, f"epoch must be at least 0, not {epoch}")
        self.last_epoch, self.T_i = math.floor(epoch), self.T_0
        self.T_cur = epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rate(self.get_lr())


class OneCycleLR(LRScheduler):
    """Rise from `max_learning_rate / divide_factor` to the maximum in `phase_pct` of the steps, then fall to the end.

    With `three_phase`, it first falls to where it began, as fast as it rose. `anneal_strategy` is "cos" or "linear".
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require_rate("max_learning_rate", max_learning_rate)
        require_rate("end_learning_rate", end_learning_rate)
        require_count("total_steps", total_steps)
        require_type("phase_pct", phase_pct, numbers.Real, "a number")
        require_type("divide_factor", divide_factor, numbers.Real, "a number")
        require(0 <= phase_pct <= 1, f"phase_pct must be in [0, 1], not {phase_pct}")
        require(phase_pct < 0.5 or not three_phase, f"three phases need a phase_pct below 0.5, not {phase_pct}")
        require(anneal_strategy in ("cos", "linear"), f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        first, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        descent = [(2 * peak, first)] if three_phase else []
        self._corners = [(0, first), (peak, max_learning_rate), *descent, (total_steps - 1, end_learning_rate)]
        self.total_steps, self.anneal_func = total_steps, _along_cosine if anneal_strategy == "cos" else _along_line
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        step, phases = self.last_epoch, list(itertools.pairwise(self._corners))
        require(step <= self.total_steps, f"the schedule has {self.total_steps} steps, so there is no step {step}")
        (start, start_lr), (end, end_lr) = next((phase for phase in phases if step <= phase[1][0]), phases[-1])
        return self.anneal_func(start_lr, end_lr, (step - start) / (end - start)) if end != start else end_lr


class CyclicLR(LRScheduler):
    """Go linearly up to `max_learning_rate` in `step_size_up` steps and down again in `step_size_down`, over and over.

    The height stays ("triangular"), halves in each cycle ("triangular2") or is multiplied by `exp_gamma` in each step
    ("exp_range"). Or it is `scale_fn` of the number of the "cycle", from 1, or of the "iterations" so far.
    """

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        step_size_down = step_size_up if step_size_down is None else step_size_down
        require_rate("base_learning_rate", base_learning_rate)
        require_rate("max_learning_rate", max_learning_rate)
        require_count("step_size_up", step_size_up)
        require_count("step_size_down", step_size_down)
        require_type("exp_gamma", exp_gamma, numbers.Real, "a number")
        modes = ("triangular", "triangular2", "exp_range")
        require(mode in modes or scale_fn is not None, f"without a scale_fn, mode is one of {modes}, not {mode!r}")
        require(scale_mode in ("cycle", "iterations"), f"scale_mode is 'cycle' or 'iterations', not {scale_mode!r}")
        self.cycle_size = step_size_up + step_size_down
        self.step_up_pct = step_size_up / self.cycle_size
        self.max_lr, self.amplitude = float(max_learning_rate), max_learning_rate - base_learning_rate
        self.mode, self.gamma, self.scale_fn = mode, exp_gamma, scale_fn or self._scale_of_mode
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        super().__init__(base_learning_rate, last_epoch, verbose)

    def _scale_of_mode(self, count: float) -> float:
        if self.mode == "exp_range":
            return math.pow(self.gamma, count)
        return math.pow(0.5, count - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> float:
        cycles, steps = divmod(self.last_epoch, self.cycle_size)
        done = steps / self.cycle_size
        height = min(done / self.step_up_pct, (1 - done) / (1 - self.step_up_pct))
        scale = self.scale_fn(cycles + 1.0 if self.scale_mode == "cycle" else self.last_epoch)
        return self.base_lr + self.amplitude * height * scale
