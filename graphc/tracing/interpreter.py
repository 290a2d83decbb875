"""What `bind` hands each op to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from graphc.graph import primitives as prim
from graphc.graph.errors import GraphcError, ShapeError, located, user_location
from graphc.graph.nodes import Block, Op, OpKind, Value
from graphc.graph.sizes import Expr
from graphc.graph.types import MAX_RANK, Constraints, TensorType
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor, UnknownSize

if TYPE_CHECKING:
    from graphc.tracing.recorder import Frame

_BUILD_TIME = Constraints()


class Interpreter(ABC):
    """One meaning of ops on Tensors, such as computing them in NumPy or recording them."""

    takes_wholes = False  # See `graphc.tracing.composite.whole`.

    @property
    def writes_in_place(self) -> bool:
        """Whether an in-place op may write to a Storage without passing through here."""
        return False

    @property
    def frame(self) -> Frame | None:
        """Where it records ops, or None if it computes them at once."""
        return None

    @abstractmethod
    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        """Do a primitive or a composite."""

    @abstractmethod
    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        """Make `tensor` stand for `new`."""

    def shortcut(self, function: Callable[..., Any], x: Tensor, y: object) -> Tensor | None:
        """The ufunc of two operands, if it has a way that is quicker than `bind`."""
        return None

    def show_size(self, size: Expr) -> Any:
        """What `Tensor.shape` has for a size that is known only at run time."""
        return UnknownSize(size)


def describe(value: Value | EagerValue) -> str:
    """A value's type, and what the user knows it as."""
    op = value.producer
    if isinstance(op, Op) and op.kind in (prim.data, prim.state):
        return f"{value.type} ({'feed' if op.kind is prim.data else 'parameter'} {op.attrs['name']!r})"
    if isinstance(op, Op) and op.location.line:
        return f"{value.type} (from {op.location.call or op.kind.name}, line {op.location.line})"
    return str(value.type)


def infer_types(
    kind: OpKind, inputs: Sequence[TensorType], attrs: dict[str, Any], blocks: Sequence[Block] = ()
) -> Sequence[TensorType]:
    types = kind.infer(_BUILD_TIME, inputs, attrs, blocks)
    for result in types:
        if len(result.shape) > MAX_RANK:
            raise ShapeError(f"the result would have rank {result.rank}; the limit is {MAX_RANK}")
    return types


def at_users_line(error: GraphcError, inputs: Sequence[Value | EagerValue]) -> GraphcError:
    """A type rule's complaint, with the operands and the line that caused it."""
    message = str(error).partition("\n")[0].removeprefix(f"{user_location().call}: ")
    details = [f"operand {position}: {describe(value)}" for position, value in enumerate(inputs[:6])]
    return located(type(error), message, *details)
