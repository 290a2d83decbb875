"""What all optimizers share: parameter groups, the learning rate, clipping, regularization and state."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from graphc.autograd.tape import grad
from graphc.framework.backward import append_backward, frame_of
from graphc.framework.program import Program, program_of
from graphc.framework.variables import State, create_variable, fresh_name
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.graph.nodes import Op
from graphc.graph.types import TensorType
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.accumulators import MASTER, Accumulators
from graphc.optimizer.lr import LRScheduler
from graphc.optimizer.native_step import Steps
from graphc.optimizer.recording import Pairs, SuppliedRate, is_eager, minimizing, recording_updates
from graphc.optimizer.updates import Hyperparameter, current_master, round_master
from graphc.regularizer import L2Decay, WeightDecayRegularizer
from graphc.tracing import core, staging
from graphc.tracing.bind import eagerly, in_dynamic_mode, is_tracing
from graphc.tracing.mode import mode
from graphc.tracing.precision import working_dtype
from graphc.tracing.scopes import inside
from graphc.tracing.tensor import Tensor

Parameters: TypeAlias = "Iterable[Tensor] | Iterable[dict[str, Any]] | None"
WeightDecay: TypeAlias = "float | WeightDecayRegularizer | None"
Options: TypeAlias = Mapping[str, Any]


def require_within(upper: float, **options: Any) -> None:
    """Check that each option is in [0, upper). A Tensor's value is not known yet."""
    for name, number in options.items():
        if not isinstance(number, Tensor) and (number is None or not 0 <= number < upper):
            raise located(ArgumentError, f"{name} must be in [0, {upper}), not {number}")


def _as_regularizer(decay: Any) -> WeightDecayRegularizer | None:
    if isinstance(decay, numbers.Real):
        return L2Decay(float(decay)) if decay else None  # A term of zeros would make a sparse gradient dense.
    if decay is not None and not isinstance(decay, WeightDecayRegularizer):
        raise located(DTypeError, f"weight_decay must be a number or a regularizer, not {type(decay).__name__}")
    return decay


