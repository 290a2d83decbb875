"""Optimizers that keep Adam's running mean of the gradient, and scale it in other ways."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphc.graph import primitives as prim
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.optimizer import Optimizer, Parameters, WeightDecay, require_within
from graphc.optimizer.updates import Hyperparameter, squared, update_rule
from graphc.optimizer.updating import Options
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Tensor

_NADAM_BASE = 0.96


def _sqrt(x: Tensor) -> Tensor:
    return apply(prim.sqrt, x)


def _moments(gradient: Tensor, beta1: Tensor, beta2: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    return beta1 * first + (1 - beta1) * gradient, beta2 * second + (1 - beta2) * squared(gradient)


def _next_power(power: Tensor, base: Hyperparameter) -> Tensor:
    """It ends at 0, since it would stay among the subnormal numbers, which are slow."""
    return select(power > 1e-30, power, 0) * base


class _WithBetas(Optimizer):
    _options: tuple[str, ...] = ("beta1", "beta2", "epsilon")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: Hyperparameter = 0.9,
        beta2: Hyperparameter = 0.999,
        epsilon: Hyperparameter = 1e-8,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        require_within(1, beta1=beta1, beta2=beta2)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        require_within(math.inf, epsilon=epsilon, learning_rate=0 if callable(learning_rate) else learning_rate)
        self._beta1, self._beta2, self._epsilon = beta1, beta2, epsilon

    def _numbers(self, rate: Hyperparameter, options: Options) -> list[Hyperparameter]:
        return [rate, options["beta1"], options["beta2"], options["epsilon"]]

    def _with_moments(self, parameter: Tensor, *products: str) -> list[Tensor]:
        """The weight, two moments, and products that start at 1. Paddle's files have those for each element."""
        moments = [self._add_accumulator(kind, parameter) for kind in ("moment1", "moment2")]
        return [self._weight(parameter), *moments, *(self._add_accumulator(p, parameter, None, 1) for p in products)]

    def _power(self, beta: str, parameter: Tensor, options: Options) -> Tensor:
        return self._add_accumulator(f"{beta}_pow_acc", parameter, fill_value=options[beta], shape=[1])


@update_rule("adamax_update")
def _adamax_update(
    gradient: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, *state: Tensor
) -> list[Tensor]:
    weight, mean, peak, power = state
    mean, peak = beta1 * mean + (1 - beta1) * gradient, maximum(abs(gradient), beta2 * peak + epsilon)
    return [weight - rate / (1 - core.reshape(power, ())) * (mean / peak), mean, peak, power * beta1]


class Adamax(_WithBetas):
    """Adam with the divisor `u = max(abs(g), beta2 * u + epsilon)`."""

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        state = [self._weight(parameter), *(self._add_accumulator(kind, parameter) for kind in ("moment", "inf_norm"))]
        _adamax_update(gradient, self._numbers(rate, options), state, [self._power("beta1", parameter, options)])


@update_rule("radam_update")
def _radam_update(
    gradient: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, *state: Tensor
) -> list[Tensor]:
    weight, first, second, power1, power2, deficit = state
    first, second = _moments(gradient, beta1, beta2, first, second)
    power1, power2 = _next_power(power1, beta1), _next_power(power2, beta2)
    # t * beta2 ** t / (1 - beta2 ** t), without knowing t.
    deficit = (_next_power(deficit, beta2 - power2) + power2) / (1 - power2)
    longest = 2 / (1 - beta2) - 1
    length = longest - 2 * deficit
    rectifier = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    scale = select(length > 5, _sqrt(abs(rectifier) * (1 - power2)) / (_sqrt(second) + epsilon), 1)
    return [weight - rate * scale * first / (1 - power1), first, second, power1, power2, deficit]


class RAdam(_WithBetas):
    """Adam whose step shrinks while the second moment rests on few gradients. The first steps do not use it at all."""

    _passes = 30

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        state = self._with_moments(parameter, "beta1_pow", "beta2_pow", "rho")
        _radam_update(gradient, self._numbers(rate, options), state)


