"""The methods and properties of `Tensor` that are not functions of the API, and Python's protocols."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array, DType, DTypeLike
from graphc.graph.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, UnsupportedError, located
from graphc.graph.graph import Graph
from graphc.graph.nodes import Value
from graphc.ops.api import plain_index, public
from graphc.ops.math.common import as_scalar, tensor_members
from graphc.ops.math.conversion import clone, numbers, to_tensor
from graphc.tracing import aliases, core, views
from graphc.tracing.bind import acts_eagerly, current_frame, in_dynamic_mode, rebind
from graphc.tracing.mode import mode, using
from graphc.tracing.operations import Operation, users_of
from graphc.tracing.placement import card_of_tensor, named_card, settled
from graphc.tracing.tape import EagerValue, History
from graphc.tracing.tensor import Operand, Tensor
from graphc.tracing.variable_names import name_in

# fmt: off
_NOT_COPIED = (
    "value", "place_in_storage", "writes_apart", "labels", "is_in_program", "_resident", "_grad", "_gradient_hooks",
)
# fmt: on


def overwrite(x: Tensor, new: Tensor) -> Tensor:
    """Give `x` elements that depend on nothing, so that no gradient goes back past them. A leaf stays one."""
    if acts_eagerly():
        return rebind(x, core.detach(new))
    return _write_untracked(x, new)


def _write_untracked(x: Tensor, new: Tensor) -> Tensor:
    """Give `x` other elements. In eager mode its gradient takes the path that it took before."""
    with using(grad_enabled=False):
        return rebind(x, views.copied(core.detach(new)))


def _value_of(program: Graph, name: str) -> Tensor:
    return Tensor(program.find(name))


def _restore(cls: type[Tensor], array: Array, stop_gradient: bool) -> Tensor:
    tensor = cls.__new__(cls)
    tensor.value = EagerValue(array)
    tensor.stop_gradient = stop_gradient
    return tensor


def _restore_on_current_device(cls: type[Tensor], array: Array, stop_gradient: bool) -> Tensor:
    """A GPU's tensor must also open where there is none."""
    return settled(_restore(cls, array, stop_gradient), named_card(None))


def _set_data(self: Tensor, value: Any) -> None:
    """Have the tensor share another's elements, and keep its own history. An array is copied in."""
    if not (in_dynamic_mode() and self.is_eager and isinstance(value, Tensor) and value.resident().is_eager):
        self.set_value(value)
        return
    source, own = aliases.placed(value.resident()), aliases.placed(self)
    history = own.history
    if self.type == value.type and (own.family.storage.home or source.family.storage.home) and self.state_name:
        _write_untracked(self, value)  # A Scope's variable stays where its Programs find it, and alone there.
        return
    if self.type != value.type:
        if history.producer is not None:
            raise located(ShapeError, f"a {self.type} with a history cannot take data that is {value.type}")
        history = History(value.type)
        history.stop_gradient, history.leaf = self.stop_gradient, weakref.ref(self)
    aliases.leave(self)
    aliases.join(self, source.family.storage, source.layout, history)


