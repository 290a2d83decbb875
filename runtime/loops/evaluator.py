"""Sizes and scalar expressions, as loop IR."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Protocol

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Atom, Call, Size
from graphc.passes.plan.scalars import Buffer, Leaf, Lookup, Scalar, in_order, is_plain_number
from graphc.runtime.loops import lir
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.lir import Val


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
        inner = type(self)(self.places)
        inner.atoms, inner.values = self.atoms | (bound or {}), dict(self.values)
        return inner

    def size(self, size: Size) -> Val:
        result = lir.lift(0)
        for monomial, coefficient in reversed(size.terms.items()) if not isinstance(size, int) else [((), size)]:
            result = result + functools.reduce(Val.__mul__, map(self.atom, monomial), lir.lift(coefficient))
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
        if node.op is Leaf.CONSTANT:
            value = lir.const(node.detail, lir.Type(node.dtype))
        elif node.op is Leaf.INDEX:
            value = self.size(node.offset)
        elif node.op is Leaf.LOAD:
            value = lir.load(self.pointer(node.detail, node.offset))
        else:
            assert not isinstance(node.op, Leaf)
            operands = [self.operand(node, arg) for arg in node.args]
            wide = lir.Type(DType.bool, max(operand.type.lanes for operand in operands))
            attrs = {"dtype": node.dtype} if node.op in (prim.cast, prim.bitcast) else {}
            value = LOWERINGS[node.op](*(lir.lift(operand, wide) for operand in operands), **attrs)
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


def _apply(call: Call, args: list[Val]) -> Val:
    if call.function == "div":
        return floor_divide(args[0], args[1], call.nonnegative)
    if call.function == "one":
        return args[0]
    if call.function == "join":
        # Sizes that do not broadcast give the largest, as in `sizes.join`: guards are chosen by that, and tested here.
        return functools.reduce(lambda a, b: lir.select(a == 1, b, lir.select(b == 1, a, lir.maximum(a, b))), args)
    if call.function == "repeats":
        return lir.select(args[1] == 1, args[0], 1)
    return (lir.maximum if call.function == "max" else lir.minimum)(*args)


def floor_divide(a: Val, b: Val, nonnegative: bool = True) -> Val:
    """As for sizes: a zero divisor gives 0."""
    if isinstance(a.literal, int) and isinstance(b.literal, int):
        return lir.lift(a.literal // b.literal if b.literal else 0)
    if not nonnegative:
        return LOWERINGS[prim.floordiv](*lir.unify(a, b))
    if b.literal == 1:
        return a
    quotient = (a.view(DType.uint64) // (b if b.literal else lir.maximum(b, 1)).view(DType.uint64)).view(DType.int64)
    return quotient if b.literal else lir.select(b == 0, 0, quotient)
