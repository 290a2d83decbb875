"""Variables: tensors that outlive a run. In a Program they are names in the Scope; in eager mode they hold data."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from graphc.framework.defaults import defaults
from graphc.graph.nodes import Value
from graphc.graph.types import TensorType
from graphc.tracing.bind import eagerly, rebind, recording
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor

TensorT = TypeVar("TensorT", bound=Tensor)


def create_variable(
    cls: Callable[[Value], TensorT], name: str, type: TensorType, initial: Callable[[], Tensor]
) -> TensorT:
    """A variable that starts as `initial()`: computed now in eager mode, and by the startup Program in static mode."""
    variable = cls(Value(type))
    variable.state_name = name
    if not mode.static:  # Eager code, whether or not it is being traced.
        with eagerly(), using(grad_enabled=False):
            rebind(variable, initial())
        return variable
    if name not in defaults.startup.updates:
        with recording(defaults.startup), using(grad_enabled=False, training_only=False):
            rebind(variable, initial())
    defaults.main.startup = defaults.startup
    defaults.main.variables.setdefault(name, variable)
    return variable