@update_rule("nadam_update")
def _nadam_update(
    gradient: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, decay: Tensor, *state: Tensor
) -> list[Tensor]:
    weight, first, second, power, power2, product = state
    first, second = _moments(gradient, beta1, beta2, first, second)
    power, power2 = _next_power(power, _NADAM_BASE), _next_power(power2, beta2)
    # This is 0.96 ** (t * decay). `power` underflows long before it does, and then the power of beta2 tells t.
    per_step = decay * math.log(_NADAM_BASE)
    exponent = select(power > 0, decay, per_step / apply(prim.log, beta2))
    remaining = select(power > 0, power, power2) ** exponent
    now, following = beta1 * (1 - remaining / 2), beta1 * (1 - remaining * apply(prim.exp, per_step) / 2)
    product = _next_power(product, now)
    direction = following * first / (1 - product * following) + (1 - now) * gradient / (1 - product)
    return [weight - rate * direction / (_sqrt(second / (1 - power2)) + epsilon), first, second, power, power2, product]


class NAdam(_WithBetas):
    """Adam with Nesterov's momentum, whose factor in step t is `beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)`."""

    _options, _passes = (*_WithBetas._options, "momentum_decay"), 30

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.002,
        beta1: Hyperparameter = 0.9,
        beta2: Hyperparameter = 0.999,
        epsilon: Hyperparameter = 1e-8,
        momentum_decay: float = 0.004,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        require_within(math.inf, momentum_decay=momentum_decay)
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip, name)
        self._momentum_decay = momentum_decay

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        state = self._with_moments(parameter, "momentum_decay_pow", "beta2_pow", "mu_product")
        _nadam_update(gradient, [*self._numbers(rate, options), options["momentum_decay"]], state)


@update_rule("lamb_update", reduces=True)
def _lamb_update(
    gradient: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, *others: Tensor, adapts: bool
) -> list[Tensor]:
    decay, weight, first, second, power1, power2 = others
    first, second = _moments(gradient, beta1, beta2, first, second)
    root = _sqrt(second / (1 - core.reshape(power2, ())))
    direction = first / (1 - core.reshape(power1, ())) / (root + epsilon) + decay * weight
    if adapts:
        size, length = (_sqrt(core.reduce(squared(x), "add")) for x in (weight, direction))
        rate = rate * select((size > 0) & (length > 0), size / length, 1)
    return [weight - rate * direction, first, second, power1 * beta1, power2 * beta2]


class Lamb(_WithBetas):
    """AdamW whose step is scaled to `learning_rate` times the parameter's norm.

    A parameter without decay, as by `exclude_from_weight_decay_fn(parameter)`, is scaled only with `always_adapt`.
    """

    _options, _passes = (*_WithBetas._options, "lamb_weight_decay"), 20

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: Hyperparameter = 0.9,
        beta2: Hyperparameter = 0.999,
        epsilon: Hyperparameter = 1e-6,
        parameters: Parameters = None,
        grad_clip: ClipGradBase | None = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        multi_precision: bool = False,
        always_adapt: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, None, grad_clip, name)
        self._lamb_weight_decay, self._exclude_from_weight_decay_fn = lamb_weight_decay, exclude_from_weight_decay_fn
        self._multi_precision, self.always_adapt = multi_precision, always_adapt

    def _is_excluded(self, parameter: Tensor, options: Options) -> bool:
        excludes = options.get("exclude_from_weight_decay_fn", self._exclude_from_weight_decay_fn)
        return excludes is not None and bool(excludes(parameter))

    def _settings_of(self, parameter: Tensor) -> list[Any]:
        return [*super()._settings_of(parameter), self._is_excluded(parameter, {}), self.always_adapt]

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        decay = 0.0 if self._is_excluded(parameter, options) else options["lamb_weight_decay"]
        state = self._with_moments(parameter)
        powers = [self._power(beta, parameter, options) for beta in ("beta1", "beta2")]
        adapts = bool(decay or self.always_adapt)
        _lamb_update(gradient, [*self._numbers(rate, options), decay], state, powers, adapts=adapts)
