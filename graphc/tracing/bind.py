"""`bind`: the one door through which every op is recorded into a Program or evaluated at once."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, GraphcError, Location, ShapeError, located, user_location
from graphc.graph.graph import Program
from graphc.graph.nodes import Block, Op, OpKind, Value
from graphc.graph.sizes import Expr
from graphc.graph.types import MAX_RANK, Constraints, TensorType
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor, UnknownSize

MAX_NESTING = 32

# How each primitive is computed in NumPy: `reference(*arrays, **attrs)`. The interpreter fills it.
REFERENCE: dict[OpKind, Callable[..., Any]] = {}

_BUILD_TIME = Constraints()
_NOWHERE = Location("<eager>", 0, "")
_KNOWN_TYPES: dict[tuple[Any, ...], Sequence[TensorType]] = {}
_MAX_KNOWN_TYPES = 4096
_stops_gradient = operator.attrgetter("stop_gradient")


class Frame:
    """A Block that is being recorded.

    An inner frame turns each outer Tensor that it uses into a parameter, and holds back assignments to outer
    Tensors, so that the op which owns the Block can carry them out.
    """

    def __init__(self, program: Program, block: Block, parent: Frame | None = None) -> None:
        self.program, self.block, self.parent = program, block, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.show_size: Callable[[Expr], Any] = parent.show_size if parent else UnknownSize  # For `Tensor.shape`.
        # Lets `to_static` stand a variable in for an eager tensor.
        self.adopt: Callable[[Tensor], Tensor] = parent.adopt if parent else lambda tensor: tensor
        self.captures: dict[object, tuple[Tensor, Value]] = {}
        self.writes: dict[object, tuple[Tensor, Value]] = {}
        if self.depth > MAX_NESTING:
            raise located(ArgumentError, f"control flow is nested more than {MAX_NESTING} deep")

    def emit(
        self, kind: OpKind, inputs: Sequence[Value], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> Sequence[Value]:
        types = result_types(kind, inputs, attrs, blocks)
        op = Op(kind, inputs, attrs, blocks, mode.location or user_location())
        op.training_only = mode.training_only
        results = self.block.append(op, types)
        if mode.grad_enabled:
            for index, result in enumerate(results):
                result.stop_gradient = op.stops_gradient(index, result.type.dtype)
        self.program.touch()
        return results

    def read(self, tensor: Tensor) -> Value:
        """The Value of this Block that `tensor` stands for."""
        tensor = self.adopt(tensor)
        value = tensor.value
        if value.block is self.block:
            return value
        cell = tensor.state_name or id(tensor)
        if cell in self.writes:
            return self.writes[cell][1]
        if tensor.state_name is None and value.block is None:
            if value.type.rank == 0:
                return value if value.stop_gradient else Value.concrete(tensor.array)
            return self.emit(prim.constant, (), {"value": tensor.array})[0]
        if self.parent is not None:
            return self.capture(tensor)
        if tensor.state_name is not None:
            return self._read_state(tensor, tensor.state_name)
        twin = self.program.find(value)
        if twin is None:
            where = "another Program" if value.block and value.block.owner else "a branch or loop body that has ended"
            raise located(ArgumentError, f"the operand {describe(value)} belongs to {where}")
        return twin

    def capture(self, tensor: Tensor) -> Value:
        """The parameter through which an outer Tensor enters this Block."""
        cell = tensor.state_name or id(tensor)
        if cell not in self.captures:
            param = Value(tensor.type, self.block)
            param.stop_gradient = tensor.stop_gradient
            self.captures[cell] = (tensor, param)
        return self.captures[cell][1]

    def write(self, tensor: Tensor, value: Value) -> None:
        tensor = self.adopt(tensor)
        if tensor.state_name is None and (self.parent is None or tensor.value.block in (self.block, None)):
            tensor.value = value
        elif self.parent is not None:
            self.writes[tensor.state_name or id(tensor)] = (tensor, value)
        elif tensor.state_name is not None:
            self.program.variables.setdefault(tensor.state_name, tensor)
            self.program.updates[tensor.state_name] = value
            self.program.reads.pop(tensor.state_name, None)
            self.program.touch()

    def _read_state(self, tensor: Tensor, name: str) -> Value:
        program = self.program
        program.variables.setdefault(name, tensor)
        if name not in program.reads:
            value = program.named(name)
            if name in program.updates:
                (value,) = self.emit(prim.detach, [program.updates[name]], {})
            elif value is None or value.producer is None or value.producer.kind is not prim.state:
                with using(training_only=False):
                    (value,) = self.emit(prim.state, (), {"name": name, "type": tensor.type})
                program.set_name(value, name, exact=True)
            value.stop_gradient, value.watcher = tensor.stop_gradient, name
            program.reads[name] = value
        if program.reads[name].type != tensor.type:
            raise located(ShapeError, f"{name!r} is {program.reads[name].type} in this Program, not {tensor.type}")
        return program.reads[name]


def current_frame() -> Frame | None:
    """Where ops are being recorded, or None in eager mode."""
    if mode.frame is None and mode.static:
        return Frame(mode.main_program, mode.main_program.block)
    return mode.frame


def eagerly() -> AbstractContextManager[None]:
    """Evaluate ops at once inside a `with` block, whatever the mode."""
    return using(frame=None, static=False)


@contextmanager
def recording(program: Program, block: Block | None = None, parent: Frame | None = None) -> Iterator[Frame]:
    """Record ops into a Program, or one of its Blocks, inside a `with` block, whatever the mode."""
    frame = Frame(program, block or program.block, parent)
    with using(frame=frame):
        yield frame


def describe(value: Value) -> str:
    """A Value's type, and what the user knows it as."""
    op = value.producer
    if op is not None and op.kind in (prim.data, prim.state):
        return f"{value.type} ({'feed' if op.kind is prim.data else 'parameter'} {op.attrs['name']!r})"
    if op is not None and op.location.line:
        return f"{value.type} (from {op.location.call or op.kind.name}, line {op.location.line})"
    return str(value.type)


