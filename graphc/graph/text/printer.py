"""From a Program to IR text: one line per op."""

from __future__ import annotations

import base64
import hashlib
import itertools
import numbers
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType, as_dtype
from graphc.graph.errors import CompilerError, UnsupportedError, located
from graphc.graph.nodes import Block, Literal, Op, Value
from graphc.graph.primitives.host import PythonFunction
from graphc.graph.sizes import Expr
from graphc.graph.text.syntax import FORMAT_VERSION, digest, element_text, implied_attributes, quoted, reference
from graphc.graph.types import TensorType

if TYPE_CHECKING:
    from graphc.graph.graph import Graph

MAX_LISTED_ELEMENTS = 64
_WIDTH = 120
_STRING = r'"(?:[^"\\]|\\.)*+"'
_PHRASES = re.compile(rf'(?:{_STRING}|(?!, | = )[^"])*+(?:, | = )?')
_ITEMS = re.compile(rf'(?:{_STRING}|[^",])*+(?:, ?)?')


class Line(NamedTuple):
    """Of the text, before it is broken to fit the page."""

    indent: str
    text: str
    defines: Sequence[Value] = ()
    uses: Sequence[Value] = ()
    origin: int = -1


def whole_lines(program: Graph) -> list[Line]:
    """Those of `print_graph` with `renumber`."""
    return list(_Printer(program, lambda array: "value=...", renumber=True).whole_lines())


def print_graph(program: Graph, *, renumber: bool = False) -> str:
    """The compact text, without large constants. With `renumber`, only feeds and state keep their names."""
    return "\n".join(_Printer(program, lambda array: "value=...", renumber).lines())


def lossless_text(program: Graph, pool: dict[str, Array] | None = None) -> str:
    """The versioned text. Large constants are written out, or put in `pool` under their digests."""
    for op in program.block.walk():
        if op.kind is prim.host_call and "target" in op.attrs:
            message = f"a text or a file cannot hold the Python function {op.attrs['target']}"
            raise located(UnsupportedError, message, "hint: pickle the Program, or use graphc's ops", at=op.location)

    def large(array: Array) -> str:
        if pool is None:
            return f'base64="{base64.b64encode(array.tobytes()).decode()}"'
        key = digest(array)
        pool[key] = array
        return f'digest="{key}"'

    return "\n".join([f"graphc {FORMAT_VERSION}", *_Printer(program, large).lines(), ""])


def fingerprint(program: Graph) -> str:
    """A digest of what the Program computes, which names, scopes and its current learning rate are no part of."""
    printer = _Printer(program, digest, renumber=True)
    printer.supplied, printer.is_fingerprint = dict.fromkeys(printer.supplied, ""), True
    return hashlib.sha256("\n".join(printer.lines()).encode()).hexdigest()


def value_names(program: Graph, renumber: bool = False) -> dict[Value, str]:
    """A distinct name for every Value, even in a Program that a pass has edited in place."""
    program.name_values()
    values, holders = list(program.block.values()), dict[str, Value]()
    for value in values:
        is_source = value.producer is not None and value.producer.kind in (prim.data, prim.state)
        if value.name is not None and (is_source or not renumber):
            holders.setdefault(value.name, value)
    names = {value: name for name, value in holders.items()}
    unused = (name for name in map(str, itertools.count()) if name not in holders)
    return {value: names[value] if value in names else next(unused) for value in values}


