"""Parameters and buffers. One made in eager mode holds its data; one made in static mode has it in the Scope."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np

from graphc.framework.defaults import defaults, statically
from graphc.framework.program import Program
from graphc.framework.scope import Scope, global_scope
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.nodes import Value
from graphc.graph.types import TensorType
from graphc.runtime.execution.store import STARTUP_HINTS
from graphc.tracing import core
from graphc.tracing.bind import eagerly, rebind, recording
from graphc.tracing.mode import mode, using
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.tracing.views import assign
from graphc.utils import unique_name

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
        with recording(defaults.startup), using(grad_enabled=False, group=0):
            rebind(variable, initial())
    defaults.main.startup = defaults.startup
    defaults.main.variables.setdefault(name, variable)
    return variable


class Persistent(Tensor):
    """A named tensor that outlives a run: a Layer's buffer, or a Parameter."""

    state_name: str
    persistable = True
    _startup: tuple[Program, Callable[[], Tensor]] | None = None  # In static mode: what initialises it, and to what.

    @classmethod
    def create(cls, name: str, type: TensorType, initial: Callable[[], Tensor]) -> Self:
        """The variable `name`, which starts as `initial()`. In static mode, variables of one name are the same."""
        if not mode.static:
            return create_variable(cls, name, type, initial)
        earlier = defaults.startup.updates.get(name)
        if earlier is not None and earlier.type != type:
            raise located(ShapeError, f"{name!r} is already {earlier.type}, so it cannot also be {type}")
        variable = create_variable(cls, name, type, initial)
        variable._startup = defaults.startup, initial
        return variable

    @property
    def array(self) -> Array:
        if self._startup is None:
            return super().array
        return self._read(global_scope())

    def _read(self, scope: Scope) -> Array:
        if self.state_name not in scope.arrays:
            raise located(ArgumentError, f"{self.state_name!r} is not in the Scope", *STARTUP_HINTS)
        return scope.read([self.state_name])[self.state_name]

    def get_value(self, scope: Scope | None = None) -> Tensor:
        """A copy of the data, as an eager tensor: from `scope` if one is given."""
        return Tensor(EagerValue(self.array.copy() if scope is None else self._read(scope)))

    def restart_as(self, initial: Callable[[], Tensor]) -> None:
        """Take the value `initial()`: now, or in static mode whenever the startup Program runs."""
        if self._startup is None:
            with eagerly(), using(grad_enabled=False):
                assign(self, initial())
            return
        self._startup = self._startup[0], initial
        with recording(self._startup[0]), using(grad_enabled=False, group=0):
            rebind(self, initial())

    def conforming(self, value: Any) -> Array:
        """A copy of `value` in this variable's dtype, which must be of the same kind, and of exactly its shape."""
        array = np.asarray(value.array if isinstance(value, Tensor) else value)
        if array.shape != self.sizes:
            raise located(ShapeError, f"{self.state_name!r} has the shape {self.shape}, not {list(array.shape)}")
        if array.dtype == np.uint16 and self.dtype is DType.bfloat16:  # The bits, which is what `numpy()` gives.
            array = array.view(self.dtype.numpy)
        source = np.dtype(np.float32) if array.dtype.name == "bfloat16" else array.dtype
        if not np.can_cast(source, np.float32 if self.dtype.is_float else self.dtype.numpy, "same_kind"):
            raise located(DTypeError, f"{self.state_name!r} is {self.dtype.name}, and cannot hold {array.dtype}")
        return array.astype(self.dtype.numpy, order="C")

    def set_value(self, value: Any, scope: Scope | None = None) -> None:
        """Copy `value` in. In static mode it goes to `scope` or the global one, and survives a first startup run."""
        if isinstance(value, Tensor) and value.block is not None:  # A Program computes it, so also assigns it.
            rebind(self, value)
            return
        array = self.conforming(value)
        if self._startup is None and scope is None:
            self.restart_as(lambda: core.constant(array))
            return
        scope = scope or global_scope()
        if self._startup is not None and self.state_name not in scope.arrays:
            self.restart_as(lambda: core.constant(array))
        scope.write({self.state_name: array})

    def convert(self, dtype: DType) -> None:
        """Change the dtype in place, so that whatever holds this variable keeps the right one."""
        stop = self.stop_gradient
        if self._startup is None:
            with eagerly(), using(grad_enabled=False):
                self.value = EagerValue(core.cast(self, dtype).array)
                self.grad = None if self.grad is None else core.cast(self.grad, dtype)
        else:
            initial, self.value = self._startup[1], Value(TensorType(dtype, self.sizes))
            self.restart_as(lambda: core.cast(initial(), dtype))
            if self.state_name in global_scope().arrays:
                global_scope().write({self.state_name: self.array.astype(dtype.numpy)})
        self.stop_gradient = stop

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        name = unique_name.generate(f"{self.state_name}_deepcopy")
        if self._startup is None:
            twin = type(self)(EagerValue(self.array.copy()))
            twin.state_name = name
        else:
            with statically():
                twin = self.create(name, self.type, self._startup[1])
        for key in vars(self).keys() - {"value", "state_name", "_startup", "grad"}:
            setattr(twin, key, copy.copy(getattr(self, key)))
        twin.stop_gradient = self.stop_gradient
        return twin


class Parameter(Persistent):
    """A variable that optimizers train."""

    is_parameter = True

    def __init__(self, value: EagerValue | Value) -> None:
        super().__init__(value)
        self.optimize_attr = {"learning_rate": 1.0}
        self.regularizer: Any = None
        self.need_clip = self.do_model_average = True

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable


def declared_variable(name: str, type: TensorType, is_parameter: bool) -> Tensor:
    """A variable of a loaded Program, whose startup Program is not known."""
    variable = (Parameter if is_parameter else Persistent)(Value(type))
    variable.state_name = name
    variable._startup = Program(), lambda: core.full(type.shape, 0, type.dtype)  # So that its data is the Scope's.
    return variable