def result_types(
    kind: OpKind, inputs: Sequence[Value], attrs: dict[str, Any], blocks: Sequence[Block] = ()
) -> Sequence[TensorType]:
    """Run the type rule, and report a mistake at the user's line."""
    try:
        types = kind.infer(_BUILD_TIME, [value.type for value in inputs], attrs, blocks)
        for result in types:
            if len(result.shape) > MAX_RANK:
                raise ShapeError(f"the result would have rank {result.rank}; the limit is {MAX_RANK}")
    except GraphcError as error:
        message = str(error).partition("\n")[0]
        call = user_location().call
        details = [f"operand {position}: {describe(value)}" for position, value in enumerate(inputs[:6])]
        raise located(type(error), message.removeprefix(f"{call}: "), *details) from None
    return types


def bind(kind: OpKind, /, *operands: Tensor, blocks: Sequence[Block] = (), **attrs: Any) -> list[Tensor]:
    """Record an op, or evaluate it and put it on the tape."""
    frame = current_frame()
    if frame is not None:
        return [Tensor(value) for value in frame.emit(kind, [frame.read(x) for x in operands], attrs, blocks)]
    return _evaluate(kind, operands, attrs)


def apply(kind: OpKind, /, *operands: Tensor, **attrs: Any) -> Tensor:
    """`bind` for an op with one result."""
    return (_evaluate(kind, operands, attrs) if current_frame() is None else bind(kind, *operands, **attrs))[0]


def _evaluate(kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any]) -> list[Tensor]:
    arrays, inputs = [x.array for x in operands], [x.value for x in operands]
    types = _eager_types(kind, inputs, attrs)
    with np.errstate(all="ignore"):  # Not as a decorator, whose frame errors would take for the user's.
        outputs = REFERENCE[kind](*arrays, **attrs)
        if isinstance(outputs, list):
            results = [Value(t, None, np.asarray(a, t.dtype.numpy)) for a, t in zip(outputs, types, strict=True)]
        else:
            results = [Value(types[0], None, np.asarray(outputs, types[0].dtype.numpy))]
    return _record(kind, inputs, attrs, results)