class Optimizer:
    """The base of optimizers. A subclass defines `_update`, which then serves both modes, or overrides `step`.

    `parameters` is a list of tensors or of groups. A group is a dict of "params" and of options that replace the
    optimizer's for them; its "learning_rate" is a factor. A parameter's own regularizer replaces `weight_decay`.
    """

    _multi_precision = False
    _passes = 10  # About how many ops update a parameter.

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(learning_rate, numbers.Real | LRScheduler):
            kind = ArgumentError if learning_rate is None else DTypeError
            raise located(kind, f"learning_rate must be a number or an LRScheduler, not {learning_rate!r}")
        if isinstance(parameters, Tensor | dict):
            raise located(DTypeError, f"parameters must be a list of Tensors or of groups, not one {type(parameters)}")
        if parameters is None and in_dynamic_mode():
            raise located(ArgumentError, "an optimizer needs `parameters` in eager mode")
        if grad_clip is not None and not isinstance(grad_clip, ClipGradBase):
            raise located(DTypeError, f"grad_clip must be one of nn.ClipGradBy..., not {type(grad_clip).__name__}")
        self._learning_rate, self._grad_clip, self._name = learning_rate, grad_clip, name
        self.regularization = _as_regularizer(weight_decay)
        self._defaults: dict[str, Any] = {}  # A subclass's options, which a group may replace.
        self._state, self._native_steps = Accumulators(), Steps()
        self._rate_name: str | None = None
        self._parameter_list: list[Any] | None = None if parameters is None else list(parameters)
        self._param_groups: list[Any] = []  # As in Paddle: the groups, or if there are none the parameters.
        listed = self._parameter_list or []
        if any(isinstance(item, dict) for item in listed):
            for group in listed:
                self._add_param_group(group)
        else:
            self._param_groups = self._admitted(listed)

    def _admitted(self, parameters: Iterable[Any]) -> list[Tensor]:
        listed = list(parameters)
        for parameter in listed:
            if not isinstance(parameter, Tensor):
                raise located(DTypeError, f"a parameter must be a Tensor, not {type(parameter).__name__}")
        return self._state.distinct(listed)

    def _add_param_group(self, group: dict[str, Any]) -> None:
        if not isinstance(group, dict) or "params" not in group or isinstance(group["params"], set):
            raise located(DTypeError, "a parameter group must be a dict whose 'params' is a list of Tensors")
        members = self._admitted([group["params"]] if isinstance(group["params"], Tensor) else group["params"])
        groups = [other for other in self._groups() if other["params"]]
        earlier = [parameter for other in groups for parameter in other["params"]]
        if len(self._state.distinct(earlier + members)) < len(earlier + members):
            raise located(ArgumentError, "a parameter appears in more than one group")
        self._param_groups = [*groups, group | {"params": members}]

    def _groups(self) -> list[dict[str, Any]]:
        grouped = self._param_groups and isinstance(self._param_groups[0], dict)
        return self._param_groups if grouped else [{"params": self._param_groups}]

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._groups() for parameter in group["params"]]

    def get_lr(self) -> float:
        """The learning rate that the next step uses."""
        rate = self._learning_rate
        return float(rate() if isinstance(rate, LRScheduler) else rate)

    def set_lr(self, value: float) -> None:
        """Change the learning rate, also for the Programs that were built with this optimizer."""
        if not isinstance(value, numbers.Real):
            raise located(DTypeError, f"the learning rate must be a number, not {type(value).__name__}")
        if isinstance(self._learning_rate, LRScheduler):
            raise located(UnsupportedError, "the learning rate follows a scheduler, so it cannot be set")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Make the learning rate follow `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise located(DTypeError, f"scheduler must be an LRScheduler, not {type(scheduler).__name__}")
        self._learning_rate = scheduler

    def state_dict(self) -> dict[str, Any]:
        """The accumulators by name, and the scheduler's position as "LR_Scheduler"."""
        rate = self._learning_rate
        return self._state.state_dict() | ({"LR_Scheduler": rate.state_dict()} if isinstance(rate, LRScheduler) else {})

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`. Accumulators are matched by their parameters' names."""
        accumulators = {key: item for key, item in state_dict.items() if key != "LR_Scheduler"}
        rate = self._learning_rate
        if isinstance(rate, LRScheduler) and "LR_Scheduler" not in state_dict:
            raise located(ArgumentError, "the optimizer has a scheduler, but the state dict has no 'LR_Scheduler'")
        if not mode.static:
            self._state.load(accumulators)
        elif accumulators:
            raise located(UnsupportedError, "a Program's accumulators live in its Scope", "hint: use static.load")
        if isinstance(rate, LRScheduler):
            rate.set_state_dict(state_dict["LR_Scheduler"])

    load_state_dict = set_state_dict

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Set the parameters' gradients to zeros, or with `set_to_zero=False` to None."""
        for parameter in self._parameters():
            parameter.clear_grad(set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad`, which by default sets the gradients to None."""
        self.clear_grad(not set_to_none)

    def step(self) -> None:
        """Update each trainable parameter that has a `.grad`."""
        if is_tracing() or (mode.static and not all(parameter.is_eager for parameter in self._parameters())):
            raise located(UnsupportedError, "step works on eager tensors", "hint: in a Program, use minimize")
        with eagerly():
            self.apply_gradients(_eager_pairs(self._parameters()))

    def backward(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameters: Sequence[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
        callbacks: None = None,
    ) -> Pairs:
        """The first half of `minimize`: (parameter, gradient) pairs. In eager mode, those of `loss.backward()`."""
        chosen: Any = parameters or (None if self._parameter_list is None else self._parameters())
        if not is_eager(loss):
            return append_backward(loss, chosen, no_grad_set, callbacks)
        skipped = {item if isinstance(item, str) else item.name for item in no_grad_set or ()}
        wanted = [parameter for parameter in chosen or () if parameter.name not in skipped]
        return _own_pairs(loss, wanted) if mode.is_compiled_call else _eager_pairs(wanted)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameters: Sequence[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
    ) -> tuple[list[Op], Pairs]:
        """Append the gradients of `loss` and the updates to its Program. Returns the updates' ops and the pairs.

        In eager mode this is `step`, and `loss.backward()` comes first.
        """
        with minimizing(loss, lambda: self.backward(loss, startup_program, parameters, no_grad_set)) as pairs:
            return self._apply(pairs, startup_program), pairs

    def apply_gradients(self, params_grads: Sequence[tuple[Tensor, Tensor | None]]) -> list[Op]:
        """The second half of `minimize`: clip, regularize and update. Returns the ops that it appends."""
        return self._apply([(parameter, g) for parameter, g in params_grads if g is not None], None)

    def _apply(self, pairs: Pairs, startup: Program | None) -> list[Op]:
        if not pairs:
            return []
        if is_eager(pairs[0][1]):
            with eagerly():
                self._native_steps.take(self, pairs)
            return []
        frame = frame_of(pairs[0][1])
        start = len(frame.block.ops)
        with recording_updates(frame, startup), inside(type(self).__name__):
            self._update_all(pairs, self._rate_variable(program_of(frame.program)))
        return frame.block.ops[start:]

    def _rate_variable(self, program: Program) -> Tensor:
        """The rate as state that Python supplies before each run, so that changing it compiles nothing."""
        self._rate_name = self._rate_name or fresh_name("learning_rate")
        program.supplied[self._rate_name] = SuppliedRate(self.get_lr, lambda: self._learning_rate)
        type = TensorType(DType.float64, ())
        return create_variable(State, self._rate_name, type, lambda: core.full((), self.get_lr(), DType.float64))

    def _update_all(self, pairs: Pairs, rate: Tensor) -> None:
        groups = [*self._groups(), {"params": []}]  # The last is for parameters that only `minimize` named.
        places = {self._state.label(p): place for place, group in enumerate(groups) for p in group["params"]}
        members: list[Pairs] = [[] for _ in groups]
        handles = set(self._state.distinct(parameter for parameter, _ in pairs))
        for pair in pairs:
            if pair[0] in handles:  # In a Program, each handle of a weight has the gradient of all its uses.
                members[places.get(self._state.label(pair[0]), -1)].append(pair)
        for group, grouped in zip(groups, members, strict=True):
            clip, options = group.get("grad_clip", self._grad_clip), self._defaults | group
            for parameter, gradient in clip(grouped) if clip else grouped:
                factor = group.get("learning_rate", getattr(parameter, "optimize_attr", {}).get("learning_rate", 1))
                if self._has_master(parameter):
                    master = self._weight(parameter)
                    now = staging.current(parameter), staging.current(master)
                    staging.assign(master, current_master(*now, training=True, updated=1))
                gradient = self._regularized(parameter, gradient, options)
                self._update(parameter, gradient, rate if factor == 1 else rate * factor, options)
                if self._has_master(parameter):
                    now = staging.current(master), staging.current(parameter)
                    staging.assign(parameter, round_master(*now, training=True, updated=1))

    def _settings_of(self, parameter: Tensor) -> list[Any]:
        """What its update depends on, beside the options of its group. A compiled step is kept while they stay."""
        factor = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1)
        return [factor, getattr(parameter, "regularizer", None), getattr(parameter, "need_clip", True)]

    def _regularized(self, parameter: Tensor, gradient: Tensor, options: Options) -> Tensor:
        own = getattr(parameter, "regularizer", None)
        regularizer = _as_regularizer(options.get("weight_decay", own or self.regularization))
        if regularizer is None:
            return gradient
        wide = working_dtype(parameter.dtype)
        return core.cast(gradient, wide) + regularizer(
            core.cast(staging.current(self._weight(parameter)), wide), gradient
        )

    def _update(self, parameter: Tensor, gradient: Tensor, rate: Hyperparameter, options: Options) -> None:
        """Assign the new values of `self._weight(parameter)` and of its accumulators."""
        raise NotImplementedError(f"{type(self).__name__} must define _update or override step")

    def _has_master(self, parameter: Tensor) -> bool:
        return self._multi_precision and parameter.dtype.is_half

    def _weight(self, parameter: Tensor) -> Tensor:
        """What an update changes: the parameter, or with `multi_precision` its float32 copy."""
        if not self._has_master(parameter):
            return parameter
        type = TensorType(DType.float32, parameter.sizes)
        return self._state.obtain(MASTER, parameter, type, lambda: core.cast(parameter, DType.float32))

    def _kind(self, name: str, parameter: Tensor) -> str:
        return "_".join(filter(None, [f"{MASTER}_0" if self._has_master(parameter) else None, self._name, name]))

    def _add_accumulator(
        self,
        name: str,
        param: Tensor,
        dtype: DTypeLike | None = None,
        fill_value: Hyperparameter = 0.0,
        shape: Sequence[int] | None = None,
    ) -> Tensor:
        """The parameter's accumulator of this name. It is created, like the parameter by default, if it is new."""
        element = working_dtype(param.dtype) if dtype is None else as_dtype(dtype)
        type = TensorType(element, param.sizes if shape is None else tuple(shape))

        def initial() -> Tensor:
            if isinstance(fill_value, Tensor):
                return core.broadcast(core.cast(core.reshape(fill_value, ()), element), type.shape)
            return core.full(type.shape, fill_value, element)

        return self._state.obtain(self._kind(name, param), param, type, initial)

    def _get_accumulator(self, name: str, param: Tensor) -> Tensor:
        found = self._state.find(self._kind(name, param), param)
        if found is None:
            raise located(ArgumentError, f"{param.name!r} has no accumulator named {name!r}")
        return found


def _eager_pairs(parameters: Iterable[Tensor]) -> Pairs:
    return [(p, p._grad) for p in parameters if p._grad is not None and not p.value.stop_gradient]


def _own_pairs(loss: Tensor, parameters: list[Tensor]) -> Pairs:
    """In a `to_static` function `minimize` takes its own gradient, unless a `backward` there has used up the tape."""
    if loss.value.producer is not None and not loss.value.producer.results:
        return _eager_pairs(parameters)
    found = grad(loss, parameters, retain_graph=True, allow_unused=True)
    return [(p, g) for p, g in zip(parameters, found, strict=True) if g is not None and not p.stop_gradient]
