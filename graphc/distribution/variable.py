"""Descriptions of what a transform takes and gives."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.distribution import constraint as sets
from graphc.graph.errors import ShapeError, located
from graphc.ops.manipulation.joining import stack, unstack
from graphc.tracing.tensor import Tensor


class Variable:
    """Values whose last `event_rank` axes belong together, and which meet a constraint."""

    def __init__(
        self, is_discrete: bool = False, event_rank: int = 0, constraint: sets.Constraint | None = None
    ) -> None:
        self.is_discrete, self.event_rank, self._constraint = is_discrete, event_rank, constraint or sets.real

    def constraint(self, value: Tensor) -> Tensor:
        """Whether each event of `value` meets the constraint."""
        return self._constraint.check(value)


class Real(Variable):
    """Any numbers."""

    def __init__(self, event_rank: int = 0) -> None:
        super().__init__(False, event_rank, sets.real)


class Positive(Variable):
    """Numbers of at least 0."""

    def __init__(self, event_rank: int = 0) -> None:
        super().__init__(False, event_rank, sets.positive)


class Independent(Variable):
    """`base`, with further axes as part of the event."""

    def __init__(self, base: Variable, reinterpreted_batch_rank: int) -> None:
        self._base, self._reinterpreted_batch_rank = base, reinterpreted_batch_rank
        super().__init__(base.is_discrete, base.event_rank + reinterpreted_batch_rank)

    def constraint(self, value: Tensor) -> Tensor:
        met, count = self._base.constraint(value), self._reinterpreted_batch_rank
        if met.ndim < count:
            raise located(ShapeError, f"an event has {self.event_rank} axes, but the value is {value.type}")
        return met.all(list(range(-count, 0))) if count else met


class Stack(Variable):
    """One variable for each slice along `axis`."""

    def __init__(self, vars: Sequence[Variable], axis: int = 0) -> None:
        self._vars, self._axis = vars, axis
        rank = max(part.event_rank for part in vars)
        is_inside = -rank <= axis < 0  # Among the axes of an event.
        super().__init__(any(part.is_discrete for part in vars), rank + is_inside)

    def constraint(self, value: Tensor) -> Tensor:
        pairs = zip(self._vars, unstack(value, self._axis), strict=True)
        return stack([part.constraint(x) for part, x in pairs], self._axis)


real, positive = Real(), Positive()
