"""Collecting the nodes of an ONNX graph: for ops, and for the sizes that they mention."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import Location
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Block, Literal, Op, Value
from graphc.graph.sizes import Atom, Call, Expr, Shape, Size, symbols_of
from graphc.graph.types import TensorType
from graphc.onnx.tensors import code_of
from graphc.tracing.composite import Composite
from graphc.tracing.replay import CALLER

# By the op's name: `form(writer, op, *operands)` gives the results' names, or None if it has none for this op.
Form: TypeAlias = "Callable[..., str | Sequence[str] | None]"
FORMS: dict[str, Form] = {}


def form(*names: str) -> Callable[[Form], Form]:
    def register(function: Form) -> Form:
        FORMS.update(dict.fromkeys(names, function))
        return function

    return register


def described(name: str, type: TensorType, names_sizes: bool = False) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) if names_sizes else None for size in type.shape]
    return helper.make_tensor_value_info(name, code_of(type.dtype), shape)


class Writer:
    def __init__(self, feeds: Sequence[str], weights: Mapping[str, Array], supplied: Mapping[str, Any]) -> None:
        self.weights, self.supplied = weights, supplied
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.lacking: dict[str, Location | None] = {}
        self._location: Location | None = None
        self._taken, self._counts = set(feeds), Counter[str]()
        self._constants: dict[tuple[object, ...], str] = {}
        self._sizes: dict[Size, str] = {}  # As vectors of one element.

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def lacks(self, what: str) -> str:
        self.lacking.setdefault(what, self._location)
        return ""

    def several(self, count: int, operator: str, *inputs: str, label: str | None = None, **attrs: Any) -> list[str]:
        outputs = [self.fresh(operator.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, label and self.fresh(label), **attrs))
        return outputs

    def __call__(self, operator: str, *inputs: str, **attrs: Any) -> str:
        return self.several(1, operator, *inputs, **attrs)[0]

    def stored(self, array: Array, name: str) -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(array, order="C"), name := self.fresh(name)))
        return name

    def constant(self, numbers: Any, dtype: DType = DType.int64) -> str:
        array = np.asarray(numbers, dtype.numpy)
        if (key := (dtype, array.shape, array.tobytes())) not in self._constants:
            self._constants[key] = self.stored(array, "constant")
        return self._constants[key]

    def cast(self, x: str, dtype: DType) -> str:
        return self("Cast", x, to=code_of(dtype))

    def reshape(self, x: str, shape: Shape) -> str:
        return self("Reshape", x, self.shape(shape), allowzero=1)

    def transpose(self, x: str, perm: Sequence[int]) -> str:
        return x if list(perm) == sorted(perm) else self("Transpose", x, perm=list(perm))

    def floor_divide(self, x: str, y: str) -> str:
        """`Div` truncates, and `Mod` has the divisor's sign."""
        return self("Div", self("Sub", x, self("Mod", x, y)), y)

    def shape(self, sizes: Sequence[Size]) -> str:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(list(sizes))
        return self("Concat", *map(self.size, sizes), axis=0)

    def scalar(self, size: Size) -> str:
        return self.reshape(self.size(size), ()) if isinstance(size, Expr) else self.constant(size)

    def size(self, size: Size) -> str:
        if isinstance(size, int):
            return self.constant([size])
        if size not in self._sizes:
            factors = [
                [*map(self._atom, atoms), *[self.constant([number])] * (number != 1 or not atoms)]
                for atoms, number in size.terms.items()
            ]
            terms = [functools.reduce(functools.partial(self, "Mul"), each) for each in factors]
            self._sizes[size] = functools.reduce(functools.partial(self, "Add"), terms)
        return self._sizes[size]

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Call) and atom.size not in self._sizes:
            (first, *rest), one = map(self.size, atom.args), self.constant([1])
            if atom.function == "div":
                first = self.floor_divide(first, self("Where", self("Equal", rest[0], self.size(0)), one, rest[0]))
            elif atom.function == "repeats":
                first = self("Where", self("Equal", rest[0], one), first, one)
            elif atom.function == "join":
                first = functools.reduce(lambda a, b: self("Where", self("Equal", a, one), b, a), rest, first)
            elif rest:
                first = self(atom.function.title(), first, *rest)
            self._sizes[atom.size] = first
        return self._sizes[atom.size]

    def define(self, symbol: Size, vector: str) -> None:
        """A loop's symbols, and those in a composite's body, get a value more than once."""
        self._sizes = {size: x for size, x in self._sizes.items() if symbols_of(size).isdisjoint(symbols_of(symbol))}
        self._sizes[symbol] = vector

    def learn_sizes(self, x: str, type: TensorType, symbols: Shape | list[Size], once: bool = False) -> None:
        for axis, size in enumerate(type.shape):
            if size in symbols and not (once and size in self._sizes):
                self.define(size, self("Shape", x, start=axis, end=axis + 1))

    def subgraph(
        self, inputs: Sequence[TensorType], outputs: Sequence[TensorType], build: Callable[..., Sequence[str]]
    ) -> onnx.GraphProto:
        outer, self.nodes, self._sizes = (self.nodes, self._sizes), [], dict(self._sizes)
        params = [self.fresh("param") for _ in inputs]
        results = [self("Identity", result) for result in build(*params)]
        given, made = list(map(described, params, inputs)), list(map(described, results, outputs))
        graph = helper.make_graph(self.nodes, self.fresh("block"), given, made)
        self.nodes, self._sizes = outer
        return graph

    def block(self, block: Block, arguments: Sequence[str]) -> list[str]:
        names, caller = dict(zip(block.params, arguments, strict=True)), self._location

        def name_of(value: Value) -> str:
            return self.constant(value.array, value.type.dtype) if isinstance(value, Literal) else names[value]

        for op in live_ops(block, block.results):
            self._location = caller if op.location is CALLER else op.location
            names.update(zip(op.results, self._op(op, list(map(name_of, op.inputs))), strict=True))
        self._location = caller
        return list(map(name_of, block.results))

    def _op(self, op: Op, inputs: list[str]) -> Sequence[str]:
        if any(value.type.dtype.is_complex for value in op.results):
            return [self.lacks("complex numbers")] * len(op.results)
        results = FORMS[op.kind.name](self, op, *inputs) if op.kind.name in FORMS else None
        if results is None and isinstance(op.kind, Composite):
            return self.block(op.kind.body([value.type for value in op.inputs], op.attrs), inputs)
        if results is None:
            call = self._location.call if self._location else ""
            return [self.lacks(op.kind.name if call in ("", op.kind.name) else f"{op.kind.name} in {call}")] * len(
                op.results
            )
        return [results] if isinstance(results, str) else results
