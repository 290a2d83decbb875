"""The tensors, numbers and sizes that each call brings to the Program."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import warn_at_user
from graphc.graph.nodes import Value
from graphc.graph.sizes import FUNCTIONS, Atom, Call, Expr, Size, as_atom, symbols_of, terms_of
from graphc.graph.types import TensorType
from graphc.jit.python.guards import Source
from graphc.jit.python.outside import is_ours
from graphc.jit.python.tracer import refuse, tracer
from graphc.static.input_spec import InputSpec
from graphc.tracing import aliases
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


@dataclass(eq=False)
class Input:
    """A tensor that outlives the call."""

    source: Source
    first: Value
    stops_at_first: bool
    is_written: bool = False
    is_tracked: bool = False  # Whether a write has given it another history.
    is_reshaped: bool = False  # Whether its strides have decided between a view and a copy.

    @property
    def is_packed(self) -> bool:
        """With a guard."""
        return self.settle(is_packed)

    def settle(self, question: Any) -> bool:
        return tracer.guards.settle(f"{tracer.guards.constant(question)}({self.source.name})", self.source.path)


def is_packed(x: Tensor) -> bool:
    place = aliases.place_of(x)
    return place is None or place.layout.is_packed


def as_tensor(data: Any, dtype: Any = None) -> Tensor:
    return Tensor(EagerValue(np.array(data, dtype, order="C")))


class Inputs:
    def __init__(self, program: Program, declared: Mapping[int, InputSpec], arrays: Container[int]) -> None:
        """`declared` and `arrays` go by the ids of the arguments."""
        self.program, self._declared, self._arrays = program, declared, arrays
        self.feeds: dict[str, Value] = {}  # By the variable of the guards that has the tensor.
        self.by_handle: dict[Tensor, Input] = {}  # By the handle that has its elements.
        self._top = Frame(program, program.block)
        self._symbols: dict[Atom, Source] = {}
        self._marked: dict[Hashable, Expr] = {}

    @property
    def has_free_sizes(self) -> bool:
        return bool(self._marked)

    def is_argument(self, array: Array) -> bool:
        return id(array) in self._arrays

    def load(self, given: Source) -> Tensor:
        guards, source = tracer.guards, given
        if not isinstance(given.value, Tensor):
            source = guards.derive(f"{guards.constant(as_tensor)}({given.name})", given.path)
        real, value = source.value, guards.derive(f"{source.name}.value", source.path).name
        if not is_ours(type(real)):
            refuse(f"{source.path} is of a subclass of Tensor")
        spec = self._declared.get(id(given.value))
        type_ = TensorType(real.dtype, self._sizes(value, source, self._fitting(real, spec)))
        guards.require(f"{value}.stop_gradient is {real.stop_gradient}", f"{source.path}.stop_gradient")
        if real.state_name is None and tracer.is_export:
            (real := Tensor(real.value)).state_name = f"captured@{len(self.feeds)}"
        if real.state_name is not None and type_ == real.type:
            first = self.feeds[source.name] = self._top.read(real)
        else:
            first = self.feed(source.name, type_, spec.name if spec else None)
            first.stop_gradient = real.stop_gradient
        self.by_handle[handle := Tensor(first)] = Input(source, first, first.stop_gradient)
        return handle

    def feed(self, variable: str, type_: TensorType, name: str | None = None) -> Value:
        name = name or f"x{len(self.feeds)}"
        while self.program.named(name) is not None:
            name += f"_{len(self.feeds)}"
        with using(group=0):
            (self.feeds[variable],) = self._top.emit(prim.data, (), {"name": name, "type": type_})
        self.program.set_name(self.feeds[variable], name, exact=True)
        return self.feeds[variable]

    def number(self, source: Source, dtype: DType) -> Tensor:
        guards = tracer.guards
        name = guards.derive(
            f"{guards.constant(as_tensor)}({source.name}, {guards.constant(dtype.numpy)})", source.path
        ).name
        return Tensor(self.feeds.get(name) or self.feed(name, TensorType(dtype, ())))

    @staticmethod
    def _fitting(x: Tensor, spec: InputSpec | None) -> tuple[int, ...] | None:
        if spec is None:
            return None
        fits = len(spec.shape) == x.ndim and all(a in (-1, b) for a, b in zip(spec.shape, x.sizes, strict=True))
        if (not fits or spec.dtype not in (None, x.dtype)) and ("warned", id(x)) not in tracer.lessons:
            tracer.lessons.add(("warned", id(x)))
            warn_at_user(f"the input {x.type} does not fit {spec}, so it is compiled on its own")
        return spec.shape if fits else None

    def _sizes(self, value: str, source: Source, declared: tuple[int, ...] | None) -> tuple[Size, ...]:
        guards, real, path = tracer.guards, source.value, f"the shape or dtype of {source.path}"
        marks = tracer.outside.observe(source.path, real.sizes)
        if declared is not None and tracer.variation is not None:
            marks = [object() if size == -1 else None for size in declared]
        if real.is_parameter or not any(marks):
            guards.require(f"{value}.type == {guards.constant(real.type)}", path)
            return tuple(real.sizes)
        shape, sizes = guards.derive(f"{value}.type.shape", path).name, list(real.sizes)
        guards.require(f"{value}.type.dtype is {guards.constant(real.dtype)} and len({shape}) == {real.ndim}", path)
        for axis, mark in enumerate(marks):
            if mark is not None and mark not in self._marked:
                self._marked[mark] = symbol = self.program.fresh_symbol()
                self._symbols[as_atom(symbol)] = guards.derive(f"{shape}[{axis}]", path)  # type: ignore[index]
            else:  # Sizes that have changed alike are one symbol, which keeps the types in branches and loops equal.
                guards.require(f"{shape}[{axis}] == {self.expression(self._marked.get(mark, sizes[axis]))}", path)
            sizes[axis] = self._marked.get(mark, sizes[axis])
        return tuple(sizes)

    def knows(self, size: Size) -> bool:
        """Whether the size follows from the inputs' shapes."""
        return all(symbol in self._symbols for symbol in symbols_of(size))

    def expression(self, size: Size) -> str:
        def factor(atom: Atom) -> str:
            if isinstance(atom, Call):
                return (
                    f"{tracer.guards.constant(FUNCTIONS[atom.function])}({', '.join(map(self.expression, atom.args))})"
                )
            return self._symbols[atom].name

        terms = ["*".join([str(number), *map(factor, atoms)]) for atoms, number in terms_of(size).items()]
        return " + ".join(term.removeprefix("1*") for term in terms) or "0"

    def source_of(self, size: Expr) -> Source:
        path = self._symbols[min(symbols_of(size), key=repr)].path
        return tracer.guards.derive(self.expression(size), path)