@tensor_members
class _Data(Tensor):
    def _start_from(self, *data: Any, **options: Any) -> None:
        """`Tensor(array)` keeps the array's dtype, `Tensor(list)` has the default one, and `Tensor(2, 3)` is zeros.

        `Tensor(tensor)` is its `detach()`.
        """
        if options:
            self._start_with(*data, **options)
            return
        if all(isinstance(size, int) for size in data):
            self.value = settled(core.full(data or (0,), 0, mode.default_dtype), named_card(None)).value
            return
        (source,) = data
        if isinstance(source, Tensor) and in_dynamic_mode() and source.is_eager:
            place = aliases.placed(source)
            aliases.join(self, place.family.storage, place.layout)
        else:
            self.value = to_tensor(source, None if hasattr(source, "dtype") else mode.default_dtype).value

    def _start_with(
        self,
        *data: Any,
        value: Any = None,
        dtype: DTypeLike | None = None,
        place: object = None,
        device: object = None,
        stop_gradient: bool = True,
        persistable: bool = False,
        name: str | None = None,
        zero_copy: bool = False,
    ) -> None:
        self._start_from(*(data if value is None else [value]))
        if (dtype, place, device) != (None, None, None):
            self.value = to_tensor(self, dtype, place or device).value
        self.stop_gradient, self.persistable, self._name = stop_gradient, persistable, name

    def numpy(self, zero_dim_as_1d: bool = False, /) -> Array:
        """A copy of the elements. bfloat16 comes as its bits, in uint16, and an 8-bit float in int8.

        As in Paddle 3, the flag has no effect.
        """
        array = np.array(self.array, order="C")
        if array.itemsize == 1 and self.dtype.is_float8:
            return array.view(np.int8)
        return array.view(np.uint16) if array.itemsize == 2 and self.dtype is DType.bfloat16 else array

    def item(self, *index: int) -> Any:
        """One element as a Python number: the only one, or the one at a flat or full index."""
        array, position = numbers(self), [plain_index(part) for part in index]
        try:
            return array.item(*position)
        except (ValueError, IndexError):
            if index:
                raise located(OutOfRangeError, f"{list(index)} is not an index of {self.type}") from None
            raise located(ShapeError, f"only a tensor of one element is a number, but this is {self.type}") from None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise located(ArgumentError, "a tensor's elements can only be copied into an array")
        return self.numpy() if dtype is None else np.array(numbers(self), dtype)

    def __pos__(self) -> Tensor:
        return self if acts_eagerly() else clone(self)

    def __bool__(self) -> bool:
        frame = None if self.is_eager or self.dtype is DType.bool or self.count == 1 else current_frame()
        if frame is not None and frame.program.is_of_paddle_1:
            return True  # There, `if mask:` asks whether one was given, and this one could be no condition.
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        # NumPy asks this first, and would drop an axis if a vector of one element answered.
        if self.array.ndim or self.dtype.is_inexact:
            hints = ["hint: convert it with int()"] * (self.count == 1)
            raise located(DTypeError, f"only a 0-d integer tensor can be an index, but this is {self.type}", *hints)
        return int(self.item())

    def __len__(self) -> int:
        if not self.ndim:
            raise located(DTypeError, "a 0-d tensor has no length")
        length = self.sizes[0]  # Eager code that is being traced may ask for a length that is fixed.
        return length if isinstance(length, int) and not mode.static else self.array.shape[0]

    def __format__(self, spec: str) -> str:
        if self.is_eager and (spec or not self.ndim):
            return format(self.item(), spec)
        return format(str(self), spec)

    def is_same(self, other: Tensor) -> bool:
        """Whether both stand for one value of a Program."""
        return self.value is other.value

    def get_defining_op(self) -> Operation | None:
        """The op of a Program that computes it. None for a block's parameter, a variable or an eager tensor."""
        producer = self.value.producer if isinstance(self.value, Value) else None
        return None if producer is None else Operation(producer)

    def all_used_ops(self) -> list[Operation]:
        """The ops of a Program that take it as an operand, in order. For a variable, those of the main Program."""
        if self.state_name is not None and (frame := current_frame()) is not None:
            readings = (value for op in frame.program.block.ops for value in op.results)
            return users_of([value for value in readings if value.variable == name_in(frame.program, self)])
        return users_of([self.value]) if isinstance(self.value, Value) else []

    def __reduce__(self) -> tuple[Any, ...]:
        if self.graph_block is not None and self.graph_block.owner is not None:
            return _value_of, (self.graph_block.owner, self.name)
        attributes = {key: item for key, item in vars(self).items() if key not in _NOT_COPIED}
        restore = _restore if card_of_tensor(self) is None else _restore_on_current_device
        return restore, (type(self), self.array, self.stop_gradient), attributes

    def __copy__(self) -> Tensor:
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self.is_eager:  # A value of a Program is immutable, and belongs to that Program alone.
            return self if self.state_name else Tensor(self.value)
        _, arguments, attributes = self.__reduce__()
        twin = memo[id(self)] = _restore(*arguments)
        vars(twin).update(copy.deepcopy(attributes, memo))
        if self.state_name is not None:  # Variables with one name would be one variable in a Program.
            twin.state_name = f"{self.state_name}_deepcopy_{twin.value.identity}"
        return twin


@public(method=True, writes=True)
def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    return overwrite(x, core.broadcast(as_scalar(value, x.dtype, "value"), x.sizes))


@public(method=True, writes=True)
def zero_(x: Tensor) -> Tensor:
    """Set every element to 0."""
    return fill_(x, 0)


@tensor_members
class _Assignment(Tensor):
    def set_value(self, value: Any) -> None:
        """Replace the elements by those of an array or tensor of the same shape, converted to this dtype."""
        new = to_tensor(value, self.dtype)
        if new.shape != self.shape:
            raise located(ShapeError, f"the tensor is {self.type}, but the value is {new.type}")
        _write_untracked(self, new)

    def copy_(self, src: Tensor, blocking: bool = True) -> Tensor:
        """Take the elements of `src`, broadcast to this shape. Later ops see them, on any device."""
        return _write_untracked(self, core.broadcast(to_tensor(src, self.dtype), self.sizes))

    def apply(self, func: Callable[[Tensor], Tensor]) -> Tensor:
        """`func` of a copy of the tensor, which must not need a gradient."""
        if not self.stop_gradient:
            raise located(UnsupportedError, "takes only a tensor that has stop_gradient")
        return func(clone(self))

    def apply_(self, func: Callable[[Tensor], Tensor]) -> Tensor:
        """`apply`, with the result assigned to the tensor."""
        return rebind(self, self.apply(func))

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Set the opposite of `stop_gradient`."""
        self.stop_gradient = not requires_grad
        return self

    @property
    def requires_grad(self) -> bool:
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, on: bool) -> None:
        self.requires_grad_(on)

    def detach(self) -> Tensor:
        """The same elements without their history. In eager mode, each of the two sees what is written to the other."""
        return views.detached(self)

    def detach_(self) -> Tensor:
        """Drop this tensor's history."""
        if in_dynamic_mode() and self.is_eager:
            place = aliases.placed(self)
            aliases.join(self, place.family.storage, place.layout)
        else:
            rebind(self, core.detach(self))
        self.stop_gradient = True
        return self

    data = property(detach, _set_data)
