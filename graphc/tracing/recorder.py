"""The interpreter that records ops into a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, GraphcError, ShapeError, located, user_location
from graphc.graph.graph import Graph
from graphc.graph.nodes import MAX_NESTING, Block, Literal, Op, OpKind, Value
from graphc.graph.sizes import Expr
from graphc.tracing.interpreter import Interpreter, at_users_line, describe, infer_types
from graphc.tracing.mode import mode, using
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor, UnknownSize


class Frame(Interpreter):
    """A Block that is being recorded.

    An inner frame turns each outer Tensor that it uses into a parameter, and holds back assignments to outer
    Tensors, so that the op which owns the Block can carry them out.
    """

    def __init__(self, program: Graph, block: Block, parent: Frame | None = None) -> None:
        self.program, self.block, self.parent = program, block, parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.wrap_size: Callable[[Expr], Any] = parent.wrap_size if parent else UnknownSize
        # Lets `to_static` stand a variable in for an eager tensor.
        self.adopt: Callable[[Tensor], Tensor] = parent.adopt if parent else lambda tensor: tensor
        self.captures: dict[object, tuple[Tensor, Value]] = {}
        self.writes: dict[object, tuple[Tensor, Value]] = {}
        if self.depth > MAX_NESTING:
            raise located(ArgumentError, f"control flow is nested more than {MAX_NESTING} deep")

    @property
    def frame(self) -> Frame:
        return self

    def show_size(self, size: Expr) -> Any:
        return self.wrap_size(size)

    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        return [Tensor(value) for value in self.emit(kind, [self.read(x) for x in operands], attrs, blocks)]

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        self.write(tensor, self.read_as_result(new))

    def emit(
        self, kind: OpKind, inputs: Sequence[Value], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> Sequence[Value]:
        try:
            types = infer_types(kind, [value.type for value in inputs], attrs, blocks)
        except GraphcError as error:
            raise at_users_line(error, inputs) from None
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
        if isinstance(value, Value) and value.block is self.block:
            return value
        cell = tensor.state_name or id(tensor)
        if cell in self.writes:
            return self.writes[cell][1]
        if tensor.state_name is None and isinstance(value, EagerValue):
            if value.type.rank == 0:
                return Literal(value.array, value.type)
            return self.emit(prim.constant, (), {"value": value.array})[0]
        if self.parent is not None:
            return self.capture(tensor)
        if tensor.state_name is not None:
            return self._read_state(tensor, tensor.state_name)
        twin = tensor.value_in(self.program)
        if twin is None:
            where = "another Program" if tensor.block and tensor.block.owner else "a branch or loop body that has ended"
            raise located(ArgumentError, f"the operand {describe(value)} belongs to {where}")
        return twin

    def read_as_result(self, tensor: Tensor) -> Value:
        """`read`, but never a literal, which can have no name."""
        value = self.read(tensor)
        return self.emit(prim.identity, [value], {})[0] if isinstance(value, Literal) else value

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
        if tensor.state_name is None and (self.parent is None or tensor.block in (self.block, None)):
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
            value.stop_gradient, value.variable = tensor.stop_gradient, name
            program.reads[name] = value
        if program.reads[name].type != tensor.type:
            raise located(ShapeError, f"{name!r} is {program.reads[name].type} in this Program, not {tensor.type}")
        return program.reads[name]
