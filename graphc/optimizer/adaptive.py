"""Optimizers that divide each element's step by the size of its past gradients."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.optimizer import Optimizer, Options, Parameters, WeightDecay, require_within
from graphc.optimizer.updates import Hyperparameter, squared, update_rule
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Tensor


@update_rule("adagrad_update")
def _adagrad_update(gradient: Tensor, rate: Tensor, epsilon: Tensor, weight: Tensor, moment: Tensor) -> list[Tensor]:
    moment = moment + squared(gradient)
    return [weight - rate * gradient / (apply(prim.sqrt, moment) + epsilon), moment]


class Adagrad(Optimizer):
    """`m += g ** 2`, then `w -= learning_rate * g / (sqrt(m) + epsilon)`. `m` starts at `initial_accumulator_value`."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        epsilon: float = 1e-6,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        require_within(math.inf, epsilon=epsilon, initial_accumulator_value=initial_accumulator_value)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._defaults = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        moment = self._add_accumulator("moment", parameter, fill_value=options["initial_accumulator_value"])
        # A row without a gradient would not change, so the lazy update is the exact one.
        _adagrad_update(gradient, [rate, options["epsilon"]], [parameter, moment], lazy=True)


@update_rule("rmsprop_update")
def _rmsprop_update(
    gradient: Tensor, rate: Tensor, rho: Tensor, epsilon: Tensor, momentum: Tensor, *state: Tensor
) -> list[Tensor]:
    weight, velocity, mean_square, *means = state
    mean_square = rho * mean_square + (1 - rho) * squared(gradient)
    means = [rho * mean + (1 - rho) * gradient for mean in means]
    variance = mean_square - squared(means[0]) if means else mean_square
    velocity = momentum * velocity + rate * gradient / apply(prim.sqrt, variance + epsilon)
    return [weight - velocity, velocity, mean_square, *means]


class RMSProp(Optimizer):
    """`v = momentum * v + learning_rate * g / sqrt(r + epsilon)`, then `w -= v`.

    `r` is the running mean of `g ** 2`, which decays by `rho`; if `centered`, it is the running variance of `g`.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        require_within(math.inf, rho=rho, epsilon=epsilon, momentum=momentum)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._defaults = {"rho": rho, "epsilon": epsilon, "momentum": momentum, "centered": centered}

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        # As in Paddle, the state dict has "mean_grad" even where only a centered update would use it.
        state = [self._add_accumulator(kind, parameter) for kind in ("momentum", "mean_square", "mean_grad")]
        hyperparameters = [rate, options["rho"], options["epsilon"], options["momentum"]]
        _rmsprop_update(gradient, hyperparameters, [parameter, *state[: 3 if options["centered"] else 2]])


@update_rule("adadelta_update")
def _adadelta_update(gradient: Tensor, rate: Tensor, rho: Tensor, epsilon: Tensor, *state: Tensor) -> list[Tensor]:
    weight, gradient_square, step_square = state
    gradient_square = rho * gradient_square + (1 - rho) * squared(gradient)
    step = gradient * apply(prim.sqrt, (step_square + epsilon) / (gradient_square + epsilon))
    return [weight - rate * step, gradient_square, rho * step_square + (1 - rho) * squared(step)]


class Adadelta(Optimizer):
    """`s = g * sqrt((u + epsilon) / (r + epsilon))`, then `w -= learning_rate * s`.

    `r` and `u` are the running means of `g ** 2` and `s ** 2`, which decay by `rho`.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        require_within(math.inf, rho=rho, epsilon=epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._defaults = {"rho": rho, "epsilon": epsilon}

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        means = [self._add_accumulator(kind, parameter) for kind in ("_avg_squared_grad", "_avg_squared_update")]
        _adadelta_update(gradient, [rate, options["rho"], options["epsilon"]], [parameter, *means])