def _eager_types(kind: OpKind, inputs: Sequence[Value], attrs: dict[str, Any]) -> Sequence[TensorType]:
    """A type rule costs more than a small op's arithmetic, and a training loop asks it the same things every step."""
    if not inputs:  # A source's attribute may be an array, which is no key.
        return result_types(kind, inputs, attrs)
    key = (kind, *[value.type for value in inputs], *attrs.items())
    types = _KNOWN_TYPES.get(key)
    if types is None:
        if len(_KNOWN_TYPES) >= _MAX_KNOWN_TYPES:
            _KNOWN_TYPES.clear()
        types = _KNOWN_TYPES[key] = result_types(kind, inputs, attrs)
    return types


def taped(kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], arrays: Sequence[Array]) -> list[Tensor]:
    """Wrap eager results, remembering how they were made if a gradient may be asked for."""
    return _record(kind, [x.value for x in operands], attrs, [Value.concrete(array) for array in arrays])


def _record(kind: OpKind, inputs: list[Value], attrs: dict[str, Any], results: list[Value]) -> list[Tensor]:
    if mode.grad_enabled and not all(map(_stops_gradient, inputs)):
        op = Op(kind, inputs, attrs, (), _NOWHERE)
        # The op holds twins that do not point back at it: without a cycle, a dropped tape is freed at once.
        op.results = [Value(result.type, array=result.array) for result in results]
        for index, result in enumerate(results):
            if not op.stops_gradient(index, result.type.dtype):
                result.stop_gradient, result.producer, result.index = False, op, index
    return list(map(Tensor, results))


def read(tensor: Tensor) -> Value:
    """The Value that `tensor` stands for here and now."""
    frame = current_frame()
    return tensor.value if frame is None else frame.read(tensor)


def snapshot(tensor: Tensor) -> Tensor:
    """A new handle to the same Value, which later assignments to `tensor` do not affect."""
    return Tensor(read(tensor))


def rebind(tensor: Tensor, new: Tensor) -> Tensor:
    """Make `tensor` stand for `new`, history included: the meaning of `out=`, `x[i] = v` and every in-place op.

    A parameter or buffer keeps its type and its `stop_gradient`, and takes no history.
    """
    if tensor.state_name is not None and new.type != tensor.type:
        raise located(ShapeError, f"cannot assign {new.type} to {tensor.state_name!r}, which is {tensor.type}")
    frame = current_frame()
    if frame is None and tensor.origin is not None:
        _write_through(tensor, new)
    if frame is not None:
        value = frame.read(new)
        if value.block is None:
            (value,) = frame.emit(prim.identity, [value], {})
        frame.write(tensor, value)
    elif tensor.state_name is not None or new.value.producer is None:
        stop = tensor.stop_gradient if tensor.state_name or not mode.grad_enabled else new.stop_gradient
        if tensor.state_name is None and mode.grad_enabled and not new.stop_gradient:
            return rebind(tensor, apply(prim.identity, new))
        tensor.value = Value.concrete(new.array)
        tensor.value.stop_gradient, tensor.value.watcher = stop, weakref.ref(tensor)
    else:
        tensor.value = new.value
    return tensor


def _write_through(detached: Tensor, new: Tensor) -> None:
    """Let `w.detach()[i] = v` and `w.data.add_(v)` reach the leaf `w`, as long as the two hold the same elements."""
    origin = detached.origin() if detached.origin else None
    if origin is None or origin.value.producer is not None or origin.type != new.type:
        return
    if origin.value.array is detached.value.array:
        with using(grad_enabled=False):
            rebind(origin, Tensor(Value.concrete(new.array)))
