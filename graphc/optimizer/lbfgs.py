"""L-BFGS, which evaluates the loss several times in a step and so is for eager mode."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphc.graph.errors import ArgumentError, UnsupportedError, located, warn_at_user
from graphc.graph.nodes import Op
from graphc.nn.clip import ClipGradBase
from graphc.ops.math.conversion import to_tensor
from graphc.optimizer.line_search import Point, strong_wolfe
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.optimizer import Optimizer, Parameters, WeightDecay
from graphc.tracing import core, staging
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.mode import using
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import map_leaves


def _dot(x: Tensor, y: Tensor) -> float:
    return float(core.reduce(x * y, "add"))


def _largest(x: Tensor) -> float:
    return float(core.reduce(abs(x), "max"))


def _joined(parts: list[Tensor]) -> Tensor:
    flat = [core.reshape(widen(part), [part.count]) for part in parts]
    dtype = max((part.dtype for part in flat), key=lambda dtype: dtype.numpy.itemsize)
    return core.concat([core.cast(part, dtype) for part in flat], 0).clone()  # One part alone would be shared.


class LBFGS(Optimizer):
    """A quasi-Newton method that estimates the curvature from the last `history_size` moves. It suits full batches.

    One `step` makes up to `max_iter` moves and about `max_eval` evaluations. It ends early once the gradient is within
    `tolerance_grad`, or the move or its gain within `tolerance_change`. `line_search_fn` is None or "strong_wolfe".
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        if weight_decay or grad_clip:
            warn_at_user("as in Paddle, LBFGS applies no weight_decay or grad_clip; add a penalty to the loss instead")
        if history_size < 1:
            raise located(ArgumentError, f"history_size must be positive, not {history_size}")
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        self.state: dict[str, Any] = {}

    @property
    def learning_rate(self) -> float:
        """The length of a move, or where the line search starts, as a multiple of Newton's."""
        return self.get_lr()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.set_lr(rate)

    def state_dict(self) -> dict[str, Any]:
        """The history and the counts of moves and evaluations, as "state"."""
        return super().state_dict() | {"state": dict(self.state)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`."""
        if "state" not in state_dict:
            raise located(ArgumentError, "the state dict has no 'state', so it is not that of an LBFGS")
        super().set_state_dict({key: item for key, item in state_dict.items() if key != "state"})
        self.state = map_leaves(dict(state_dict["state"]), lambda x: to_tensor(x) if isinstance(x, np.ndarray) else x)

    load_state_dict = set_state_dict

    def _apply(self, pairs: object, startup: object) -> list[Op]:
        raise located(UnsupportedError, "LBFGS must evaluate the loss itself", "hint: call step(closure) in eager mode")

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Move, and return the loss from before. `closure` clears the gradients, computes them and returns the loss."""
        if not in_dynamic_mode():
            raise located(UnsupportedError, "LBFGS works in eager mode only")
        if self.line_search_fn not in (None, "strong_wolfe"):
            raise located(UnsupportedError, f"line_search_fn must be None or 'strong_wolfe': {self.line_search_fn!r}")
        state = self.state = {"func_evals": 0, "n_iter": 0} | self.state
        last_evaluation = state["func_evals"] + self.max_eval
        with using(grad_enabled=False):
            first, gradient = self._evaluate(closure)
            loss = float(first)
            for moves in range(1, self.max_iter + 1):
                if _largest(gradient) <= self.tolerance_grad:
                    break
                direction, length = self._direction(gradient), self.get_lr()
                if state["n_iter"] == 0:
                    length *= min(1, 1 / float(core.reduce(abs(gradient), "add")))
                state.update(n_iter=state["n_iter"] + 1, d=direction, alpha=length)
                state.update(prev_flat_grad=gradient, prev_loss=loss)
                start = Point(0, loss, _dot(gradient, direction), gradient)
                if start.slope > -self.tolerance_change:
                    break
                end = self._move(closure, start, direction, length, is_last=moves == self.max_iter)
                state["alpha"], loss, gradient = end.step, end.loss, end.gradient
                is_stuck = _largest(direction) * abs(end.step) <= self.tolerance_change  # Which may be 0.
                is_stuck |= abs(loss - start.loss) < self.tolerance_change
                if is_stuck or state["func_evals"] >= last_evaluation:
                    break
        return first

    def _trained(self) -> list[Tensor]:
        return [parameter for parameter in self._parameters() if parameter.dtype.is_float]

    def _evaluate(self, closure: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        with using(grad_enabled=True):
            loss = closure()
        self.state["func_evals"] += 1
        return loss, _joined([core.zeros_like(p) if p.grad is None else p.grad for p in self._trained()])

    def _place(self, position: Tensor) -> None:
        parameters = self._trained()
        starts = itertools.accumulate([parameter.size for parameter in parameters], initial=0)
        parts = {p: core.slice_axis(position, 0, start, p.size) for p, start in zip(parameters, starts, strict=False)}
        staging.assign_all({p: core.cast(core.reshape(part, p.sizes), p.dtype) for p, part in parts.items()})

    def _move(
        self, closure: Callable[[], Tensor], start: Point, direction: Tensor, length: float, is_last: bool
    ) -> Point:
        origin = _joined(self._trained())

        def at(step: float) -> Point:
            self._place(origin + step * direction)
            loss, gradient = self._evaluate(closure)
            return Point(step, float(loss), _dot(gradient, direction), gradient)

        if self.line_search_fn is None and not is_last:
            return at(length)
        end = start._replace(step=length)
        if self.line_search_fn is not None:
            end = strong_wolfe(at, start, length, self.tolerance_change / _largest(direction))
        self._place(origin + end.step * direction)
        return end

    def _direction(self, gradient: Tensor) -> Tensor:
        """Minus the gradient times the inverse Hessian, as the history estimates it once the last move has joined."""
        state = self.state
        if state["n_iter"] == 0:
            state.update(old_yk=[], old_sk=[], ro=[], H_diag=1.0)
            return -gradient
        change, move = gradient - state["prev_flat_grad"], state["d"] * float(state["alpha"])
        if (curvature := _dot(change, move)) > 1e-10:
            for key, entry in (("old_yk", change), ("old_sk", move), ("ro", 1 / curvature)):
                state[key] = [*state[key], entry][-self.history_size :]
            state["H_diag"] = curvature / _dot(change, change)
        history = list(zip(state["old_yk"], state["old_sk"], map(float, state["ro"]), strict=True))
        direction, shares = -gradient, []
        for change, move, inverse in reversed(history):
            shares.append(inverse * _dot(move, direction))
            direction = direction - shares[-1] * change
        direction = direction * float(state["H_diag"])
        for (change, move, inverse), share in zip(history, reversed(shares), strict=True):
            direction = direction + (share - inverse * _dot(change, direction)) * move
        return direction
