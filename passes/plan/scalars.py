"""Buffers, and the scalar expressions that loop nests evaluate at each point."""

from __future__ import annotations

import enum
import itertools
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import Location
from graphc.graph.forking import INTERNING
from graphc.graph.nodes import OpKind
from graphc.graph.sizes import Atom, Shape, Size, Symbol, interned, memoized, substitute, symbols_of

_SERIALS = itertools.count()


class Role(enum.StrEnum):
    """Where a Buffer's memory comes from."""

    FEED = enum.auto()
    STATE = enum.auto()  # A variable of the Scope.
    POOLED = enum.auto()  # A large constant, which the code gets by pointer.
    CONSTANT = enum.auto()  # A small one, which is part of the code.
    FETCH = enum.auto()
    TEMPORARY = enum.auto()


class Leaf(enum.StrEnum):
    """What a Scalar is that no primitive computes."""

    CONSTANT = enum.auto()  # Its `detail` is a Python number.
    INDEX = enum.auto()  # Its `offset`, as an int64.
    LOAD = enum.auto()  # Of the Buffer `detail`, at `offset`.
    MATMUL = enum.auto()  # The element that the nest's matrix product gives here.


class _Instruction(OpKind):
    """No Program holds one, so its name is not registered."""

    def __init__(self, name: str) -> None:
        self.name = name


multiply_add = _Instruction("fma")  # `a * b + c` in a sum of products, rounded once if the machine can.


class Buffer:
    """A flat array."""

    def __init__(self, dtype: DType, count: Size, role: Role = Role.TEMPORARY, source: Any = None) -> None:
        self.dtype, self.count, self.role = dtype, count, role
        self.source = source  # Which feed, variable or fetch it is, or a constant's bytes.
        self.shape: Shape | None = None  # Of the tensor that it holds, if any. Only for people to read, like the next.
        self.reductions: list[Location] = []  # The ops whose result that is.
        self.home: Buffer | None = None  # Set once it is decided that this buffer lives in another's memory.

    @property
    def root(self) -> Buffer:
        buffer = self
        while buffer.home is not None:
            buffer = buffer.home
        return buffer

    @property
    def bytes(self) -> Size:
        return self.count * self.dtype.itemsize


class Scalar:
    """A node of an expression: an elementwise primitive or a Leaf. Equal expressions are one object."""

    __slots__ = ("__weakref__", "args", "detail", "dtype", "offset", "op", "serial", "symbols")

    def __init__(self, op: OpKind | Leaf, dtype: DType, args: tuple[Scalar, ...], detail: Any, offset: Size) -> None:
        self.op, self.dtype, self.detail, self.offset = op, dtype, detail, offset
        self.args: tuple[Scalar, ...] = args or lookups_in(offset)
        self.symbols: frozenset[Symbol] = symbols_of(offset)
        for arg in args:
            if not arg.symbols <= self.symbols:
                self.symbols = self.symbols | arg.symbols if self.symbols else arg.symbols
        self.serial = next(_SERIALS)


_NODES: weakref.WeakValueDictionary[Hashable, Scalar] = weakref.WeakValueDictionary()


def node(
    op: OpKind | Leaf, dtype: DType, args: tuple[Scalar, ...] = (), detail: Any = None, offset: Size = 0
) -> Scalar:
    key = (op, dtype, args, repr(detail) if op is Leaf.CONSTANT else detail, offset)  # By text, since 0.0 == -0.0.
    with INTERNING:
        found = _NODES.get(key)
        if found is None:
            found = _NODES[key] = Scalar(op, dtype, args, detail, offset)
        return found


def storage(dtype: DType) -> DType:
    """Kernels only ever move floats of under 32 bits, and do so as their bits."""
    return DType.uint16 if dtype.is_half else DType.uint8 if dtype.is_float8 else dtype


def constant(number: Array | float, dtype: DType) -> Scalar:
    return node(Leaf.CONSTANT, storage(dtype), detail=np.asarray(number, dtype.numpy).view(storage(dtype).numpy).item())


def index(size: Size) -> Scalar:
    return constant(size, DType.int64) if isinstance(size, int) else node(Leaf.INDEX, DType.int64, offset=size)


def load(buffer: Buffer, offset: Size, dtype: DType | None = None) -> Scalar:
    return node(Leaf.LOAD, storage(dtype or buffer.dtype), detail=buffer, offset=offset)


class Lookup(Symbol):
    """A computed index, already clamped to its extent, as a factor of an offset."""

    extent: Size

    def __init__(self, index: Scalar, extent: Size) -> None:
        super().__init__(f"lookup{next(_SERIALS):012}", extent)
        self.index = index
        self.symbols = index.symbols | {self}

    def substitute(self, mapping: dict[Atom, Size]) -> Size:
        return lookup(rebuild([self.index], mapping)[0], self.extent)


def lookup(position: Scalar, extent: Size) -> Size:
    return interned((position, extent), lambda: Lookup(position, extent)).size


@memoized
def lookups_in(*offsets: Size) -> tuple[Scalar, ...]:
    """The computed indices, oldest first."""
    found = [symbol.index for offset in offsets for symbol in symbols_of(offset) if isinstance(symbol, Lookup)]
    return tuple(sorted(found, key=lambda index: index.serial))


def in_order(roots: Iterable[Scalar]) -> list[Scalar]:
    """The nodes under `roots`, each once and after its operands."""
    ordered: dict[Scalar, None] = {}
    path: list[tuple[Scalar, Iterator[Scalar]]] = []  # Each node above, with the siblings that come after it.
    siblings = iter(roots)
    while True:
        for current in siblings:
            if current.args and current not in ordered:
                path.append((current, siblings))
                siblings = iter(current.args)
                break
            ordered[current] = None
        else:
            if not path:
                return list(ordered)
            current, siblings = path.pop()
            ordered[current] = None


def rebuild(
    roots: Iterable[Scalar], mapping: Mapping[Atom, Size], replacements: Mapping[Scalar, Scalar] | None = None
) -> list[Scalar]:
    """Substitute loop counters by `mapping`, and whole nodes by `replacements`."""
    roots, new = list(roots), dict(replacements or {})
    changed = frozenset().union(*[atom.symbols for atom in mapping])
    for old in in_order(roots):
        if old in new:
            continue
        args = tuple(map(new.__getitem__, old.args))
        if args == old.args and old.symbols.isdisjoint(changed):
            new[old] = old
        elif isinstance(old.op, Leaf):
            atoms = dict(mapping)
            for symbol in symbols_of(old.offset):
                if isinstance(symbol, Lookup):
                    atoms[symbol] = lookup(new[symbol.index], symbol.extent)
            offset = substitute(old.offset, atoms)
            new[old] = index(offset) if old.op is Leaf.INDEX else node(old.op, old.dtype, (), old.detail, offset)
        else:
            new[old] = node(old.op, old.dtype, args, old.detail)
    return [new[root] for root in roots]


def is_plain_number(node: Scalar, arg: Scalar) -> bool:
    """Whether `node` compiles to the same code for any value of this operand."""
    return arg.op is Leaf.CONSTANT and arg.dtype.is_float and node.op in (prim.add, prim.sub, prim.mul, prim.div)
