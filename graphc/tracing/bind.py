"""`bind`: the one door through which every op reaches the current interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from graphc.graph.errors import ShapeError, located
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, OpKind, Value
from graphc.tracing.eager import NUMPY
from graphc.tracing.interpreter import Interpreter
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import EagerRules, Frame
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_eager: Interpreter = NUMPY
_AS_IT_IS = nullcontext()


def set_eager(interpreter: Interpreter) -> None:
    """Choose what gets the ops of eager mode. `graphc.eager` does, which lies above the compiler."""
    global _eager
    _eager = interpreter


def current_interpreter() -> Interpreter:
    return mode.interpreter or mode.static or _eager


def current_frame() -> Frame | None:
    """Where ops are being recorded, or None in eager mode."""
    interpreter = mode.interpreter or mode.static
    return None if interpreter is None else interpreter.frame


def in_dynamic_mode() -> bool:
    """Whether ops are evaluated at once rather than recorded."""
    return current_frame() is None


def eager_rules() -> EagerRules | None:
    """Under `to_static`, what gives a Program's tensors the behaviour of eager ones."""
    return mode.interpreter and getattr(mode.interpreter, "rules", None)  # type: ignore[return-value]


def acts_eagerly() -> bool:
    """Whether tensors share their elements and have histories: in eager mode, and under `to_static`."""
    return current_frame() is None or eager_rules() is not None


def is_tracing() -> bool:
    """Whether ops are recorded by more than static mode: into a branch, a loop's body or a traced function."""
    return mode.interpreter is not None and mode.interpreter.frame is not None


def eagerly() -> AbstractContextManager[None]:
    """Evaluate ops at once inside a `with` block, whatever the mode."""
    if mode.static is None and mode.interpreter is None:
        return _AS_IT_IS
    return using(interpreter=None if is_tracing() else mode.interpreter, static=None)


def on_numpy() -> AbstractContextManager[None]:
    """`eagerly`, by the reference interpreter alone. What it makes from nothing is on the host."""
    return using(interpreter=NUMPY, static=None, casts=None, device=(None,))


def recording(program: Graph, block: Block | None = None, parent: Frame | None = None) -> AbstractContextManager[Frame]:
    """Record ops into a graph, or one of its Blocks, inside a `with` block, whatever the mode."""
    frame = Frame(program, block or program.block, parent)
    return using(frame, interpreter=frame, casts=mode.casts if parent else None)


def bind(kind: OpKind, /, *operands: Tensor, blocks: Sequence[Block] = (), **attrs: Any) -> list[Tensor]:
    """Have the current interpreter do an op."""
    return current_interpreter().bind(kind, operands, attrs, blocks)


def apply(kind: OpKind, /, *operands: Tensor, **attrs: Any) -> Tensor:
    """`bind` for an op with one result."""
    return (mode.interpreter or mode.static or _eager).bind(kind, operands, attrs)[0]


def read(tensor: Tensor) -> Value:
    """The Value that `tensor` stands for in the Block that is being recorded."""
    frame = current_frame()
    assert frame is not None
    return frame.read(tensor)


def snapshot(tensor: Tensor) -> Tensor:
    """A new handle to what `tensor` stands for here and now, which later assignments to it do not affect."""
    frame = current_frame()
    if frame is not None:
        return Tensor(frame.read(tensor))
    value = tensor.resident().value
    return Tensor(value.frozen() if isinstance(value, EagerValue) else value)


def rebind(tensor: Tensor, new: Tensor) -> Tensor:
    """Make `tensor` stand for `new`, history included: the meaning of `out=`, `x[i] = v` and every in-place op.

    A variable keeps its type. In eager mode it is a write, which views see; `aliases.write` says what history it takes.
    """
    require_assignable(tensor, new)
    current_interpreter().rebind(tensor, new)
    return tensor


def require_assignable(tensor: Tensor, new: Tensor) -> None:
    if tensor.state_name is not None and new.type != tensor.type:
        raise located(ShapeError, f"cannot assign {new.type} to {tensor.state_name!r}, which is {tensor.type}")