class _Printer:
    def __init__(self, program: Graph, large: Callable[[Array], str], renumber: bool = False) -> None:
        self.program, self.large, self.scope, self.is_fingerprint = program, large, "", False
        self.names = value_names(program, renumber)
        self.references = {value: reference(name) for value, name in self.names.items()}
        self.supplied = {
            name: _elements(np.asarray(supply(), program.variables[name].type.dtype.numpy))
            for name, supply in program.supplied.items()
        }

    def lines(self) -> Iterator[str]:
        return (piece for line in self.whole_lines() for piece in _wrapped(line.indent, line.text))

    def whole_lines(self) -> Iterator[Line]:
        yield Line("", "program:")
        yield from self.ops(self.program.block, "  ", 0)
        for name, value in self.program.updates.items():
            yield Line("  ", f"update {quoted(name)} = {self.operand(value)}", (), [value])
        if self.program.block.results:
            yield self.results(self.program.block, "  ", -1)

    def ops(self, block: Block, indent: str, group: int) -> Iterator[Line]:
        for op in block.ops:
            flags, origin = self.flags(op, group), op.location.origin
            if op.location.scope != self.scope and not self.is_fingerprint:
                self.scope = op.location.scope
                yield Line(indent, f"scope {quoted(self.scope)}")
            results = ", ".join(
                self.declaration(result, "parameter" not in flags and op.stops_gradient(index, result.type.dtype))
                for index, result in enumerate(op.results)
            )
            call = f"{op.kind}({', '.join([*map(self.operand, op.inputs), *self.attributes(op)])})"
            text = " ".join([f"{results} = {call}" if results else call, *flags])
            yield Line(indent, text, op.results, op.inputs, origin)
            for inner in op.blocks:
                params = ", ".join(self.declaration(param, not param.type.dtype.is_inexact) for param in inner.params)
                yield Line(indent + "  ", f"block({params}):", inner.params, (), origin)
                yield from self.ops(inner, indent + "    ", op.group)
                yield self.results(inner, indent + "    ", origin)

    def results(self, block: Block, indent: str, origin: int) -> Line:
        return Line(indent, f"return {', '.join(map(self.operand, block.results))}".rstrip(), (), block.results, origin)

    def declaration(self, value: Value, stops_by_default: bool) -> str:
        flag = "" if value.stop_gradient == stops_by_default else " nograd" if value.stop_gradient else " grad"
        return f"{self.references[value]}: {value.type}{flag}"

    def operand(self, value: Value) -> str:
        if isinstance(value, Literal) and not value.type.rank:
            return f"{element_text(value.array.tobytes(), value.type.dtype)}:{value.type.dtype.short}"
        return self.references.get(value, "%<undefined>")  # The dump of a broken Program is the one most wanted.

    def attributes(self, op: Op) -> list[str]:
        if op.kind is prim.constant:
            array = op.attrs["value"]
            return [f"value={_elements(array)}" if array.size <= MAX_LISTED_ELEMENTS else self.large(array)]
        if op.kind is prim.host_call and self.is_fingerprint and "target" in op.attrs:
            return [f"{id(op.attrs['target'].function)} {op.attrs['types']}"]
        implied = implied_attributes(op.kind, op.results)
        if "name" in implied:
            implied["name"] = self.names[op.results[0]]
        shown = (pair for pair in op.attrs.items() if pair[0] not in implied or implied[pair[0]] != pair[1])
        return [f"{key}={attribute_text(item)}" for key, item in shown]

    def flags(self, op: Op, group: int) -> list[str]:
        flags = [] if op.group == group else ["training" if op.group == 1 else f"training {op.group}"]
        if op.kind is prim.state:
            name = op.attrs["name"]
            variable = self.program.variables.get(name)
            if variable is not None and variable.is_parameter:
                flags.append("parameter")
            if variable is not None and variable.stop_gradient != op.results[0].stop_gradient:
                flags.append("frozen" if variable.stop_gradient else "trainable")
            if name in self.supplied:
                flags.append(f"supplied {self.supplied[name]}")
        elif op.results and op.results[0].variable is not None:
            flags.append(f"rereads {quoted(op.results[0].variable)}")
        return flags


def _elements(array: Array) -> str:
    dtype, data = as_dtype(array.dtype), array.tobytes()
    starts = range(0, len(data), dtype.itemsize)
    return f"[{','.join(element_text(data[start : start + dtype.itemsize], dtype) for start in starts)}]"


def attribute_text(item: Any) -> str:
    if type(item) is int or isinstance(item, Expr | TensorType | PythonFunction):
        return str(item)
    if isinstance(item, tuple | list):
        return f"[{','.join(map(attribute_text, item))}]"
    if item is None or isinstance(item, bool | np.bool):
        return str(item).lower()
    if isinstance(item, DType):
        return item.short
    if isinstance(item, str):
        return quoted(item)
    if isinstance(item, numbers.Integral):
        return str(int(item))
    if isinstance(item, numbers.Real):
        return "-nan" if np.isnan(float(item)) and np.signbit(float(item)) else repr(float(item))
    if isinstance(item, numbers.Complex):
        return f"({attribute_text(item.real)},{attribute_text(item.imag)})"
    raise CompilerError(f"an attribute must be a number, a string, a dtype, a size or a tuple of those, not {item!r}")


def _wrapped(indent: str, text: str) -> list[str]:
    """Break a long line between operands, or, where that is not enough, between the items of a list."""
    if len(indent) + len(text) <= _WIDTH:
        return [indent + text]
    lines, hanging = [indent], indent + "    "
    for phrase in _PHRASES.findall(text):
        for piece in [phrase] if len(hanging) + len(phrase) <= _WIDTH else _ITEMS.findall(phrase):
            if piece and len(lines[-1]) + len(piece) > _WIDTH and lines[-1].strip():
                lines.append(hanging)
            lines[-1] += piece
    return [line.rstrip() for line in lines]
