"""Sizes and scalar expressions, as loop IR."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Protocol

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Atom, Call, Size
from graphc.passes.fusion.scalars import Buffer, Lookup, Scalar, in_order
from graphc.runtime import loopir as ir
from graphc.runtime.loopir import Val
from graphc.runtime.lowering import LOWERINGS


class Places(Protocol):
    """Where the function being built finds buffers and run-time sizes."""

    def address(self, buffer: Buffer) -> Val: ...

    def number(self, constant: Scalar) -> Val:
        """A float constant that the code need not be specialised for."""

    def provided(self, atom: Atom) -> Val | None:
        """The value of a size symbol, or of a part of a size that has been computed already."""


class Evaluator:
    """Remembers what it has computed, so each loop or branch needs an `inner` one of its own."""

    def __init__(self, places: Places) -> None:
        self.places = places
        self.atoms: dict[Atom, Val] = {}
        self.values: dict[Scalar, Val] = {}

    def inner(self, bound: dict[Atom, Val] | None = None) -> Evaluator:
        inner = Evaluator(self.places)
        inner.atoms, inner.values = self.atoms | (bound or {}), dict(self.values)
        return inner

    def size(self, size: Size) -> Val:
        result = ir.lift(0)
        for monomial, coefficient in reversed(size.sorted_terms()) if not isinstance(size, int) else [((), size)]:
            result = result + functools.reduce(Val.__mul__, map(self.atom, monomial), ir.lift(coefficient))
        return result

    def atom(self, atom: Atom) -> Val:
        if isinstance(atom, Lookup):
            return self.values[atom.index]
        if atom not in self.atoms:
            provided = self.places.provided(atom)
            if provided is not None:
                return provided
            assert isinstance(atom, Call)
            self.atoms[atom] = _apply(atom, [self.size(arg) for arg in atom.args])
        return self.atoms[atom]

    def pointer(self, buffer: Buffer, offset: Size) -> Val:
        return self.places.address(buffer).view(buffer.dtype) + self.size(offset)

    def compute(self, node: Scalar) -> Val:
        """A node whose operands are known, for one point."""
        if node.op == "constant":
            value = ir.const(node.detail, ir.Type(node.dtype))
        elif node.op == "index":
            value = self.size(node.offset)
        elif node.op == "load":
            value = ir.load(self.pointer(node.detail, node.offset))
        else:
            assert not isinstance(node.op, str)
            operands = [self.operand(node, arg) for arg in node.args]
            wide = ir.Type(DType.bool, max(operand.type.lanes for operand in operands))
            attrs = {"dtype": node.dtype} if node.op in (prim.cast, prim.bitcast) else {}
            value = LOWERINGS[node.op](*(ir.lift(operand, wide) for operand in operands), **attrs)
        self.values[node] = value
        return value

    def operand(self, node: Scalar, arg: Scalar) -> Val:
        return self.places.number(arg) if is_plain_number(node, arg) else self.values[arg]

    def scalars(self, roots: Iterable[Scalar]) -> list[Val]:
        roots = list(roots)
        for node in in_order(roots):
            if node not in self.values:
                self.compute(node)
        return [self.values[root] for root in roots]


def is_plain_number(node: Scalar, arg: Scalar) -> bool:
    """Whether `node` compiles to the same code for any value of this operand."""
    return arg.op == "constant" and arg.dtype.is_float and node.op in (prim.add, prim.sub, prim.mul, prim.div)


def _apply(call: Call, args: list[Val]) -> Val:
    if call.function == "div":
        return floor_divide(args[0], args[1], call.nonnegative)
    if call.function == "join":
        return functools.reduce(lambda a, b: ir.select(a == 1, b, a), args)
    if call.function == "repeats":
        return ir.select(args[1] == 1, args[0], 1)
    return (ir.maximum if call.function == "max" else ir.minimum)(*args)


def floor_divide(a: Val, b: Val, nonnegative: bool = True) -> Val:
    """As for sizes: a zero divisor gives 0."""
    if isinstance(a.literal, int) and isinstance(b.literal, int):
        return ir.lift(a.literal // b.literal if b.literal else 0)
    if not nonnegative:
        return LOWERINGS[prim.floordiv](*ir.unify(a, b))
    if b.literal == 1:
        return a
    quotient = (a.view(DType.uint64) // (b if b.literal else ir.maximum(b, 1)).view(DType.uint64)).view(DType.int64)
    return quotient if b.literal else ir.select(b == 0, 0, quotient)
