"""From IR text to a verified Program."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import Location
from graphc.graph.graph import Graph
from graphc.graph.nodes import MAX_NESTING, Block, Literal, Op, OpKind, Value
from graphc.graph.text.scanner import Scanner
from graphc.graph.text.syntax import FORMAT_VERSION, digest, implied_attributes, reference
from graphc.graph.types import TensorType
from graphc.graph.verifier import VerificationError, type_problem, verify


class Declared(NamedTuple):
    """A variable of a parsed graph."""

    type: TensorType
    is_parameter: bool
    stop_gradient: bool


def parse_into(
    graph: Graph,
    text: str,
    filename: str,
    pool: Mapping[str, Array],
    find_op: Callable[[str], OpKind | None],
    *,
    is_trusted: bool = False,
) -> dict[str, Declared]:
    """Fill an empty graph from text, and return its variables. `pool` has the constants named by digest.

    The graph is verified, unless the text `is_trusted` to be what this very graphc printed.
    """
    return _Parser(graph, text, filename, pool, find_op).run(is_trusted)


class _Parser(Scanner):
    def __init__(
        self, graph: Graph, text: str, filename: str, pool: Mapping[str, Array], find_op: Callable[[str], OpKind | None]
    ) -> None:
        super().__init__(text, filename)
        self.pool, self.program, self.find_op = pool, graph, find_op
        self.values: dict[str, Value] = {}  # Those of the Block that is being read.
        self.starts: dict[Op | str | None, int] = {}  # Where each op and each update is, for the verifier's errors.
        self.stops: dict[Value, bool] = {}  # Where `stop_gradient` is not the default.
        self.parameters: set[str] = set()
        self.scope = ""
        self.frozen: dict[str, bool] = {}  # Where a variable is not as it was at its first use.

    def run(self, is_trusted: bool) -> dict[str, Declared]:
        program = self.program
        self.header()
        self.ops(program.block, 0, 0)
        while self.token == "update":
            self.update()
        if self.token == "return":
            self.results(program.block)
        if self.token:
            raise self.expected("an op, an update, 'return' or the end of the text, in that order")
        try:
            if not is_trusted:
                verify(program)
        except VerificationError as error:
            raise self.error(error.reason, self.starts.get(error.culprit, 0)) from None
        return self.finish()

    def header(self) -> None:
        self.skip_lines()
        if self.accept("graphc"):
            start, version = self.position, self.integer()
            if not 1 <= version <= FORMAT_VERSION:
                age = "a newer" if version > FORMAT_VERSION else "an unknown"
                raise self.error(f"this is {age} format, version {version}; expected version {FORMAT_VERSION}", start)
            self.end_line()
        self.expect("program")
        if self.token == "(":  # Shorthand for leading `data` ops.
            for feed in self.bracketed("()", lambda: self.declaration(self.program.block)):
                op = Op(prim.data, [], {}, [], Location(self.filename, self.line, "data"))
                self.append(self.program.block, op, [feed])
        self.expect(":")
        self.end_line()

    def finish(self) -> dict[str, Declared]:
        """Fill in what follows from a verified Program."""
        program, variables = self.program, {}
        for op in program.block.walk():
            for index, result in enumerate(op.results):
                stop = self.stops.get(result)
                result.stop_gradient = op.stops_gradient(index, result.type.dtype) if stop is None else stop
            if op.kind is prim.state:
                name, value = op.attrs["name"], op.results[0]
                value.variable = name
                variables[name] = Declared(
                    value.type, name in self.parameters, self.frozen.get(name, value.stop_gradient)
                )
        for name, value in program.updates.items():
            variables.setdefault(name, Declared(value.type, False, True))
        program.variables.update(variables)
        numbers = (name.removeprefix(program.symbol_prefix) for name in self.symbols)
        program.symbol_count = 1 + max((int(text) for text in numbers if text.isdigit() and len(text) < 30), default=-1)
        for value in self.values.values():  # Top-level Values first: a Block may use one of their names again.
            program.set_name(value, cast(str, value.name))
        program.name_values()
        return variables

    def ops(self, block: Block, depth: int, group: int) -> None:
        while self.token not in ("return", "update", "block", ""):
            if self.accept("scope"):
                self.scope = self.string()
                self.end_line()
                continue
            start, line = self.position, self.line
            results = []
            if self.token[0] == "%":
                results = self.separated(lambda: self.declaration(block))
                self.expect("=")
                self.skip_lines()
            op = Op(
                self.kind(), [], {}, [], Location(self.filename, line, self.tokens[self.position - 1], -1, self.scope)
            )
            op.inputs = [value for value in self.bracketed("()", lambda: self.argument(op, results)) if value]  # noqa: B023
            op.group = group
            self.append(block, op, results)
            self.starts[op] = start
            self.flags(op)
            self.end_line()
            blocks = []
            while self.token == "block":
                blocks.append(self.block(depth + 1, op.group))
            op.blocks = blocks

    def append(self, block: Block, op: Op, results: list[Value]) -> None:
        op.results, op.attrs = results, implied_attributes(op.kind, results) | op.attrs
        for index, result in enumerate(results):
            result.producer, result.index = op, index
        block.ops.append(op)

    def kind(self) -> OpKind:
        kind = self.find_op(self.token)
        if kind is prim.pooled:
            raise self.error("a pooled op belongs to one compilation, and cannot be read from text")
        if kind is None:
            raise self.expected("the name of an op that this version of graphc has")
        self.advance()
        return kind

    def declaration(self, block: Block) -> Value:
        start, name = self.position, self.value_name()
        if name in self.values:
            raise self.error(f"expected a new name, but {reference(name)} is already defined", start)
        self.expect(":")
        value = self.values[name] = Value(self.type(), block)
        value.name = name
        if self.token in ("grad", "nograd"):
            self.stops[value] = self.advance() == "nograd"
        return value

    def operand(self) -> Value:
        start = self.position
        if self.token[:1] == "%":
            name = self.value_name()
            if name not in self.values:
                message = f"expected a value that is defined earlier in this block, but found {reference(name)}"
                raise self.error(message, start)
            return self.values[name]
        if not self.token[:1].isdigit() and self.token not in ("-", "(", "inf", "nan", "true", "false"):
            raise self.expected("an operand, such as %x or 1.0:f32")
        number = self.number()
        if not self.accept(":"):
            raise self.expected("':' and the number's dtype, as in 1.0:f32")
        return Literal(self.array([number], self.dtype()).reshape(()))

    def argument(self, op: Op, results: list[Value]) -> Value | None:
        """An operand, or None after an attribute, which goes straight into `op`."""
        if not (self.token.isidentifier() and self.peek() == "="):
            return self.operand()
        if self.token in op.attrs:
            raise self.expected("an attribute that is not given yet")
        key, _ = self.advance(), self.advance()
        self.skip_lines()
        if op.kind is prim.constant and len(results) == 1 and key in ("value", "base64", "digest"):
            op.attrs["value"] = self.constant(key, results[0])
        else:
            op.attrs[key] = self.attribute()
        return None

    def constant(self, form: str, result: Value) -> Array:
        name, start = reference(cast(str, result.name)), self.position
        if self.token == "...":
            raise self.error(f"the constant {name} is summarised, so its values are missing; use Program.to_text()")
        if form == "value":
            return self.elements(result.type)
        text, dtype = self.string(), result.type.dtype
        if form == "digest":
            if text not in self.pool or digest(self.pool[text]) != text:
                raise self.error(f"the data of the constant {name} is missing or damaged", start)
            return self.pool[text]
        try:
            flat = np.frombuffer(base64.b64decode(text, validate=True), dtype.numpy)
        except ValueError:
            raise self.error(f"expected the elements of {name} in base64", start) from None
        return self.shaped(flat.view(np.uint8) != 0 if dtype is DType.bool else flat, result.type, start)

    def elements(self, type: TensorType) -> Array:
        start = self.position
        return self.shaped(self.array(self.bracketed("[]", self.number), type.dtype), type, start)

    def shaped(self, flat: Array, type: TensorType, start: int) -> Array:
        shape = [size for size in type.shape if isinstance(size, int)]
        problem = type_problem(type)
        if problem or len(shape) != type.rank or math.prod(shape) != flat.size:
            raise self.error(problem or f"expected the elements of {type}, but found {flat.size}", start)
        return flat.reshape(shape)

    def flags(self, op: Op) -> None:
        name = op.attrs.get("name")
        if self.accept("training"):
            op.group = self.integer() if self.token.isdigit() else 1
            self.program.group_count = max(self.program.group_count, op.group)
        if op.kind is prim.state and len(op.results) == 1 and isinstance(name, str):
            if self.accept("parameter"):
                self.parameters.add(name)
                self.stops.setdefault(op.results[0], False)
            if self.token in ("frozen", "trainable"):
                self.frozen[name] = self.advance() == "frozen"
            if self.accept("supplied"):
                self.program.supplied[name] = self.elements(op.results[0].type).copy
        elif op.results and self.accept("rereads"):
            op.results[0].variable = self.string()

    def block(self, depth: int, group: int) -> Block:
        if depth > MAX_NESTING:
            raise self.error(f"blocks are nested more than {MAX_NESTING} deep")
        self.expect("block")
        block, outer, self.values = Block(), self.values, {}
        block.params = self.bracketed("()", lambda: self.declaration(block))
        for param in block.params:
            param.stop_gradient = self.stops.get(param, not param.type.dtype.is_inexact)
        self.expect(":")
        self.end_line()
        self.ops(block, depth, group)
        self.results(block)
        self.values = outer
        return block

    def results(self, block: Block) -> None:
        self.expect("return")
        if self.token not in ("\n", ""):
            block.results = self.separated(self.operand)
        self.end_line()

    def update(self) -> None:
        self.expect("update")
        start, name = self.position, self.string()
        if self.starts.setdefault(name, start) != start:
            raise self.error(f"expected one update of {name!r}, but this is the second", start)
        self.expect("=")
        self.skip_lines()
        self.program.updates[name] = self.operand()
        self.end_line()
