"""What all optimizers share: parameter groups, the learning rate, state dicts, `step` and `minimize`."""

from __future__ import annotations

import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from graphc.autograd.tape import grad
from graphc.framework.backward import append_backward, frame_of
from graphc.framework.program import Program, program_of
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.graph.nodes import Op
from graphc.nn.clip import ClipGradBase
from graphc.optimizer.accumulators import Accumulators
from graphc.optimizer.lr import LambdaDecay, LRScheduler
from graphc.optimizer.native_step import Steps
from graphc.optimizer.recording import Pairs, is_eager, minimizing, recording_updates
from graphc.optimizer.updating import Updating, as_regularizer
from graphc.regularizer import WeightDecayRegularizer
from graphc.tracing.bind import eagerly, in_dynamic_mode, is_tracing
from graphc.tracing.mode import mode
from graphc.tracing.scopes import inside
from graphc.tracing.tensor import Tensor

Parameters: TypeAlias = "Iterable[Tensor] | Iterable[dict[str, Any]] | None"
WeightDecay: TypeAlias = "float | WeightDecayRegularizer | None"


def require_within(upper: float, **options: Any) -> None:
    """Check that each option is in [0, upper). A Tensor's value is not known yet."""
    for name, number in options.items():
        if not isinstance(number, Tensor) and (number is None or not 0 <= number < upper):
            raise located(ArgumentError, f"{name} must be in [0, {upper}), not {number}")


class Optimizer(Updating):
    """The base of optimizers. A subclass defines `_update`, which then serves both modes, or overrides `step`.

    `parameters` is a list of tensors or of groups. A group is a dict of "params" and of options that replace the
    optimizer's for them; its "learning_rate" is a factor. Outside groups, a parameter's own regularizer replaces
    `weight_decay`. Paddle's `_create_accumulators`, `_append_optimize_op` and `_finish_update` may be overridden too.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters = None,
        weight_decay: WeightDecay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        is_computed = bool(mode.static) and isinstance(learning_rate, Tensor) and learning_rate.count == 1
        if not is_computed and not isinstance(learning_rate, numbers.Real | LRScheduler):
            kind = ArgumentError if learning_rate is None else DTypeError
            raise located(kind, f"learning_rate must be a number or an LRScheduler, not {learning_rate!r}")
        if isinstance(parameters, Tensor | dict):
            raise located(DTypeError, f"parameters must be a list of Tensors or of groups, not one {type(parameters)}")
        if parameters is None and in_dynamic_mode():
            raise located(ArgumentError, "an optimizer needs `parameters` in eager mode")
        if grad_clip is not None and not isinstance(grad_clip, ClipGradBase):
            raise located(DTypeError, f"grad_clip must be one of nn.ClipGradBy..., not {type(grad_clip).__name__}")
        self._learning_rate, self._grad_clip, self._name = learning_rate, grad_clip, name
        self.regularization = as_regularizer(weight_decay)
        self._state, self._native_steps = Accumulators(), Steps()
        self._rate_name = None
        self._parameter_list: list[Any] | None = None if parameters is None else list(parameters)
        self._param_groups = []
        listed = [] if self._parameter_list is None else self._parameter_list
        if any(isinstance(item, dict) for item in listed):
            for group in listed:
                self._add_param_group(group)
        else:
            listed[:] = self._admitted(listed)
            self._param_groups = listed  # One list, as in Paddle, so that what is appended to either is trained.
        self._dtype = next((parameter.dtype for parameter in self._parameters()), None)

    def _default_decay(self) -> Any:
        return self.regularization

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
        for parameter in members:  # As in Paddle, a group's settings replace those of its parameters, even by default.
            settings = getattr(parameter, "optimize_attr", {})
            vars(parameter)["optimize_attr"] = settings | {"learning_rate": group.get("learning_rate", 1.0)}
        self._param_groups = [*groups, {"weight_decay": self._default_decay()} | group | {"params": members}]

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._groups() for parameter in group["params"]]

    def set_lr(self, value: float) -> None:
        """Change the learning rate, also for the Programs that were built with this optimizer."""
        if not isinstance(value, numbers.Real):
            raise located(DTypeError, f"the learning rate must be a number, not {type(value).__name__}")
        if isinstance(self._learning_rate, LRScheduler | Tensor):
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
        if isinstance(rate, LRScheduler) and not isinstance(rate, LambdaDecay) and "LR_Scheduler" not in state_dict:
            raise located(ArgumentError, "the optimizer has a scheduler, but the state dict has no 'LR_Scheduler'")
        if accumulators or not mode.static:
            self._state.load(accumulators)
        if isinstance(rate, LRScheduler) and "LR_Scheduler" in state_dict:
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
        chosen: Any = parameters or (self._parameters() if self._is_grouped else self._parameter_list)
        if not is_eager(loss):
            pairs = append_backward(loss, chosen, no_grad_set, callbacks)
            return [(x, gradient) for x, gradient in pairs if chosen is not None or x.is_parameter]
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

    def _apply_optimize(self, loss: object, startup_program: Program | None, params_grads: Any, **_: int) -> list[Op]:
        pairs = params_grads["params"] if isinstance(params_grads, dict) else params_grads
        return self._apply([(parameter, g) for parameter, g in pairs if g is not None], startup_program)


def _eager_pairs(parameters: Iterable[Tensor]) -> Pairs:
    return [(p, p._grad) for p in parameters if p._grad is not None and not p.value.stop_gradient]


def _own_pairs(loss: Tensor, parameters: list[Tensor]) -> Pairs:
    """In a `to_static` function `minimize` takes its own gradient, unless a `backward` there has used up the tape."""
    if loss.value.producer is not None and not loss.value.producer.results:
        return _eager_pairs(parameters)
    found = grad(loss, parameters, retain_graph=True, allow_unused=True)
    return [(p, g) for p, g in zip(parameters, found, strict=True) if g is not None and not p.stop_gradient]
