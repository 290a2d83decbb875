"""Averaging a Program's parameters over its steps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from graphc.framework.defaults import defaults
from graphc.framework.program_state import read_state
from graphc.framework.scope import Scope, global_scope
from graphc.framework.variables import State, create_variable, fresh_name
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.nodes import Op
from graphc.graph.types import TensorType
from graphc.static.helpers import training_only
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum
from graphc.tracing.bind import rebind
from graphc.tracing.mode import mode, using
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import name_in

__all__ = ["ExponentialMovingAverage"]


def _zeros(name: str, type: TensorType) -> Tensor:
    return create_variable(State, fresh_name(name), type, lambda: core.full(type.shape, 0, type.dtype))


class ExponentialMovingAverage:
    """Keeps `average = decay * average + (1 - decay) * parameter` for the main Program's parameters so far.

    With `thres_steps`, a tensor that counts steps, the decay is at most `(1 + thres_steps) / (10 + thres_steps)`.
    Parameters with `do_model_average=False` are left out. A checkpoint holds the averages, as optimizer state.
    """

    def __init__(self, decay: float = 0.999, thres_steps: Tensor | None = None, name: str | None = None) -> None:
        if not mode.static:
            raise located(ArgumentError, "it averages a Program's parameters", "hint: call enable_static() first")
        if not 0 <= decay < 1:
            raise located(ArgumentError, f"decay must be in [0, 1), not {decay}")
        self._decay, self._thres_steps, prefix = decay, thres_steps, name or ""
        parameters = [p for p in defaults.main.all_parameters() if p.dtype.is_inexact and p.do_model_average]  # type: ignore[attr-defined]
        if not parameters:
            raise located(ArgumentError, "the main Program has no parameters to average", "hint: build the model first")
        self._averages = {
            p: _zeros(f"{prefix}{p.name}_ema", TensorType(working_dtype(p.dtype), p.sizes)) for p in parameters
        }
        self._steps = _zeros(f"{prefix}ema_steps", TensorType(DType.int64, ()))
        self._latest_decay = _zeros(f"{prefix}ema_decay", TensorType(DType.float64, ()))
        variables = [self._steps, self._latest_decay, *parameters, *self._averages.values()]
        self._names = {variable: name_in(defaults.main, variable) for variable in variables}
        self._parameters = {self._names[p]: p for p in parameters}
        self._held: dict[Scope, tuple[dict[str, Array], dict[str, Array]]] = {}  # What was replaced, and by what.

    def update(self) -> list[Op]:
        """Append the averages' updates to the main Program, and return their ops. A test clone leaves them out."""
        with training_only() as ops, using(grad_enabled=False):
            decay = core.scalar(self._decay, DType.float64)
            if self._thres_steps is not None:
                steps = self._thres_steps + core.scalar(0, DType.float64)
                decay = minimum(decay, core.reshape((steps + 1) / (steps + 10), ()))
            for parameter, average in self._averages.items():
                kept, taken = (core.cast(share, average.dtype) for share in (decay, 1 - decay))
                rebind(average, average * kept + core.cast(parameter, average.dtype) * taken)
            rebind(self._steps, self._steps + 1)
            rebind(self._latest_decay, decay)
        return ops

    @contextmanager
    def apply(self, executor: object, need_restore: bool = True) -> Iterator[None]:
        """Inside a `with` block, the parameters in the global Scope are `average / (1 - decay ** steps)`.

        Before the first step they stay as they are. Without `need_restore`, the averages stay until `restore`.
        """
        scope = global_scope()
        with scope.lock:
            state = read_state({name: variable for variable, name in self._names.items()}, scope)
            before = {name: state[name].copy() for name in self._parameters}
            trained, applied = self._held.get(scope, (before, {}))
            is_applied = bool(applied) and all(before[name].tobytes() == applied[name].tobytes() for name in before)
            weight = 1 - float(state[self._latest_decay.name]) ** int(state[self._steps.name])
            averages = {
                name: np.asarray(state[self._averages[p].name] / weight, p.dtype.numpy) if weight else before[name]
                for name, p in self._parameters.items()
            }
            self._held[scope] = (trained if is_applied else before), averages
            del state  # Held, it would have to be copied.
            scope.assign(self._parameters, averages)
        try:
            yield
        finally:
            if need_restore and scope in self._held:
                scope.assign(self._parameters, self._held.pop(scope)[0])

    def restore(self, executor: object) -> None:
        """Put back the parameters that `apply` replaced, if they are not back yet. `executor` is not needed."""
        scope = global_scope()
        if scope in self._held:
            scope.assign(self._parameters, self._held.pop(scope)[0])
