"""The interpreter that records ops into a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, GraphcError, ShapeError, located, user_location
from graphc.graph.graph import Graph
from graphc.graph.nodes import MAX_NESTING, Block, Literal, Op, OpKind, Value
from graphc.graph.sizes import Expr
from graphc.graph.types import TensorType
from graphc.tracing.device_arrays import on_host
from graphc.tracing.interpreter import Interpreter, at_users_line, describe, infer_types
from graphc.tracing.mode import mode, using
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor, UnknownSize
from graphc.tracing.variable_names import declare


class EagerRules(Protocol):
    """What makes a trace of `to_static` share, write and track tensors as eager mode does."""

    def adopt(self, x: Tensor) -> Tensor: ...
    def read(self, frame: Frame, x: Tensor) -> Value: ...
    def note_write(self, x: Tensor) -> None: ...
    def origin(self, frame: Frame, x: Tensor) -> Value: ...
    def rebind(self, frame: Frame, x: Tensor, new: Tensor, cause: Tensor | None = None) -> None: ...
    def view(self, x: Tensor, compute: Callable[[Tensor], Tensor], locate: Any, may_copy: bool) -> Tensor: ...
    def detached(self, x: Tensor) -> Tensor: ...
    def become(self, x: Tensor, view: Tensor) -> None: ...
    def is_view(self, x: Tensor) -> bool: ...
    def show_size(self, size: Expr) -> Any: ...
    def is_one(self, size: Expr) -> bool | None: ...
    def creates_variable(self) -> None: ...
    def before_gradient(self, sources: list[Tensor]) -> None: ...


class Resizable(Tensor):
    """A handle whose first size an inner Block may change by assigning to it. So it is read by `snapshot` alone."""


class Frame(Interpreter):
    """A Block that is being recorded.

    An inner frame turns each outer Tensor that it uses into a parameter, and holds back assignments to outer
    Tensors, so that the op which owns the Block can carry them out.
    """

    def __init__(self, program: Graph, block: Block, parent: Frame | None = None) -> None:
        self.program, self.block, self.parent = program, block, parent
        self.depth: int = parent.depth + 1 if parent else 0
        # Under an eager `vmap`: an eager tensor that has a gradient is an outer Tensor, rather than a constant.
        self.captures_taped: bool = parent.captures_taped if parent else False
        self.rules: EagerRules | None = parent.rules if parent else None
        self.captures: dict[object, tuple[Tensor, Value]] = {}
        self.writes: dict[object, tuple[Tensor, Value]] = {}
        # Of a loop's Blocks: the types of the Resizable tensors that its body assigns to, by their cells.
        self.resized: Mapping[object, TensorType] = {}
        self.is_stale = False  # Whether it assumed what has turned out wrong, so that a loop must record it again.
        self.reads = program.reads if parent is None else {}
        if self.depth > MAX_NESTING:
            raise located(ArgumentError, f"control flow is nested more than {MAX_NESTING} deep")

    @property
    def frame(self) -> Frame:
        return self

    def show_size(self, size: Expr) -> Any:
        return self.rules.show_size(size) if self.rules else UnknownSize(size)

    def bind(
        self, kind: OpKind, operands: Sequence[Tensor], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> list[Tensor]:
        return [Tensor(value) for value in self.emit(kind, [self.read(x) for x in operands], attrs, blocks)]

    def rebind(self, tensor: Tensor, new: Tensor) -> None:
        if self.rules:
            self.rules.rebind(self, tensor, new)
        else:
            self.write(tensor, self.read_as_result(new))

    def emit(
        self, kind: OpKind, inputs: Sequence[Value], attrs: dict[str, Any], blocks: Sequence[Block] = ()
    ) -> Sequence[Value]:
        try:
            types = infer_types(kind, [value.type for value in inputs], attrs, blocks)
        except GraphcError as error:
            raise at_users_line(error, inputs) from None
        op = Op(kind, inputs, attrs, blocks, mode.location or user_location(mode.scope))
        op.group = mode.group
        results = self.block.append(op, types)
        if mode.grad_enabled:
            for index, result in enumerate(results):
                result.stop_gradient = op.stops_gradient(index, result.type.dtype)
        self.program.touch()
        return results

    def read(self, tensor: Tensor) -> Value:
        """The Value of this Block that `tensor` stands for."""
        return self.rules.read(self, tensor) if self.rules else self.read_handle(tensor)

    def read_handle(self, tensor: Tensor) -> Value:
        value = tensor.value
        if isinstance(value, Value) and value.block is self.block:
            return value
        if tensor.state_name is not None:
            return self._read_variable(tensor, declare(self.program, tensor))
        if id(tensor) in self.writes:
            return self.writes[id(tensor)][1]
        if isinstance(value, EagerValue) and (value.stop_gradient or not self.captures_taped):
            if value.type.rank == 0:
                return Literal(on_host(value.array), value.type)
            return self.emit(prim.constant, (), {"value": on_host(value.array)})[0]
        if self.parent is not None:
            return self.capture(tensor) if self.rules else self._stopped_like(tensor, self.capture(tensor))
        twin = tensor.value_in(self.program)
        if twin is None:
            where = (
                "another Program"
                if tensor.graph_block and tensor.graph_block.owner
                else "a branch or loop body that has ended"
            )
            raise located(ArgumentError, f"the operand {describe(value)} belongs to {where}")
        return twin

    def read_as_result(self, tensor: Tensor) -> Value:
        """`read`, but never a literal, which can have no name."""
        value = self.read(tensor)
        return self.emit(prim.identity, [value], {})[0] if isinstance(value, Literal) else value

    def capture(self, tensor: Tensor) -> Value:
        """The parameter through which an outer Tensor enters this Block."""
        cell = declare(self.program, tensor) if tensor.state_name else id(tensor)
        if cell not in self.captures:
            outer = self.parent.read(tensor) if isinstance(tensor, Resizable) and self.parent else tensor
            param = Value(self.resized.get(cell, outer.type), self.block)
            param.stop_gradient = (self.parent.read(tensor) if self.rules and self.parent else tensor).stop_gradient
            self.captures[cell] = (tensor, param)
        param = self.captures[cell][1]
        if not tensor.stop_gradient and not self.rules:
            edit.set_stop_gradient(param, False)
        return param

    def entrances(self) -> dict[Value, Value]:
        """What each parameter that captures a Tensor is in the Block around this one."""
        assert self.parent is not None
        return {self.capture(tensor): self.parent.read(tensor) for tensor, _ in self.captures.values()}

    def origins(self) -> dict[Value, Value]:
        """For the entrances of this Block and of those around it, the outermost Values that they stand for."""
        if self.parent is None:
            return {}
        entrances = self.entrances()
        outer = self.parent.origins()
        return outer | {param: outer.get(value, value) for param, value in entrances.items()}

    def write(self, tensor: Tensor, value: Value) -> None:
        if self.rules:
            self.rules.note_write(tensor)
        if tensor.state_name is None:
            if (
                self.parent is None
                or tensor.graph_block is self.block
                or (tensor.graph_block is None and not self.captures_taped)
            ):
                tensor.value = value
            else:
                self.writes[id(tensor)] = (tensor, value)
            return
        name = declare(self.program, tensor)
        if mode.group and not (value.producer and value in prim.overwritten(value.producer)):
            (value,) = self.emit(prim.assign, [value, self.read(tensor)], {"updated": 1})  # So that it can be undone.
        if self.parent is not None:
            self.writes[name] = (tensor, value)
        else:
            self.program.updates[name] = value
            self.program.touch()
        for stop in (False, True):
            self.reads.pop((name, stop), None)

    def _stopped_like(self, tensor: Tensor, value: Value) -> Value:
        return self.emit(prim.detach, [value], {})[0] if tensor.stop_gradient and not value.stop_gradient else value

    def _read_variable(self, tensor: Tensor, name: str) -> Value:
        """A variable takes no history from what was assigned to it, and is frozen or not as it is at each use."""
        key = (name, tensor.stop_gradient)
        if key not in self.reads:
            with using(group=0):
                self.reads[key] = (
                    self._top_reading(tensor, name) if self.parent is None else self._reading(tensor, name)
                )
        if self.reads[key].type != tensor.type:
            raise located(ShapeError, f"{name!r} is {self.reads[key].type} in this Program, not {tensor.type}")
        return self.reads[key]

    def _reading(self, tensor: Tensor, name: str) -> Value:
        if name not in self.writes:
            return self._stopped_like(tensor, self.capture(tensor))
        if tensor.stop_gradient:
            return self._stopped_like(tensor, self.writes[name][1])
        (value,) = self.emit(prim.assign, [self.writes[name][1], self.capture(tensor)], {})
        value.stop_gradient = False
        return value

    def _top_reading(self, tensor: Tensor, name: str) -> Value:
        program = self.program
        value = program.updates.get(name) or program.named(name)
        if name not in program.updates and not (value and value.producer and value.producer.kind is prim.state):
            (value,) = self.emit(prim.state, (), {"name": name, "type": tensor.type})
            program.set_name(value, name, exact=True)
        elif value and (name in program.updates or value.stop_gradient != tensor.stop_gradient):
            (value,) = self.emit(prim.detach, [value], {})
        assert value is not None
        value.stop_gradient, value.variable = tensor.stop_gradient, name
        return value
