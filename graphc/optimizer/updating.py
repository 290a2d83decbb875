"""One step over all groups: the rate, clipping and regularization, and the hooks of subclasses."""

from __future__ import annotations

import numbers
import types
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from graphc.framework.defaults import defaults
from graphc.framework.program import Program
from graphc.framework.variables import State, create_variable, fresh_name
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, UnsupportedError, located
from graphc.graph.types import TensorType
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.native_step import HOOKS, overrides
from graphc.optimizer.recording import Pairs, SuppliedRate
from graphc.optimizer.stateful import Stateful
from graphc.optimizer.updates import Hyperparameter, as_scalar, current_master, round_master
from graphc.regularizer import L1Decay, L2Decay, WeightDecayRegularizer
from graphc.tracing import core, staging
from graphc.tracing.bind import current_frame
from graphc.tracing.mode import Settings, mode
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor

Options: TypeAlias = Mapping[str, Any]


def as_regularizer(decay: Any) -> WeightDecayRegularizer | None:
    if isinstance(decay, numbers.Real):
        return L2Decay(float(decay))
    if decay is not None and not isinstance(decay, WeightDecayRegularizer):
        raise located(DTypeError, f"weight_decay must be a number or a regularizer, not {type(decay).__name__}")
    return decay


class _Step(Settings):
    rate: Tensor | None = None
    group: Options = types.MappingProxyType({})
    is_hooked = True  # Outside a step, only a subclass calls the hooks.


_step = _Step()


