"""Loss scaling, which keeps small float16 gradients from becoming zero."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc.amp.lists import is_switched_on
from graphc.framework.backward import frame_of
from graphc.framework.program import Program
from graphc.framework.variables import State, create_variable, fresh_name
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.graph.nodes import Op
from graphc.graph.types import TensorType
from graphc.optimizer.distributed import DistributedOptimizer, OptimizerWrapper
from graphc.optimizer.recording import Pairs, recording_updates
from graphc.tracing import core, world
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import rebind
from graphc.tracing.composite import whole
from graphc.tracing.mode import mode, using
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import map_rows, parts_of

_SETTINGS = ("incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf", "use_dynamic_loss_scaling")


def _variable(name: str, number: float, dtype: DType) -> Tensor:
    return create_variable(State, fresh_name(name), TensorType(dtype, (1,)), lambda: core.full([1], number, dtype))


@whole
def _divided(x: Tensor, scale: Tensor) -> Tensor:
    return core.cast(widen(x) / core.cast(core.reshape(scale, ()), widen(x).dtype), x.dtype)


@whole
def _is_finite(x: Tensor) -> Tensor:
    return core.reduce(widen(x) * 0, "add") == 0


class GradScaler:
    """Multiplies the loss by a scale, divides the gradients by it, and skips a step where one of them is not finite.

    With `use_dynamic_loss_scaling`, the scale grows by `incr_ratio` after `incr_every_n_steps` good steps in a row, and
    shrinks by `decr_ratio` after `decr_every_n_nan_or_inf` skipped ones. In a Program, use `scale` and `minimize`.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable = bool(enable) and is_switched_on()
        self._use_dynamic_loss_scaling = self._enable and bool(use_dynamic_loss_scaling)
        self._init_loss_scaling = _positive(init_loss_scaling) if self._enable else 1.0
        self.set_incr_ratio(incr_ratio)
        self.set_decr_ratio(decr_ratio)
        self._incr_every_n_steps, self._decr_every_n_nan_or_inf = incr_every_n_steps, decr_every_n_nan_or_inf
        self._scale = _variable("loss_scaling", self._init_loss_scaling, DType.float32)
        self._counts = [_variable(f"num_{kind}_steps", 0, DType.int32) for kind in ("good", "bad")]
        # Since the last update, by optimizer: whether its gradients were finite, and whether it has stepped.
        self._finite, self._stepped = dict[int, bool](), set[int]()
        self._found_inf = False

    def scale(self, var: Tensor) -> Tensor:
        """`var` times the scale, in at least float32."""
        if not isinstance(var, Tensor):
            raise located(DTypeError, f"var must be a Tensor, not {type(var).__name__}")
        with using(casts=None):
            return widen(var) * self._scale if self._enable else var

    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale now, so that they can be read or clipped before `step`."""
        if not self._enable:
            return
        if id(optimizer) in self._finite:
            done = "step" if id(optimizer) in self._stepped else "unscale_"
            raise RuntimeError(f"{done}() has been called for this optimizer since the last update()")
        holders = [parameter for parameter in optimizer._parameters() if parameter.grad is not None]
        with using(grad_enabled=False, casts=None):
            for parameter in holders:
                parameter.grad = self._unscaled(parameter.grad)
            is_finite = bool(self._are_finite([parameter.grad for parameter in holders]))
        if isinstance(optimizer, DistributedOptimizer):  # It may not have averaged the gradients yet.
            is_finite = all(world.join().exchange("unscaling gradients", is_finite))
        self._finite[id(optimizer)] = is_finite
        self._found_inf = not all(self._finite.values())

    def _may_step(self, optimizer: Any) -> bool:
        if id(optimizer) not in self._finite or id(optimizer) in self._stepped:
            self.unscale_(optimizer)
        if self._use_dynamic_loss_scaling:
            self._stepped.add(id(optimizer))
            return self._finite[id(optimizer)]
        return self._finite.pop(id(optimizer), True)  # A fixed scale needs no `update`.

    def step(self, optimizer: Any) -> None:
        """Unscale the gradients, unless `unscale_` has, and call `optimizer.step()` if all are finite."""
        if self._may_step(optimizer):
            optimizer.step()

    def update(self) -> None:
        """Adapt the scale, once all optimizers have stepped."""
        if self._use_dynamic_loss_scaling:
            with using(grad_enabled=False, casts=None):
                self._adapt(core.scalar(not self._found_inf, DType.bool))
        self._finite, self._stepped = {}, set()

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.minimize` on the scaled loss in place of `step`, then `update`. A skipped step returns Nones."""
        if mode.static and self._enable:
            return Unscaling(optimizer, _scaler=self).minimize(*args, **kwargs)
        result = optimizer.minimize(*args, **kwargs) if self._may_step(optimizer) else (None, None)
        self.update()
        return result

    def _unscaled(self, gradient: Tensor) -> Tensor:
        return map_rows(gradient, lambda x: _divided(x, self._scale))

    def _are_finite(self, gradients: Sequence[Tensor]) -> Tensor:
        each = (_is_finite(parts_of(gradient)[-1]) for gradient in gradients)
        return functools.reduce(operator.and_, each, core.scalar(True, DType.bool))

    def _adapt(self, is_finite: Tensor) -> None:
        good, bad = select(is_finite, self._counts[0] + 1, 0), select(is_finite, 0, self._counts[1] + 1)
        grows, shrinks = good >= self._incr_every_n_steps, bad >= self._decr_every_n_nan_or_inf
        scale = select(
            grows, self._scale * self._incr_ratio, select(shrinks, self._scale * self._decr_ratio, self._scale)
        )
        rebind(self._scale, select((scale > 0) & (scale < np.inf), scale, self._scale))
        for count, new in zip(self._counts, (select(grows, 0, good), select(shrinks, 0, bad)), strict=True):
            rebind(count, new)

    def state_dict(self) -> dict[str, Any]:
        """The scale, the counts of steps and the settings, or nothing if the scaler is off."""
        if not self._enable:
            return {}
        state = {"scale": self._scale.numpy(), "incr_count": int(self._counts[0]), "decr_count": int(self._counts[1])}
        return state | {name: getattr(self, f"_{name}") for name in _SETTINGS}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`. A scaler that is off stays as it is."""
        if not self._enable or not state_dict:  # A scaler that was off, as on Paddle's CPU build, has saved nothing.
            return
        settings = {f"_{name}": state_dict[name] for name in _SETTINGS}
        counts = [np.array([state_dict[name]], np.int32) for name in ("incr_count", "decr_count")]
        self.set_init_loss_scaling(float(state_dict["scale"][0]))
        for variable, count in zip(self._counts, counts, strict=True):
            variable.set_value(count)
        vars(self).update(settings)

    def is_enable(self) -> bool:
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        return self._use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """The scale starts again from this."""
        self._init_loss_scaling = _positive(new_init_loss_scaling)
        self._scale.set_value(np.array([new_init_loss_scaling], np.float32))

    def get_incr_ratio(self) -> float:
        return self._incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        if not new_incr_ratio > 1:
            raise located(ArgumentError, f"incr_ratio must be above 1, not {new_incr_ratio}")
        self._incr_ratio = new_incr_ratio

    def get_decr_ratio(self) -> float:
        return self._decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        if not 0 < new_decr_ratio < 1:
            raise located(ArgumentError, f"decr_ratio must be between 0 and 1, not {new_decr_ratio}")
        self._decr_ratio = new_decr_ratio

    def get_incr_every_n_steps(self) -> int:
        return self._incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        self._incr_every_n_steps = new_incr_every_n_steps

    def get_decr_every_n_nan_or_inf(self) -> int:
        return self._decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        self._decr_every_n_nan_or_inf = new_decr_every_n_nan_or_inf


class Unscaling(OptimizerWrapper):
    """What a scaler does around a step, as ops of a Program."""

    _scaler: GradScaler

    def _changed(self, pairs: Pairs, startup: Program | None) -> Pairs:
        if not pairs or not self._scaler._enable:
            return pairs
        with recording_updates(frame_of(pairs[0][1]), startup), using(casts=None):
            return [(parameter, self._scaler._unscaled(gradient)) for parameter, gradient in pairs]

    def _apply(self, pairs: Pairs, startup: Program | None) -> list[Op]:
        if not pairs or not self._scaler._enable:
            return self._optimizer._apply(pairs, startup)  # type: ignore[no-any-return]
        frame = frame_of(pairs[0][1])
        start = len(frame.block.ops)
        with recording_updates(frame, startup), using(casts=None):
            is_finite = self._scaler._are_finite([gradient for _, gradient in pairs])
        self._apply_if(is_finite, pairs, startup)
        with recording_updates(frame, startup), using(casts=None):
            if self._scaler._use_dynamic_loss_scaling:
                self._scaler._adapt(is_finite)
        return frame.block.ops[start:]


def _positive(scale: float) -> float:
    if not 0 < scale <= np.finfo(np.float32).max:
        raise located(ArgumentError, f"the loss scaling must be a positive float32, not {scale}")
    return scale
