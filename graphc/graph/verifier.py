"""The rules that every Program obeys. Code generation relies on them for memory safety."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, cast

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import GraphcError
from graphc.graph.graph import Graph
from graphc.graph.nodes import MAX_NESTING, Block, Literal, Op, Primitive, Value
from graphc.graph.primitives.host import PythonFunction
from graphc.graph.sizes import Call, Expr, Symbol, as_symbol, atoms_of, terms_of
from graphc.graph.types import MAX_RANK, Constraints, TensorType, symbols_in

MAX_ELEMENTS = 2**48
MAX_TERMS = 4096


class VerificationError(ValueError):
    """A Program breaks a rule of the IR. `culprit` is the op, or the name of the update, that does."""

    def __init__(self, reason: str, culprit: Op | str | None = None) -> None:
        super().__init__(reason + (f"\n  at {culprit.location}" if isinstance(culprit, Op) else ""))
        self.reason, self.culprit = reason, culprit


class _Composite(Protocol):
    def body(self, inputs: Sequence[TensorType], attrs: dict[str, Any]) -> Block: ...


def verify(program: Graph) -> None:
    """Raise a `VerificationError` unless values and sizes are defined before use and every op has its rule's types."""
    verifier = _Verifier()
    feeds = (value for op in program.block.ops if op.kind is prim.data for value in op.results)
    # All are known on entry, and unifying sizes may give a feed a formula in those of a later one.
    verifier.symbols = dict.fromkeys(filter(None, (as_symbol(size) for feed in feeds for size in feed.type.shape)))
    visible = verifier.block(program.block, 0)
    for name, value in program.updates.items():
        if not _is_available(value, visible):
            raise VerificationError(f"the update of {name!r} is not a value of the Program", name)
        wanted = verifier.states.get(name, value.type)
        if value.type != wanted:
            raise VerificationError(f"expected {wanted} for the update of {name!r}, but found {value.type}", name)


def _is_integer(item: Any) -> bool:
    return type(item) is int and -(2**63) <= item < 2**63


def _is_size(item: Any) -> bool:
    if not isinstance(item, Expr):
        return _is_integer(item)
    arguments = [argument for atom in atoms_of(item) if isinstance(atom, Call) for argument in atom.args]
    return all(map(_is_integer, item.terms.values())) and all(map(_is_size, arguments))


def type_problem(type: TensorType) -> str | None:
    """Why no tensor may have this type, if none may."""
    if type.rank > MAX_RANK:
        return f"the rank {type.rank} is over the limit of {MAX_RANK}"
    if not all(map(_is_size, type.shape)) or any(isinstance(size, int) and size < 0 for size in type.shape):
        return f"the sizes of {type} must be 64-bit integers that are not negative"
    if math.prod(size for size in type.shape if isinstance(size, int) and size) > MAX_ELEMENTS:
        return f"{type} is over the limit of 2^{MAX_ELEMENTS.bit_length() - 1} elements"
    if math.prod(len(terms_of(size)) or 1 for size in type.shape) > MAX_TERMS:
        return f"the product of the sizes of {type} is over the limit of {MAX_TERMS} terms"
    return None


def _is_type(item: Any) -> bool:
    return isinstance(item, TensorType) and type_problem(item) is None


def _tuple_of(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda item: type(item) is tuple and all(map(test, item))


# By the annotation that an attribute has in its primitive's type rule.
_ATTRIBUTE_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "bool": ("true or false", lambda item: isinstance(item, bool)),
    "str": ("a string", lambda item: isinstance(item, str)),
    "DType": ("a dtype", lambda item: isinstance(item, DType)),
    "Array": ("an array", lambda item: isinstance(item, np.ndarray)),
    "int": ("a 64-bit integer", _is_integer),
    "Size": ("a size", _is_size),
    "TensorType": ("a type", _is_type),
    "Shape": ("a list of sizes", lambda item: _tuple_of(_is_size)(item) and len(item) <= 1024),
    "tuple[int, ...]": ("a list of 64-bit integers", _tuple_of(_is_integer)),
    "tuple[str, ...]": ("a list of strings", _tuple_of(lambda item: isinstance(item, str))),
    "PythonFunction | None": ("a function of py_func", lambda item: isinstance(item, PythonFunction)),
    "tuple[TensorType, ...]": ("a list of types", _tuple_of(_is_type)),
}


@functools.cache
def _declared_attributes(kind: Primitive) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(kind.type_rule).parameters
    return {key: item for key, item in parameters.items() if item.kind is item.KEYWORD_ONLY and key != "blocks"}


def _is_available(value: Value, visible: set[Value]) -> bool:
    return value in visible or (isinstance(value, Literal) and value.type.rank == 0)


class _Invalid(Exception):
    """A rule is broken by the op that is being checked."""


