"""Parameters and buffers. One made in eager mode holds its data; one made in static mode has it in the Scope."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar, cast

import numpy as np

from graphc.framework.defaults import defaults, statically
from graphc.framework.program import Program
from graphc.framework.program_state import elements_for, held_state
from graphc.framework.scope import Scope, global_scope
from graphc.gpu.cards import Card
from graphc.graph.arrays import is_aligned
from graphc.graph.dtypes import Array, DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.nodes import Value
from graphc.graph.types import TensorType
from graphc.ops.math.devices import moved
from graphc.runtime.execution.store import STARTUP_HINTS
from graphc.tracing import aliases, core, staging
from graphc.tracing.bind import current_frame, eager_rules, eagerly, rebind, recording
from graphc.tracing.device_arrays import (
    card_of,
    copied_to,
    on_host,
)
from graphc.tracing.layouts import Layout
from graphc.tracing.mode import Settings, mode, using
from graphc.tracing.placement import named_card, sent_to, settled
from graphc.tracing.storage import unborrowed
from graphc.tracing.tape import EagerValue, History
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import declare, has_own_value, name_in
from graphc.transforms.row_gradient import map_rows
from graphc.utils import unique_name

StateT = TypeVar("StateT", bound="State")
_NOT_COPIED = {"value", "state_name", "labels", "is_in_program", "place_in_storage", "_startup", "_resident", "_grad"}


class _Laziness(Settings):
    is_on = False  # Whether this thread is inside a `LazyGuard`.


laziness = _Laziness()


def fresh_name(key: str, *, may_share: bool = False) -> str:
    """An automatic name that no variable of the main Program has.

    Building a model again under `unique_name.guard` is Paddle's way to share its weights, which `may_share` allows.
    """

    def is_free(name: str) -> bool:
        holder = defaults.main.variables.get(name) if mode.static else None
        return holder is None or bool(may_share and unique_name.is_guarded() and getattr(holder, "_startup", None))

    names = iter(lambda: unique_name.generate(key), None)
    return unique_name.repeated((fresh_name, key), lambda: next(filter(is_free, names)))


def create_variable(cls: type[StateT], name: str, type: TensorType, initial: Callable[[], Tensor]) -> StateT:
    """A variable that starts as `initial()`: computed now in eager mode, and by the startup Program in static mode."""
    variable = cls(Value(type))
    variable.state_name = name
    if not mode.static:  # Eager code, whether or not it is being traced.
        with eagerly(), using(grad_enabled=False):
            first = initial()
        if first.type != type:
            raise located(ShapeError, f"cannot assign {first.type} to {name!r}, which is {type}")
        variable.value = EagerValue(sent_to(named_card(None), unborrowed(first.array)), type)
        return variable
    if name_in(defaults.startup, variable) not in defaults.startup.updates:
        with recording(defaults.startup), using(grad_enabled=False, group=0):
            rebind(variable, initial())
    defaults.main.startup = defaults.startup
    declare(defaults.main, variable)
    return variable


class State(Tensor):
    """A variable. Without a value of its own, it is whatever has its name in the global Scope."""

    state_name: str
    _resident: Tensor | None = None

    @property
    def array(self) -> Array:
        scope = self._scope()
        return super().array if scope is None else held_state({self.state_name: self}, scope)[self.state_name]

    def _scope(self) -> Scope | None:
        """The Scope that holds the value. In static mode, one that has a copy of an eager variable does."""
        scope = global_scope()
        return scope if not has_own_value(self) or (mode.static and scope.guests.find(self.name, self)) else None

    def held_in_scope(self) -> Array | None:
        return global_scope().arrays.get(self.state_name)

    def resident(self) -> Tensor:
        if has_own_value(self):
            return self
        scope, name, known = global_scope(), self.state_name, self._resident
        with scope.lock:
            if name not in scope.arrays:
                raise located(ArgumentError, f"{name!r} is not in the Scope", *STARTUP_HINTS)
            if (found := TensorType.of(scope.arrays[name])) != self.type:
                raise located(ShapeError, f"{name!r} is {found} in the Scope, but {self.type} in the Program")
            scope.guests.evict(name)
            storage = scope.storage(name)
        is_current = known is not None and aliases.placed(known).family.storage is storage
        if known is None or not is_current or known.stop_gradient != self.stop_gradient:
            known, history = aliases.new_tensor(), History(self.type)
            known.is_parameter, history.stop_gradient = self.is_parameter, self.stop_gradient
            history.leaf = weakref.ref(self)
            self._resident = aliases.join(known, storage, Layout.packed(self.dtype, self.sizes), history)
        return known


class Persistent(State):
    """A named tensor that outlives a run: a Layer's buffer, or a Parameter."""

    persistable = True
    _startup: tuple[Program, Callable[[], Tensor]] | None = None  # If it was built in static mode: what sets it first.

    @classmethod
    def create(cls, name: str, type: TensorType, initial: Callable[[], Tensor]) -> Self:
        """The variable `name`, which starts as `initial()`. In static mode, variables of one name are the same."""
        if rules := eager_rules():
            rules.creates_variable()
        if not mode.static:
            return create_variable(cls, name, type, initial)
        earlier = defaults.startup.updates.get(name)
        if earlier is not None and earlier.type != type:
            raise located(ShapeError, f"{name!r} is already {earlier.type}, so it cannot also be {type}")
        variable = create_variable(cls, name, type, initial)
        variable._startup = defaults.startup, initial
        return variable

    def get_value(self, scope: Scope | None = None) -> Tensor:
        """A copy of the data, as an eager tensor: from `scope` if one is given."""
        return Tensor(EagerValue(self.array if scope is None else held_state({self.name: self}, scope)[self.name]))

    def restart_as(self, initial: Callable[[], Tensor]) -> None:
        """Take the value `initial()`: now, or if it was built in static mode, whenever the startup Program runs."""
        if self._startup is None:
            with eagerly(), using(grad_enabled=False):
                rebind(self, initial())
            return
        self._startup = self._startup[0], initial
        with recording(self._startup[0]), using(grad_enabled=False, group=0):
            rebind(self, initial())

    def conforming(self, value: Any) -> Array:
        """`value` in this variable's dtype, which must be of the same kind, and of exactly its shape."""
        array = elements_for(self, value)
        if array.shape != self.sizes:
            raise located(ShapeError, f"{self.state_name!r} has the shape {self.shape}, not {list(array.shape)}")
        source = np.dtype(np.float32) if array.dtype.name == "bfloat16" else array.dtype
        if not np.can_cast(source, np.float32 if self.dtype.is_float else self.dtype.numpy, "same_kind"):
            raise located(DTypeError, f"{self.state_name!r} is {self.dtype.label}, and cannot hold {array.dtype}")
        if card_of(array) is not None and array.dtype == self.dtype.numpy:
            return array
        may_change = not isinstance(value, Tensor)
        return on_host(array).astype(self.dtype.numpy, order="C", copy=may_change)

    def set_value(self, value: Any, scope: Scope | None = None) -> None:
        """Copy `value` in. In static mode it goes to `scope` or the global one, and survives a first startup run."""
        if isinstance(value, Tensor) and value.graph_block is not None:  # A Program computes it, so also assigns it.
            rebind(self, value)
        else:
            set_values({self: self.conforming(value)}, scope)

    def convert(self, dtype: DType) -> None:
        """Change the dtype in place, so that whatever holds this variable keeps the right one."""
        stop = self.stop_gradient
        if has_own_value(self):
            with eagerly(), using(grad_enabled=False):
                converted = EagerValue(core.cast(self, dtype).array)
                aliases.leave(self)
                self.value = converted
                self.grad = None if self.grad is None else core.cast(self.grad, dtype)
        else:
            held = global_scope().values({self.name: self})
            self.value = Value(TensorType(dtype, self.sizes))
            if self._startup is not None:
                initial = self._startup[1]
                self.restart_as(lambda: core.cast(initial(), dtype))
            if held:
                global_scope().assign({self.name: self}, {self.name: on_host(held[self.name]).astype(dtype.numpy)})
        self.stop_gradient = stop

    def move_to(self, card: Card | None) -> None:
        """In place, with its gradient. A variable that only a Scope has moves when a Program needs it."""
        if has_own_value(self):
            with eagerly(), using(grad_enabled=False):
                aliases.move(self, card)
                self._grad = None if self._grad is None else map_rows(self._grad, lambda part: moved(part, card))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        name = fresh_name(f"{self.state_name}_deepcopy")
        if self._startup is None:
            twin = type(self)(EagerValue(self.array.copy()))
            twin.state_name = name
        else:
            with statically():
                twin = self.create(name, self.type, self._startup[1])
        for key in vars(self).keys() - _NOT_COPIED:
            setattr(twin, key, copy.copy(getattr(self, key)))
        twin.stop_gradient = self.stop_gradient
        return twin


