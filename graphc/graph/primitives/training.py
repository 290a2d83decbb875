"""Primitives that say what is differentiated, computed again and updated. No code is made for them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError
from graphc.graph.nodes import Op, Value, primitive
from graphc.graph.types import Constraints, TensorType


@primitive("gradient")
def gradient(
    sizes: Constraints,
    *operands: TensorType,
    types: tuple[TensorType, ...],
    targets: int = 1,
    readings: tuple[int, ...] = (),
    sparse: tuple[int, ...] = (),
) -> Sequence[TensorType]:
    """The gradients of the targets' sum, weighted by the seeds. Operands are targets, seeds, sources, then stops.

    Each source has one result, or, if its position is in `sparse`, two: ids and rows. A source is one operand, or as
    many as `readings` says, whose gradients add up. No gradient passes a stop, and `stop_gradient` plays no part.
    """
    count = len(types) - len(sparse)
    counts = readings or (1,) * count
    is_listed = len(counts) == count and min(counts, default=1) > 0 and len({*sparse} & {*range(count)}) == len(sparse)
    if not is_listed or targets < 1 or 2 * targets + sum(counts) > len(operands):
        raise ArgumentError(f"{len(operands)} operands are not {targets} targets, their seeds and {count} sources")
    results, remaining = iter(types), iter(operands[2 * targets :])
    for position, length in enumerate(counts):
        source, *others = itertools.islice(remaining, length)
        found = next(results)
        if position in sparse:
            ids, rows = found, next(results)
            fits = ids.dtype is DType.int64 and ids.rank == 1 and source.rank > 0
            fits = fits and rows == TensorType(source.dtype, (*ids.shape, *source.shape[1:]))
        else:
            fits = found == source
        if not fits or any(other != source for other in others):
            raise ShapeError(f"source {position} is {source}, which its readings and its gradient must match")
    return types


class GradientOperands(NamedTuple):
    targets: Sequence[Value]
    seeds: Sequence[Value]
    sources: Sequence[Sequence[Value]]  # Each as its readings.
    stops: Sequence[Value]


def gradient_operands(op: Op) -> GradientOperands:
    count, remaining = op.attrs.get("targets", 1), iter(op.inputs)
    readings = op.attrs.get("readings") or (1,) * (len(op.results) - len(op.attrs.get("sparse", ())))
    targets, seeds, *sources = (list(itertools.islice(remaining, length)) for length in (count, count, *readings))
    return GradientOperands(targets, seeds, sources, list(remaining))


def holds_gradient(op: Op) -> bool:
    """Whether the op is a `gradient`, or has one inside it."""
    return op.kind is gradient or any(holds_gradient(inner) for block in op.blocks for inner in block.ops)


@primitive("assign")
def assign(sizes: Constraints, new: TensorType, old: TensorType, *, updated: int = 0) -> TensorType:
    """A variable that was `old` and is now `new`. It is still that variable, so its gradient goes to `old`."""
    if new != old or updated not in (0, 1):
        raise ShapeError(f"cannot assign {new} to {old}, with updated={updated}")
    return new


@primitive("anew", differentiable=False)
def anew(sizes: Constraints, x: TensorType) -> TensorType:
    """`x`, for computing something from it again. That is neither merged with the first time nor moved before here."""
    return x


def overwritten(op: Op) -> dict[Value, Value]:
    """What an update's results are without it: its last `updated` results are new values of its last operands."""
    count = op.attrs.get("updated", 0)
    return dict(zip(op.results[::-1][:count], op.inputs[::-1], strict=False))
