"""Whether a computed operand is one number all over a block, told from the block's corners.

Most blocks of a causal mask or of a sliding window are.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Collection, Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size, stride_of, symbols_of
from graphc.passes.plan.indexing import is_linear
from graphc.passes.plan.scalars import Leaf, Scalar, in_order
from graphc.passes.plan.steps import Axis
from graphc.runtime.cpu.extern.computed import Expression, Range
from graphc.runtime.loops import lir
from graphc.runtime.loops.evaluator import Evaluator
from graphc.runtime.loops.lir import Val

_SAFE = 1 << 29  # A sum of two integers below this does not wrap around.


def uniform(operand: Expression, point: Sequence[Val], ranges: Sequence[Range]) -> tuple[Val, Val]:
    """Whether all of the block that `fill` would store is certain to equal its first element, and that element."""
    block, root = _Block(operand, point, ranges), operand.operand.value
    for node in in_order([root]):
        block.affine[node], block.same[node] = block.is_affine(node), block.is_same(node)
    return block.same[root], block.first(root)


class _Block:
    def __init__(self, operand: Expression, point: Sequence[Val], ranges: Sequence[Range]) -> None:
        axes = operand.operand.axes
        self.inner = [a for a in axes[len(point) :] if a.extent != 1]
        self.corners = [
            Evaluator(operand.arguments).inner(dict(zip(axes, [*point, *corner], strict=True)))
            for corner in itertools.product(*((start, start + length - 1) for start, length, _ in ranges))
        ]
        self.same, self.affine = dict[Scalar, Val](), dict[Scalar, Val | None]()

    def first(self, node: Scalar) -> Val:
        return self.corners[0].scalars([node])[0]

    def at_corners(self, node: Scalar) -> list[Val]:
        return [corner.scalars([node])[0] for corner in self.corners]

    def is_same(self, node: Scalar) -> Val:
        if (is_fixed := node.symbols.isdisjoint(self.inner)) or isinstance(node.op, Leaf):
            return lir.const(is_fixed, lir.BOOL)
        if node.op in (prim.lt, prim.le) and (affine := self.of_operands(node)):
            return _all([*affine, _agree(self.at_corners(node))])  # No line crosses it and leaves all corners aside.
        if node.op is prim.select:
            condition, if_true, if_false = node.args
            return self.same[condition] & lir.select(self.first(condition), self.same[if_true], self.same[if_false])
        same = _all([self.same[arg] for arg in node.args])
        for arg in node.args if node.dtype is DType.bool and node.op in (prim.and_, prim.or_) else ():
            same |= self.same[arg] & (self.first(arg) if node.op is prim.or_ else ~self.first(arg))
        return same

    def is_affine(self, node: Scalar) -> Val | None:
        """Whether it is an affine function of the position. None if it never is."""
        if node.dtype not in (DType.int32, DType.int64):
            return None
        conditions: list[Val] = []
        if node.symbols.isdisjoint(self.inner):
            return (self.first(node) < _SAFE) & (self.first(node) > -_SAFE)
        if node.op is not Leaf.INDEX or not _is_affine_size(node.offset, self.inner):
            if node.op not in (prim.add, prim.sub, prim.neg, prim.cast, prim.abs_) or not self.of_operands(node):
                return None
            conditions = self.of_operands(node)
        if node.op is prim.abs_:
            conditions.append(_agree([value < 0 for value in self.at_corners(node.args[0])]))
        return _all([*conditions, *((value < _SAFE) & (value > -_SAFE) for value in self.at_corners(node))])

    def of_operands(self, node: Scalar) -> list[Val]:
        """What must hold for all of them to be affine. Empty if one never is."""
        found = [condition for arg in node.args if (condition := self.affine[arg]) is not None]
        return found if len(found) == len(node.args) else []


def _all(conditions: Sequence[Val]) -> Val:
    return functools.reduce(operator.and_, conditions)


def _agree(truths: Sequence[Val]) -> Val:
    return _all([truth == truths[0] for truth in truths[1:]])


def _is_affine_size(size: Size, axes: Collection[Axis]) -> bool:
    return all(is_linear(size, a) and symbols_of(stride_of(size, a)).isdisjoint(axes) for a in axes)
