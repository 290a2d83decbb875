"""Adam, and its variant with decoupled weight decay."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.errors import DTypeError, located
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.optimizer import Optimizer, Parameters, WeightDecay, require_within
from graphc.optimizer.updates import Hyperparameter, UpdateRule, squared, update_rule
from graphc.optimizer.updating import Options
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.bind import apply
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor


def _adam(
    gradient: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, *state: Tensor
) -> list[Tensor]:
    """The state is the weight, two moments, with AMSGrad the largest second moment, and the powers of the betas."""
    weight, first, second, *largest, power1, power2 = state
    first = beta1 * first + (1 - beta1) * gradient
    second = beta2 * second + (1 - beta2) * squared(gradient)
    largest = [maximum(before, second) for before in largest]
    # Correcting the rate and epsilon instead of the moments leaves one root and one division for each element.
    correction = apply(prim.sqrt, 1 - core.reshape(power2, ()))
    step = rate * correction / (1 - core.reshape(power1, ()))
    weight = weight - step * (first / (apply(prim.sqrt, largest[0] if largest else second) + epsilon * correction))
    return [weight, first, second, *largest, power1 * beta1, power2 * beta2]


@update_rule("adam_update")
def _adam_update(*operands: Tensor) -> list[Tensor]:
    return _adam(*operands)


@update_rule("adamw_update")
def _adamw_update(
    gradient: Tensor, rate: Tensor, beta1: Tensor, beta2: Tensor, epsilon: Tensor, decay: Tensor, *state: Tensor
) -> list[Tensor]:
    return _adam(gradient, rate, beta1, beta2, epsilon, state[0] * (1 - rate * decay), *state[1:])


class Adam(Optimizer):
    """Steps by the running mean of the gradient over the root of that of its square, both corrected for their bias.

    With `lazy_mode`, a sparse gradient updates only the rows that it names. With `amsgrad`, the largest second moment
    so far is the divisor. `use_multi_tensor` asks for fused updates, which a Program has.
    """

    _options: tuple[str, ...] = ("beta1", "beta2", "epsilon", "lazy_mode")
    _moment1_acc_str, _moment2_acc_str, _moment2_acc_max_str = "moment1", "moment2", "moment2_max"
    _beta1_pow_acc_str, _beta2_pow_acc_str = "beta1_pow_acc", "beta2_pow_acc"
    _narrow_moments = False

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: Hyperparameter = 0.9,
        beta2: Hyperparameter = 0.999,
        epsilon: Hyperparameter = 1e-8,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        require_within(1, beta1=beta1, beta2=beta2)
        require_within(math.inf, epsilon=epsilon)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision, self._amsgrad = multi_precision, amsgrad
        self._beta1, self._beta2, self._epsilon, self._lazy_mode = beta1, beta2, epsilon, lazy_mode

    def _variables_of(self, parameter: Tensor, options: Options) -> list[Tensor]:
        wide = working_dtype(parameter.dtype)
        dtype = parameter.dtype if self._narrow_moments else wide
        kinds = [self._moment1_acc_str, self._moment2_acc_str, self._moment2_acc_max_str][: 3 if self._amsgrad else 2]
        betas = {self._beta1_pow_acc_str: options["beta1"], self._beta2_pow_acc_str: options["beta2"]}
        moments = [self._add_accumulator(kind, parameter, dtype) for kind in kinds]
        return moments + [self._add_accumulator(kind, parameter, wide.real, beta, [1]) for kind, beta in betas.items()]

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        self._step_with(_adam_update, parameter, gradient, rate, options)

    def _step_with(
        self,
        rule: UpdateRule,
        parameter: Tensor,
        gradient: Tensor,
        rate: Hyperparameter,
        options: Options,
        *extra: Hyperparameter,
    ) -> None:
        *state, power1, power2 = self._weight(parameter), *self._variables_of(parameter, options)
        hyperparameters = [rate, options["beta1"], options["beta2"], options["epsilon"], *extra]
        rule(gradient, hyperparameters, state, [power1, power2], lazy=options["lazy_mode"])


class AdamW(Adam):
    """Adam after `w *= 1 - learning_rate * weight_decay`.

    `apply_decay_param_fun(name)` says which parameters decay, and `lr_ratio(parameter)` scales a parameter's rate.
    With `use_lowprecision_moment`, a half-precision parameter's moments have its dtype rather than float32.
    """

    _options = (*Adam._options, "weight_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        beta1: Hyperparameter = 0.9,
        beta2: Hyperparameter = 0.999,
        epsilon: Hyperparameter = 1e-8,
        parameters: Parameters = None,
        weight_decay: Hyperparameter = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: ClipGradBase | None = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(weight_decay, numbers.Real | Tensor):
            raise located(DTypeError, f"weight_decay must be a number or a Tensor, not {type(weight_decay).__name__}")
        if lr_ratio is not None and not callable(lr_ratio):
            raise located(DTypeError, f"lr_ratio must be a function of a parameter, not {type(lr_ratio).__name__}")
        self._weight_decay, self._apply_decay_param_fun = weight_decay, apply_decay_param_fun
        super().__init__(
            learning_rate,
            beta1,
            beta2,
            epsilon,
            parameters,
            None,
            grad_clip,
            lazy_mode,
            multi_precision,
            False,
            amsgrad,
            name,
        )
        self._narrow_moments, self._lr_ratio = use_lowprecision_moment, lr_ratio
        self._params_name: set[str] = set()  # Paddle's subclasses note here what they have decayed.

    def _default_decay(self) -> Any:
        return self._weight_decay

    def _decays(self, parameter: Tensor) -> bool:
        return self._apply_decay_param_fun is None or bool(self._apply_decay_param_fun(parameter.name))

    def _settings_of(self, parameter: Tensor) -> list[Any]:
        return [*super()._settings_of(parameter), self._lr_ratio and self._lr_ratio(parameter), self._decays(parameter)]

    def _regularized(self, parameter: Tensor, gradient: Tensor, options: Options) -> Tensor:
        return super()._regularized(parameter, gradient, {})  # Here "weight_decay" is no term of the gradient.

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        rate = rate if self._lr_ratio is None else rate * self._lr_ratio(parameter)
        decay = options["weight_decay"] if self._decays(parameter) else 0.0
        self._step_with(_adamw_update, parameter, gradient, rate, options, decay)
