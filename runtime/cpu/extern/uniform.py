"""Whether a computed operand is one number all over a block, told from the block's corners.

Most blocks of a causal mask or of a sliding window are. Such masks compare **slopes**: sums of one function for each
axis, which only rises or only falls. A slope has its extremes at the corners. Each function is linear, or else a
staircase, as where several queries share a position.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Call, Size, Symbol, atoms_of, stride_of, substitute, symbols_of, terms_of
from graphc.passes.plan.scalars import Leaf, Scalar, in_order
from graphc.runtime.cpu.extern.computed import Expression, Range
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val

_SAFE = 1 << 29  # A sum of two integers below this does not wrap around.


def uniform(operand: Expression, point: Sequence[Val], ranges: Sequence[Range]) -> tuple[Val, Val]:
    """Whether all of the block that `fill` would store is certain to equal its first element, and that element."""
    block, root = _Block(operand, point, ranges), operand.operand.value
    for node in in_order([root]):
        block.slopes[node], block.same[node] = block.as_slope(node), block.is_same(node)
    return block.same[root], block.first(root)


class _Slope(NamedTuple):
    holds: Val  # What must be true for it to be one.
    stairs: frozenset[Symbol] = frozenset()  # The axes along which it is not linear.


class _Block:
    def __init__(self, operand: Expression, point: Sequence[Val], ranges: Sequence[Range]) -> None:
        axes = operand.operand.axes
        self.inner = frozenset[Symbol](a for a in axes[len(point) :] if a.extent != 1)
        self.corners = [
            Evaluator(operand.arguments).inner(dict(zip(axes, [*point, *corner], strict=True)))
            for corner in itertools.product(*((start, start + length - 1) for start, length, _ in ranges))
        ]
        self.same, self.slopes = dict[Scalar, Val](), dict[Scalar, _Slope | None]()

    def first(self, node: Scalar) -> Val:
        return self.corners[0].scalars([node])[0]

    def at_corners(self, node: Scalar) -> list[Val]:
        return [corner.scalars([node])[0] for corner in self.corners]

    def is_same(self, node: Scalar) -> Val:
        if (is_fixed := node.symbols.isdisjoint(self.inner)) or isinstance(node.op, Leaf):
            return lir.const(is_fixed, lir.BOOL)
        if node.op in (prim.lt, prim.le) and (difference := self.of_operands(node)):
            return difference.holds & _agree(self.at_corners(node))
        if node.op is prim.select:
            condition, if_true, if_false = node.args
            return self.same[condition] & lir.select(self.first(condition), self.same[if_true], self.same[if_false])
        same = _all([self.same[arg] for arg in node.args])
        for arg in node.args if node.dtype is DType.bool and node.op in (prim.and_, prim.or_) else ():
            same |= self.same[arg] & (self.first(arg) if node.op is prim.or_ else ~self.first(arg))
        return same

    def as_slope(self, node: Scalar) -> _Slope | None:
        """None if it never is one."""
        if node.dtype not in (DType.int32, DType.int64):
            return None
        slope = None
        if node.symbols.isdisjoint(self.inner):
            return _Slope((self.first(node) < _SAFE) & (self.first(node) > -_SAFE))
        if node.op is Leaf.INDEX:
            slope = self.of_size(node.offset)
        elif node.op in (prim.add, prim.sub, prim.neg, prim.cast):
            slope = self.of_operands(node)
        elif node.op is prim.abs_ and (slope := self.of_operands(node)):
            slope = slope._replace(holds=slope.holds & _agree([x < 0 for x in self.at_corners(node.args[0])]))
        elif node.op is prim.floordiv and len(along := node.symbols & self.inner) == 1:
            dividend = self.slopes[node.args[0]] if node.args[1].symbols.isdisjoint(along) else None
            slope = dividend and _Slope(dividend.holds, along)
        if slope is None:
            return None
        return slope._replace(holds=_all([slope.holds, *((x < _SAFE) & (x > -_SAFE) for x in self.at_corners(node))]))

    def of_size(self, size: Size) -> _Slope | None:
        """A remainder is one where its quotient is level. A size that is broadcast at run time gives such."""
        if (stairs := _stairs_of(size, self.inner)) is not None:
            return _Slope(lir.const(True, lir.BOOL), stairs)
        quotients = [atom for atom in atoms_of(size) if _stairs_of(atom.size, self.inner)]
        if (stairs := _stairs_of(substitute(size, {q: Symbol(q.text).size for q in quotients}), self.inner)) is None:
            return None
        return _Slope(_all([_agree([corner.size(q.size) for corner in self.corners]) for q in quotients]), stairs)

    def of_operands(self, node: Scalar) -> _Slope | None:
        """Their sum or difference. Another function of its axis could make a staircase rise and fall."""
        slopes = [slope for arg in node.args if (slope := self.slopes[arg]) is not None]
        stairs = frozenset[Symbol]().union(*(slope.stairs for slope in slopes))
        if len(slopes) < len(node.args) or any(sum(a in arg.symbols for arg in node.args) > 1 for a in stairs):
            return None
        return _Slope(_all([slope.holds for slope in slopes]), stairs)


def _all(conditions: Sequence[Val]) -> Val:
    return functools.reduce(operator.and_, conditions)


def _agree(values: Sequence[Val]) -> Val:
    return _all([value == values[0] for value in values[1:]])


def _stairs_of(size: Size, axes: frozenset[Symbol]) -> frozenset[Symbol] | None:
    """None unless it is a slope: each axis is in one atom, which has a fixed factor and no other axis."""
    stairs, seen = frozenset[Symbol](), frozenset[Symbol]()
    for atom in dict.fromkeys(atoms_of(size)):
        if not (along := atom.symbols & axes):
            continue
        is_linear = all(factors.count(atom) < 2 for factors in terms_of(size))
        if len(along) > 1 or along <= seen or not is_linear or symbols_of(stride_of(size, atom)) & axes:
            return None
        seen |= along
        if atom not in axes:
            if not isinstance(atom, Call) or atom.function != "div" or symbols_of(atom.args[1]) & axes:
                return None
            if _stairs_of(atom.args[0], axes) is None:
                return None
            stairs |= along
    return stairs
