"""Optimizers that divide each element's step by the size of its past gradients."""

from __future__ import annotations

import math

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.optimizer import Optimizer, Parameters, WeightDecay, require_within
from graphc.optimizer.updates import Hyperparameter, squared, update_rule
from graphc.optimizer.updating import Options
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Tensor


@update_rule("adagrad_update")
def _adagrad_update(gradient: Tensor, rate: Tensor, epsilon: Tensor, weight: Tensor, moment: Tensor) -> list[Tensor]:
    moment = moment + squared(gradient)
    return [weight - rate * gradient / (apply(prim.sqrt, moment) + epsilon), moment]


class Adagrad(Optimizer):
    """`m += g ** 2`, then `w -= learning_rate * g / (sqrt(m) + epsilon)`. `m` starts at `initial_accumulator_value`."""

    _options, _lazy_mode = ("epsilon", "initial_accumulator_value"), True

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
        self._epsilon, self.initial_accumulator_value = epsilon, initial_accumulator_value

    @property
    def _initial_accumulator_value(self) -> float:
        return self.initial_accumulator_value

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

    _options = ("rho", "epsilon", "momentum", "centered")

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
        self._rho, self._epsilon, self._momentum, self._centered = rho, epsilon, momentum, centered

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

    _options = ("rho", "epsilon")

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
        self._rho, self._epsilon = rho, epsilon

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        means = [self._add_accumulator(kind, parameter) for kind in ("_avg_squared_grad", "_avg_squared_update")]
        _adadelta_update(gradient, [rate, options["rho"], options["epsilon"]], [parameter, *means])


@update_rule("rprop_update")
def _rprop_update(
    gradient: Tensor, least: Tensor, most: Tensor, shrink: Tensor, grow: Tensor, *state: Tensor
) -> list[Tensor]:
    weight, previous, size = state
    # By signs, since the product of two small gradients underflows.
    agreement = select(previous > 0, gradient, select(previous < 0, -gradient, 0))
    size = minimum(maximum(select(agreement > 0, size * grow, select(agreement < 0, size * shrink, size)), least), most)
    gradient = select(agreement < 0, 0, gradient)
    return [weight - select(gradient > 0, size, select(gradient < 0, -size, gradient)), gradient, size]


class Rprop(Optimizer):
    """Steps against the gradient's sign, by a size of each element's own that starts at `learning_rate`.

    The size is multiplied by `etas[1]` while the sign stays and by `etas[0]` when it changes, within
    `learning_rate_range`. It suits full batches.
    """

    _options = ("learning_rate_range", "etas")

    def __init__(
        self,
        learning_rate: float = 0.001,
        learning_rate_range: tuple[float, float] = (1e-5, 50),
        parameters: Parameters = None,
        etas: tuple[float, float] = (0.5, 1.2),
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, None, grad_clip, name)
        if not 0 < learning_rate_range[0] <= learning_rate <= learning_rate_range[1]:
            raise located(ArgumentError, f"learning_rate={learning_rate} must be in a positive {learning_rate_range=}")
        if not 0 < etas[0] < 1 < etas[1]:
            raise located(ArgumentError, f"etas must have one factor in (0, 1) and one above 1, not {etas}")
        self._multi_precision, self._initial_learning_rate = multi_precision, learning_rate
        self._learning_rate_range, self._etas = tuple(learning_rate_range), tuple(etas)

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        previous = self._add_accumulator("prevs", parameter)
        sizes = self._add_accumulator("learning_rates", parameter, fill_value=self._initial_learning_rate)
        hyperparameters = [*options["learning_rate_range"], *options["etas"]]
        _rprop_update(gradient, hyperparameters, [self._weight(parameter), previous, sizes])