class _Verifier:
    def __init__(self) -> None:
        self.states: dict[str, TensorType] = {}
        self.symbols: dict[Symbol, Op | None] = {}  # Those in scope, in the order of their definitions.
        self.type_symbols: dict[TensorType, set[Symbol]] = {}  # For each type that is known to be within the limits.
        self.fitting: set[Hashable] = set()  # Applications of ops that are known to obey their type rules.
        self.bodies: set[Block] = set()  # The bodies of composites that have been verified.

    def block(self, block: Block, depth: int) -> set[Value]:
        """Check a Block, and return the Values that it defines."""
        visible, outer_symbols = set(block.params), len(self.symbols)
        for param in block.params:
            self.type(param.type)
        for op in block.ops:
            try:
                for position, value in enumerate(op.inputs):
                    if not _is_available(value, visible):
                        raise _Invalid(f"operand {position}, {value}, is not defined earlier in the same block")
                self.op(op, depth)
                for result in op.results:
                    if result in visible or result.producer is not op or result.block is not block:
                        raise _Invalid(f"the result {result} also belongs to another op or block")
                    visible.add(result)
            except _Invalid as error:
                raise VerificationError(f"{op.kind}: {error}", op) from None
        for value in block.results:
            if not _is_available(value, visible):
                raise VerificationError(f"a block returns {value}, which it does not define")
        while len(self.symbols) > outer_symbols:
            self.symbols.popitem()
        return visible

    def op(self, op: Op, depth: int) -> None:
        if isinstance(op.kind, Primitive):
            self.attributes(op, _declared_attributes(op.kind))
        elif op.blocks or "defines" in op.attrs:
            raise _Invalid("takes no blocks and defines no sizes")
        if op.kind in (prim.data, prim.state):
            self.source(op, depth)
        if op.blocks and depth >= MAX_NESTING:
            raise _Invalid(f"blocks are nested more than {MAX_NESTING} deep")
        if op.kind is prim.while_:
            self.define(op)
        for block in op.blocks:
            self.block(block, depth + 1)
        if op.kind is not prim.while_ and "defines" in op.attrs:
            self.define(op)
        if op.attrs:
            self.require(symbols_in({key: item for key, item in op.attrs.items() if key != "defines"}))
        for result in op.results:
            self.type(result.type)
        self.rule(op)

    def attributes(self, op: Op, declared: dict[str, inspect.Parameter]) -> None:
        for key, item in op.attrs.items():
            if key not in declared:
                raise _Invalid(f"has no attribute {key!r}; it has {', '.join(declared) or 'none'}")
            description, test = _ATTRIBUTE_KINDS[declared[key].annotation]
            if not test(item):
                problem = type_problem(item) if isinstance(item, TensorType) else None
                raise _Invalid(problem or f"expected {description} for {key}, but found {item!r:.80}")
        for key, parameter in declared.items():
            if key not in op.attrs and parameter.default is parameter.empty:
                raise _Invalid(f"expected the attribute {key}")

    def source(self, op: Op, depth: int) -> None:
        name, type = op.attrs["name"], op.attrs["type"]
        if depth:
            raise _Invalid("belongs at the top level; pass its value to the block as an operand")
        if op.kind is prim.state and self.states.setdefault(name, type) != type:
            raise _Invalid(f"{name!r} is {self.states[name]} earlier in the Program, not {type}")
        for symbol in filter(None, map(as_symbol, type.shape)):
            self.symbols.setdefault(symbol, None)  # Several feeds may share a size.
        for symbol in symbols_in(type):
            if self.symbols.get(symbol) is not None:
                raise _Invalid(f"the size {symbol} is computed by the Program, so a feed cannot have it")

    def define(self, op: Op) -> None:
        sizes = [size for result in op.results for size in result.type.shape]
        for size in op.attrs.get("defines", ()):
            symbol = as_symbol(size)
            if symbol in self.symbols and self.symbols[symbol] is None:
                raise _Invalid(f"the size {symbol} is computed by the Program, so a feed cannot have it")
            if symbol is None or symbol in self.symbols:
                raise _Invalid(f"expected a new size symbol to define, but found {size}")
            if sizes.count(size) > 1:
                raise _Invalid(f"the size {size} that it defines must stand for one axis of one result")
            if op.kind is prim.read_size or size in sizes:  # Otherwise nothing gives it a value.
                self.symbols[symbol] = op

    def type(self, type: TensorType) -> None:
        if type not in self.type_symbols:
            problem = type_problem(type)
            if problem:
                raise _Invalid(problem)
            self.type_symbols[type] = symbols_in(type)
        self.require(self.type_symbols[type])

    def require(self, symbols: set[Symbol]) -> None:
        for symbol in symbols:
            if symbol not in self.symbols:
                raise _Invalid(f"the size {symbol} is not defined by a feed or by an earlier op")

    def rule(self, op: Op) -> None:
        inputs, declared = [value.type for value in op.inputs], [result.type for result in op.results]
        key = op if op.blocks or not inputs else (op.kind, *inputs, repr(op.attrs), *declared)
        if key in self.fitting:
            return
        try:
            types = list(op.kind.infer(Constraints(), inputs, op.attrs, op.blocks))
        except Exception as error:  # A type rule may fail in any way on operands that no API call would give it.
            reason = str(error).partition("\n")[0] or type(error).__name__
            prefix = "" if isinstance(error, GraphcError) else "these operands, attributes and blocks do not fit it: "
            raise _Invalid(prefix + reason) from None
        if types != declared:
            wanted, found = (", ".join(map(str, group)) or "nothing" for group in (types, declared))
            raise _Invalid(f"expected it to give {wanted}, but it is declared to give {found}")
        if not isinstance(op.kind, Primitive):
            self.body(cast(_Composite, op.kind).body(inputs, op.attrs))
        self.fitting.add(key)

    def body(self, body: Block) -> None:
        """A composite hands its attributes on to primitives, so those are where they are checked."""
        if body not in self.bodies:
            try:
                self.block(body, 1)
            except VerificationError as error:
                raise _Invalid(error.reason) from None
            self.bodies.add(body)
