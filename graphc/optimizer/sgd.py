"""Gradient descent, plain, with momentum and with averaged gradients."""

from __future__ import annotations

import math
import numbers

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.optimizer import Optimizer, Parameters, WeightDecay, require_within
from graphc.optimizer.updates import Hyperparameter, as_scalar, update_rule, write_rows
from graphc.optimizer.updating import Options
from graphc.tracing import core, staging
from graphc.tracing.arithmetic import minimum
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows, map_rows


@update_rule("sgd_update")
def _sgd_update(gradient: Tensor, rate: Tensor, weight: Tensor) -> list[Tensor]:
    return [weight - rate * gradient]


class SGD(Optimizer):
    """`w -= learning_rate * g`. With `multi_precision`, half-precision parameters have float32 copies."""

    _passes, _lazy_mode = 2, True

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        weight, sparse = self._weight(parameter), as_rows(gradient)
        if sparse is None:
            _sgd_update(gradient, [rate], [weight])
        else:
            wide = working_dtype(weight.dtype)
            write_rows(weight, sparse[0], -as_scalar(rate, wide) * core.cast(sparse[1], wide), add=True)


@update_rule("momentum_update")
def _momentum_update(
    gradient: Tensor, rate: Tensor, momentum: Tensor, weight: Tensor, velocity: Tensor, *, nesterov: bool
) -> list[Tensor]:
    velocity = momentum * velocity + gradient
    return [weight - rate * (gradient + momentum * velocity if nesterov else velocity), velocity]


class Momentum(Optimizer):
    """`v = momentum * v + g`, then `w -= learning_rate * v`; with `use_nesterov`, `g + momentum * v` replaces that `v`.

    Gradients are first multiplied by `rescale_grad`. `use_multi_tensor` asks for fused updates, which a Program has.
    """

    _options, _passes = ("momentum", "use_nesterov", "rescale_grad"), 4
    _velocity_acc_str = "velocity"

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        require_within(math.inf, momentum=momentum)
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision
        self._momentum, self._use_nesterov, self._rescale_grad = momentum, use_nesterov, rescale_grad

    def _regularized(self, parameter: Tensor, gradient: Tensor, options: Options) -> Tensor:
        if options["rescale_grad"] != 1:
            gradient = map_rows(gradient, lambda x: core.cast(x, working_dtype(x.dtype)) * options["rescale_grad"])
        return super()._regularized(parameter, gradient, options)

    def _variables_of(self, parameter: Tensor, options: Options) -> list[Tensor]:
        return [self._add_accumulator(self._velocity_acc_str, parameter)]

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        state = [self._weight(parameter), *self._variables_of(parameter, options)]
        _momentum_update(gradient, [rate, options["momentum"]], state, nesterov=bool(options["use_nesterov"]))


@update_rule("asgd_update")
def _asgd_update(gradient: Tensor, oldest: Tensor, rate: Tensor, length: Tensor, *state: Tensor) -> list[Tensor]:
    weight, total, steps = state
    total, steps = total - oldest + gradient, steps + 1
    return [weight - rate / minimum(as_scalar(steps, length.dtype), length) * total, total, steps]


class ASGD(Optimizer):
    """Steps by the mean of the last `batch_num` gradients, all of which it keeps."""

    _passes = 5

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        batch_num: int = 1,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        if not isinstance(batch_num, numbers.Integral) or batch_num < 1:
            raise located(ArgumentError, f"batch_num must be a positive integer, not {batch_num!r}")
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision
        self._n: int = batch_num

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        state = [self._weight(parameter), self._add_accumulator("d", parameter)]
        kept = self._add_accumulator("y", parameter, shape=[self._n, *parameter.shape])
        steps = self._add_accumulator("m", parameter, DType.int64, 0, [1])
        slot = staging.current(steps) % self._n
        oldest = core.reshape(core.gather(staging.current(kept), slot), parameter.sizes)
        write_rows(kept, slot, core.insert_axes(gradient, [0]), add=False)
        _asgd_update(gradient, [rate, self._n], state, [steps], also=[oldest])