class Updating(Stateful):
    _options: tuple[str, ...] = ()  # What a group may replace. Each is the attribute of that name after a "_".
    _passes = 10  # About how many ops update a parameter.
    _lazy_mode = False  # Whether its own rule updates only the rows that a sparse gradient names.
    _learning_rate: float | LRScheduler | Tensor
    _grad_clip: ClipGradBase | None
    _param_groups: list[Any]  # As in Paddle: the groups, or if there are none the parameters.
    _rate_name: str | None
    regularization: WeightDecayRegularizer | None

    @property
    def _defaults(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in self._options}

    @property
    def _is_grouped(self) -> bool:
        return bool(self._param_groups) and isinstance(self._param_groups[0], dict)

    def _groups(self) -> list[dict[str, Any]]:
        return self._param_groups if self._is_grouped else [{"params": self._param_groups}]

    def get_lr(self) -> float:
        """The learning rate that the next step uses."""
        rate = self._learning_rate
        if isinstance(rate, Tensor):
            raise located(UnsupportedError, "the Program computes the learning rate", "hint: fetch it")
        return float(rate() if isinstance(rate, LRScheduler) else rate)

    def _rate_variable(self, program: Program) -> Tensor:
        """The rate as state that Python supplies before each run, so that changing it compiles nothing."""
        if isinstance(self._learning_rate, Tensor):  # A schedule of `fluid`, which is a part of the Program.
            return as_scalar(self._learning_rate, DType.float64)
        self._rate_name = self._rate_name or fresh_name("learning_rate")
        program.supplied[self._rate_name] = SuppliedRate(self.get_lr, lambda: self._learning_rate)
        type = TensorType(DType.float64, ())
        return create_variable(State, self._rate_name, type, lambda: core.full((), self.get_lr(), DType.float64))

    def _eager_rate(self) -> Tensor:
        self._state.rate.value = core.scalar(self.get_lr(), DType.float64).value
        return self._state.rate

    def _update_all(self, pairs: Pairs, rate: Tensor) -> None:
        groups = [*self._groups(), {"params": []}]  # The last is for parameters that only `minimize` named.
        places = {self._state.label(p): place for place, group in enumerate(groups) for p in group["params"]}
        members: list[Pairs] = [[] for _ in groups]
        handles = set(self._state.distinct(parameter for parameter, _ in pairs))
        for pair in pairs:
            if pair[0] in handles:  # In a Program, each handle of a weight has the gradient of all its uses.
                members[places.get(self._state.label(pair[0]), -1)].append(pair)
        for group, grouped in zip(groups, members, strict=True):
            if grouped:
                with _step.using(rate=rate, group=group, is_hooked=overrides(self, HOOKS)):
                    self._update_group(group, grouped)

    def _update_group(self, group: dict[str, Any], pairs: Pairs) -> None:
        def with_options(params: Any) -> Any:
            return group | {"params": params} if len(group) > 1 else params

        def assign(variable: Tensor, rule: Callable[..., Tensor], source: Tensor) -> None:
            now = staging.current(source), staging.current(variable)
            _staged(lambda: staging.assign(variable, rule(*now, training=True, updated=1)))

        clip, block = group.get("grad_clip", self._grad_clip), defaults.main
        if _step.is_hooked:  # graphc's own updates make their variables as they go.
            self._create_accumulators(block, with_options([parameter for parameter, _ in pairs]))
        for parameter, gradient in clip(pairs) if clip else _with_own_clips(pairs):
            if self._has_master(parameter):
                assign(self._weight(parameter), current_master, parameter)
            gradient = self._regularized(parameter, gradient, self._defaults | group)
            self._append_optimize_op(block, with_options((parameter, gradient)))
            if self._has_master(parameter):
                assign(parameter, round_master, self._weight(parameter))
        self._finish_update(block, with_options(pairs))

    def _settings_of(self, parameter: Tensor) -> list[Any]:
        """What its update depends on, beside the options of its group. A compiled step is kept while they stay."""
        regularizer, clip = getattr(parameter, "regularizer", None), getattr(parameter, "gradient_clip_attr", None)
        return [_rate_factor(parameter), regularizer, clip, getattr(parameter, "need_clip", True)]

    def _keeps_to_rows(self, parameter: Tensor) -> bool:
        """Whether a sparse gradient's step costs its rows, and not the table."""
        is_decayed = getattr(parameter, "regularizer", None) or self.regularization
        return self._lazy_mode and not is_decayed and not self._has_master(parameter)

    def _regularized(self, parameter: Tensor, gradient: Tensor, options: Options) -> Tensor:
        own = getattr(parameter, "regularizer", None)
        regularizer = as_regularizer(options.get("weight_decay", own or self.regularization))
        if regularizer is None or (type(regularizer) in (L1Decay, L2Decay) and not vars(regularizer)["_coeff"]):
            return gradient  # A term of zeros would make a sparse gradient dense.
        wide = working_dtype(parameter.dtype)
        return core.cast(gradient, wide) + regularizer(
            core.cast(staging.current(self._weight(parameter)), wide), gradient, defaults.main
        )

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        """Assign the new values of `self._weight(parameter)` and of its accumulators."""
        raise NotImplementedError(f"{type(self).__name__} must define _update or override step")

    # What subclasses of Paddle's optimizers override and call. Where there are groups, a hook gets its group, with
    # the pair or the list under "params".

    def _create_accumulators(self, block: Program, parameters: Any) -> None:
        """Called before the updates of a group."""
        for parameter in parameters["params"] if isinstance(parameters, dict) else parameters:
            self._variables_of(parameter, self._defaults | dict(_step.group))

    def _variables_of(self, parameter: Tensor, options: Options) -> list[Tensor]:
        """The accumulators that a subclass's own update may expect to find."""
        return []

    def _append_optimize_op(self, block: Program, param_and_grad: Any) -> None:
        pair = param_and_grad["params"] if isinstance(param_and_grad, dict) else param_and_grad
        _staged(lambda: self._update(pair[0], pair[1], self._create_param_lr(pair), self._defaults | dict(_step.group)))

    def _finish_update(self, block: Program, parameters_and_grads: Any) -> None:
        """Called after the updates of a group."""

    def _update_param_group(self, parameters: dict[str, Any]) -> Any:
        return parameters["params"]

    def _create_param_lr(self, param_and_grad: tuple[Tensor, Tensor]) -> Any:
        rate, factor = self._global_learning_rate(), _rate_factor(param_and_grad[0])
        return rate if not isinstance(factor, Tensor) and factor == 1 else rate * factor

    def _global_learning_rate(self, program: Program | None = None) -> Any:
        """The rate as a tensor. A Program has none before `minimize`."""
        if _step.rate is not None:
            return _step.rate
        if isinstance(self._learning_rate, Tensor):
            return self._learning_rate
        return (program or defaults.main).variables.get(self._rate_name or "") if mode.static else self._eager_rate()

    def _create_global_learning_rate(self) -> None:
        if mode.static:
            self._rate_variable(defaults.main)

    @property
    def _learning_rate_map(self) -> dict[Program, Tensor]:
        rate = self._global_learning_rate()
        return _Rates(self, {} if rate is None else {defaults.main: rate})


class _Rates(dict[Program, Tensor]):
    """Scripts of Paddle 1 set an optimizer's rate by putting a tensor in here."""

    def __init__(self, optimizer: Updating, rates: dict[Program, Tensor]) -> None:
        super().__init__(rates)
        self._optimizer = optimizer

    def __setitem__(self, program: Program, rate: Tensor) -> None:
        super().__setitem__(program, rate)
        self._optimizer._learning_rate = rate


def _staged(work: Callable[[], object]) -> None:
    """A step's writes wait for its end, unless a subclass's own ops come between them and must see each."""
    if _step.is_hooked and current_frame() is None:
        staging.all_at_once(work)
    else:
        work()


def _rate_factor(parameter: Tensor) -> Any:
    return getattr(parameter, "optimize_attr", {}).get("learning_rate", 1)


def _with_own_clips(pairs: Pairs) -> Pairs:
    """After `set_gradient_clip`. A global norm is taken over the parameters that share a clip."""
    sharing: dict[ClipGradBase, list[int]] = {}
    for position, (parameter, _) in enumerate(pairs):
        if clip := getattr(parameter, "gradient_clip_attr", None):
            sharing.setdefault(clip, []).append(position)
    clipped = list(pairs)
    for clip, positions in sharing.items():
        for position, pair in zip(positions, clip([pairs[k] for k in positions]), strict=True):
            clipped[position] = pair
    return clipped
