"""Tensor types, and the size constraints that type rules state."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphc.graph.dtypes import BY_NUMPY, Array, DType, as_dtype
from graphc.graph.errors import ShapeError
from graphc.graph.sizes import (
    Expr,
    Shape,
    Size,
    Symbol,
    is_nonnegative,
    is_surely_nonnegative,
    join,
    product,
    symbols_of,
)

MAX_RANK = 32


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @staticmethod
    def of(array: Array) -> TensorType:
        return TensorType(BY_NUMPY.get(array.dtype) or as_dtype(array.dtype), array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Size:
        return product(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype.short}[{','.join(map(str, self.shape))}]"


class Relation(enum.StrEnum):
    EQUAL = enum.auto()
    AT_MOST = enum.auto()
    FILLS = enum.auto()  # Equal, or else the first is 1.


class Constraints:
    """What a type rule needs of its sizes. This base class refuses only what is provably false.

    Shape inference passes a subclass, which turns the rest into guards and run-time checks. A message has one
    `{}` for each of the two sizes.
    """

    def equal(self, a: Size, b: Size, message: str) -> Size:
        """Require `a == b`, and return the more informative of the two."""
        if a != b:
            if isinstance(a - b, int):
                raise ShapeError(message.format(a, b))
            self.undecided(Relation.EQUAL, a, b, message)
        return b if isinstance(b, int) else a

    def at_most(self, a: Size, b: Size, message: str) -> None:
        if not is_surely_nonnegative(b - a):
            if is_nonnegative(a - b - 1):
                raise ShapeError(message.format(a, b))
            self.undecided(Relation.AT_MOST, a, b, message)

    def fills(self, part: Size, whole: Size) -> None:
        """Require that `part` broadcasts to `whole`."""
        message = "size {} does not broadcast to size {}; it must be equal or 1"
        if part != 1 and part != whole:
            if isinstance(part, int):
                self.equal(part, whole, message)
            else:
                self.undecided(Relation.FILLS, part, whole, message)

    def broadcast(self, shapes: Sequence[Shape]) -> Shape:
        distinct = set(shapes) - {()}
        if len(distinct) < 2:
            return distinct.pop() if distinct else ()
        rank = max(map(len, shapes))
        result = []
        for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
            result.append(join(*sizes))
            for size in sizes:
                self.fills(size, result[-1])
        return tuple(result)

    def undecided(self, relation: Relation, a: Size, b: Size, message: str) -> None:
        """Called for a constraint that only the run-time sizes can settle."""


def map_sizes(item: Any, function: Callable[[Expr], Size]) -> Any:
    """Apply `function` to every symbolic size in a type or an attribute."""
    if isinstance(item, Expr):
        return function(item)
    if isinstance(item, TensorType):
        return TensorType(item.dtype, map_sizes(item.shape, function))
    if isinstance(item, tuple):
        return tuple(part if type(part) is int else map_sizes(part, function) for part in item)
    if isinstance(item, dict):
        return {key: map_sizes(part, function) for key, part in item.items()}
    return item


def symbols_in(item: Any) -> set[Symbol]:
    """The symbols that a type or an attribute mentions."""
    found: set[Symbol] = set()
    pending = [item]
    while pending:
        part = pending.pop()
        if isinstance(part, Expr):
            found |= symbols_of(part)
        elif isinstance(part, tuple):
            pending += part
        elif isinstance(part, dict):
            pending += part.values()
    return found