def set_values(arrays: Mapping[Persistent, Array], scope: Scope | None = None) -> None:
    """Give variables arrays that conform to them, all at once."""
    target, held, eager = scope or global_scope(), dict[str, Persistent](), list[Persistent]()
    for variable, array in arrays.items():
        if not has_own_value(variable):
            if variable._startup is not None and variable.name not in target.arrays:
                variable.restart_as(functools.partial(core.constant, array))
            held[variable.name] = variable
        elif scope or (variable._scope() and aliases.placed(variable).family.storage.home is not target):
            held[f"{variable.name}@{len(held)}"] = variable
        else:
            eager.append(variable)
    if held:
        target.assign(held, {label: arrays[variable] for label, variable in held.items()})
    with eagerly():
        staging.assign_all({variable: core.constant(arrays[variable]) for variable in eager})


class Parameter(Persistent):
    """A variable that optimizers train. It shares the elements of the eager tensor `data`.

    `settings` are attributes, such as `name`, `trainable` and `need_clip`.
    """

    is_parameter = True
    is_distributed = False
    has_compiled_gradient = False  # Whether a compiled function has differentiated for it.
    _deferred: Callable[[], Tensor] | None = None  # What `initialize` will give it.

    def __init__(self, data: Any = None, requires_grad: bool | DTypeLike = True, **settings: Any) -> None:
        self.optimize_attr = {"learning_rate": 1.0}
        self.regularizer: Any = None
        self.need_clip = self.do_model_average = True
        if isinstance(data, EagerValue | Value):
            super().__init__(data)
            return
        if current_frame() is not None:
            raise located(ArgumentError, "Parameter(data) needs eager mode", "hint: use create_parameter")
        if not isinstance(data, Tensor):  # Paddle also has Parameter(shape, dtype).
            dtype = settings.pop("dtype", mode.default_dtype if isinstance(requires_grad, bool) else requires_grad)
            data = _zeros(settings.pop("shape", [0] if data is None else data), dtype)
        super().__init__(data)
        self.state_name, self.trainable = fresh_name("parameter"), requires_grad is not False and self.dtype.is_inexact
        for key, setting in settings.items():
            setattr(self, key, setting)

    @classmethod
    def from_tensor(cls, tensor: Tensor, **settings: Any) -> Self:
        """`Parameter(tensor, **settings)`."""
        return cls(tensor, **settings)

    @classmethod
    def create(cls, name: str, type: TensorType, initial: Callable[[], Tensor]) -> Self:
        if not laziness.is_on or current_frame() is not None:
            return super().create(name, type, initial)
        unset = np.array(np.nan if type.dtype.is_inexact else 0, type.dtype.numpy)
        parameter = cls(
            EagerValue(sent_to(named_card(None), np.broadcast_to(unset, cast("tuple[int, ...]", type.shape))))
        )
        parameter.state_name, parameter._deferred = name, initial
        return parameter

    def restart_as(self, initial: Callable[[], Tensor]) -> None:
        if laziness.is_on and self._deferred is not None:
            self._deferred = initial
        else:
            super().restart_as(initial)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}" if has_own_value(self) else super().__repr__()

    def initialize(self) -> None:
        """Give a parameter that was made inside a `LazyGuard` its first value."""
        initial, self._deferred = self._deferred, None
        if initial is None:
            raise located(ArgumentError, f"{self.name!r} is initialised already")
        self.restart_as(lambda: core.cast(initial(), self.dtype))

    @property
    def trainable(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if isinstance(trainable, str):
            raise located(DTypeError, f"trainable must be True or False, not {trainable!r}")
        self.stop_gradient = not trainable


def _zeros(shape: Sequence[int], dtype: DTypeLike) -> Tensor:
    if not isinstance(shape, list | tuple) or not all(isinstance(size, int) and size >= 0 for size in shape):
        raise located(DTypeError, f"a Parameter is made of a Tensor or of a shape, not of {shape!r}")
    return settled(core.full(shape, 0, as_dtype(dtype)), named_card(None))


def declared_variable(name: str, type: TensorType, is_parameter: bool) -> Persistent:
    """A variable of a parsed Program, whose startup Program is not known."""
    variable = (Parameter if is_parameter else Persistent)(Value(type))
    variable.state_name = name
    return variable


def with_value(variable: Tensor, array: Array) -> Tensor:
    """Give a declared variable a value of its own, in an array that no one else has."""
    stop = variable.stop_gradient
    is_usable = not card_of(array) and is_aligned(array)
    aliases.own(variable, array if is_usable else copied_to(card_of(array), array)).stop_gradient = stop
    return variable
