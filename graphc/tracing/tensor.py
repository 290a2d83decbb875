"""`Tensor`: a handle to a value of a Program, or to the elements and the history of an eager one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphc.graph import edit
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import DTypeError, located
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Literal, Value
from graphc.graph.sizes import Expr, Shape, Size
from graphc.graph.types import TensorType
from graphc.tracing import shapes
from graphc.tracing.attached import AttachedMembers
from graphc.tracing.device_arrays import on_host
from graphc.tracing.mode import mode
from graphc.tracing.tape import EagerValue

if TYPE_CHECKING:
    from graphc.tracing.aliases import Place

Number: TypeAlias = "bool | int | float | complex"
Operand: TypeAlias = "Tensor | Number | Expr | Array | np.generic"
IntLike: TypeAlias = "int | np.integer[Any] | Expr | Tensor"
IntsLike: TypeAlias = "IntLike | Sequence[IntLike] | Array"  # A shape, axes or bounds.
# None where callers know when to expect it, so that a type checker must not make them test for it.
RarelyNone: TypeAlias = Any


class UnknownSize(int):
    """The -1 in a static shape. It remembers which run-time size it stands for, so that it can be passed on."""

    size: Expr

    def __new__(cls, size: Expr) -> UnknownSize:
        self = super().__new__(cls, -1)
        self.size = size
        return self

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (-1,)


def _size_operator(name: str) -> Callable[[UnknownSize, object], Any]:
    def operator(self: UnknownSize, other: object) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        result = getattr(self.size, name)(other.size if isinstance(other, UnknownSize) else other)
        return UnknownSize(result) if isinstance(result, Expr) else result

    return operator


for _name in ("add", "sub", "mul", "floordiv", "mod"):
    setattr(UnknownSize, f"__{_name}__", _size_operator(f"__{_name}__"))
    setattr(UnknownSize, f"__r{_name}__", _size_operator(f"__r{_name}__"))


class _ReadOnDemand:
    """The `value` of a tensor whose Storage was written to. A tensor that has its value never gets here."""

    def __get__(self, tensor: Tensor | None, owner: type) -> Any:
        if tensor is None:
            return self
        if tensor.place_in_storage is None:
            raise AttributeError("value")
        return tensor.place_in_storage.read(tensor)


class Tensor(AttachedMembers):
    """An n-dimensional array: a concrete one in eager mode, a value of a Program in static mode.

    The functions of the API attach themselves as methods and operators; see `graphc.ops.api`.
    """

    __array_priority__ = 100  # So that `ndarray + tensor` is the tensor's to compute.

    state_name: str | None = None  # Set for parameters and buffers: in a Program they are this variable of the Scope.
    labels: tuple[str, ...] = ()  # What graphs call this variable; see `graphc.tracing.variable_names`.
    is_in_program = False  # Whether a Program of the user's has this variable.
    is_parameter = False
    persistable = False
    place_in_storage: Place | None = None  # See `graphc.tracing.aliases`.
    writes_apart = 0  # The eager writes that it had without a Storage, which counts its own.
    _grad: Tensor | None = None
    _name: str | None = None

    if not TYPE_CHECKING:
        value = _ReadOnDemand()

    def __init__(self, *data: Any, **options: Any) -> None:
        value = data[0] if data else None
        if not isinstance(value, EagerValue):
            if isinstance(value, Literal):
                value = EagerValue(value.array, value.type)
            elif not isinstance(value, Value):
                self._start_from(*data, **options)
                return
        # A variable whose elements are in a Scope has a Value of no Block, for its type and its `stop_gradient`.
        self.value: EagerValue | Value = value

    @property
    def is_eager(self) -> bool:
        """Whether the tensor holds its own elements."""
        return isinstance(self.value, EagerValue)

    @property
    def graph_block(self) -> Block | None:
        """The Block that computes the tensor, if it is a value of a graph."""
        return None if isinstance(self.value, EagerValue) else self.value.block

    @property
    def graph_value(self) -> Value:
        """The Value of a tensor that is known to be a value of a graph."""
        assert isinstance(self.value, Value)
        return self.value

    def value_in(self, graph: Graph) -> Value | None:
        """The top-level Value of `graph` that the tensor stands for, there or in the graph that it was copied from."""
        return graph.find(self.value) if isinstance(self.value, Value) else None

    @property
    def type(self) -> TensorType:
        return self.value.type

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def sizes(self) -> Shape:
        """The shape as the compiler knows it: ints and symbolic expressions."""
        return self.value.type.shape

    @property
    def shape(self) -> shapes.Size:
        """The shape, with -1 for a size that is known only at run time."""
        value = self.value
        if type(value) is EagerValue:
            return shapes.Size(value.type.shape)  # type: ignore[arg-type]
        wrap = mode.interpreter.show_size if mode.interpreter else UnknownSize
        return shapes.Size([size if isinstance(size, int) else wrap(size) for size in value.type.shape])

    @property
    def ndim(self) -> int:
        return len(self.value.type.shape)

    @property
    def count(self) -> Size:
        """The number of elements, as the compiler knows it."""
        return self.value.type.numel

    @property
    def stop_gradient(self) -> bool:
        return self.value.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if isinstance(self.value, Value):
            edit.set_stop_gradient(self.value, bool(stop))
            return
        if self.place_in_storage is not None and bool(stop) != self.value.stop_gradient:
            self.place_in_storage.stop_apart(self)
        self.value.set_stop_gradient(bool(stop), self)

    @property
    def grad(self) -> Tensor | RarelyNone:
        """What `backward` has accumulated, or None. A tensor that is assigned to it is copied."""
        return self._grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        is_dense = isinstance(gradient, Tensor) and not hasattr(gradient, "components") and gradient is not self._grad
        value = gradient.value if gradient is not None and is_dense else None
        self._grad = Tensor(value.frozen()) if isinstance(value, EagerValue) else gradient

    def resident(self) -> Tensor:
        """The tensor that eager code views and writes for this one: itself, unless its elements are a Scope's."""
        return self

    def held_in_scope(self) -> Array | None:
        """The array that the global Scope has for it, if it is a variable without elements of its own."""
        return None

    @property
    def name(self) -> str:
        if self.state_name is not None:
            return self.state_name
        value = self.value
        if isinstance(value, Value) and value.block is not None and value.block.owner is not None:
            value.block.owner.name_values()
        return (value.name if isinstance(value, Value) else None) or self._name or f"generated_tensor_{value.identity}"

    @name.setter
    def name(self, name: str) -> None:
        value = self.value
        if self.state_name is not None:
            self.state_name = name
        elif isinstance(value, EagerValue) or value.block is None:
            self._name = name
        elif value.block.owner is not None:
            value.block.owner.set_name(value, name)
        else:
            value.name = name

    @property
    def array(self) -> Array:
        """The data of an eager tensor. It is shared, so it must not be written to."""
        value = self.value
        if not isinstance(value, EagerValue):
            raise located(
                DTypeError,
                f"this {self.type} is a value of a Program, and has no data until the Program runs",
                "hint: fetch it with Executor.run; to branch or loop on it, use static.nn.cond or static.nn.while_loop",
            )
        return value.array

    @property
    def host_array(self) -> Array:
        """`array` where NumPy can read it: a copy, if it is on a GPU."""
        return on_host(self.array)

    __hash__ = object.__hash__


def attach(name: str, member: object) -> None:
    """Give Tensor a method or a property. It never replaces one, or the order of imports would choose between them."""
    if name in vars(Tensor):
        raise AttributeError(f"Tensor already has a member named {name!r}")
    setattr(Tensor, name, member)
