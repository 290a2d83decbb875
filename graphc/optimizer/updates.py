"""Update rules: the pure functions from a gradient and old state to new state, and the writing back of that state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.ir.dtypes import DType
from graphc.ops import core
from graphc.ops.composite import Composite, composite
from graphc.ops.row_gradient import as_rows, merge_rows, scatter_in_place
from graphc.ops.tensor import Tensor
from graphc.ops.tracing import current_frame, rebind

Hyperparameter = Tensor | float


def working_dtype(dtype: DType) -> DType:
    """What an update computes in, and keeps its accumulators in."""
    return DType.float32 if dtype.is_half else dtype


class UpdateRule:
    """Decorates `function(gradient, *hyperparameters, *state, **attrs) -> new state`, and makes it one op.

    The first of the state is the parameter. Hyperparameters are 0-d operands, so that they may vary between runs.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]]) -> None:
        def update(*operands: Tensor, training: bool, updated: int, **attrs: Any) -> Sequence[Tensor]:
            state = operands[-updated:]
            if not training:
                return state
            results = function(*(core.cast(x, working_dtype(x.dtype)) for x in operands), **attrs)
            return [core.cast(new, old.dtype) for new, old in zip(results, state, strict=True)]

        update.__doc__ = function.__doc__
        self.op: Callable[..., Any] = Composite(update, function.__name__.strip("_"))

    def __call__(
        self,
        gradient: Tensor,
        hyperparameters: Sequence[Hyperparameter],
        state: Sequence[Tensor],
        counters: Sequence[Tensor] = (),
        *,
        lazy: bool = False,
        **attrs: Any,
    ) -> None:
        """Update `state`, which has the gradient's shape, and `counters`, which follow it as operands.

        With `lazy`, a sparse gradient updates only the rows that it names.
        """
        dtype = working_dtype(state[0].dtype).real
        numbers = [as_scalar(number, dtype) for number in hyperparameters]
        sparse = as_rows(gradient) if lazy else None
        ids, old = None, list(state)
        if sparse:
            ids, gradient, _ = merge_rows(*sparse)
            old = [core.gather(table, ids) for table in state]
        new = self.op(gradient, *numbers, *old, *counters, training=True, updated=len(old) + len(counters), **attrs)
        for position, (variable, value) in enumerate(zip([*state, *counters], _listed(new), strict=True)):
            if ids is not None and position < len(state):
                write_rows(variable, ids, value, add=False)  # Repeated ids write equal rows.
            else:
                rebind(variable, value)


def _listed(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results


def as_scalar(number: Hyperparameter, dtype: DType) -> Tensor:
    return core.cast(core.reshape(number, ()), dtype) if isinstance(number, Tensor) else core.scalar(number, dtype)


def write_rows(table: Tensor, ids: Tensor, rows: Tensor, *, add: bool) -> None:
    """Add to or replace rows of a variable, at a cost that does not depend on its other rows."""
    rows = core.cast(rows, table.dtype)
    if current_frame() is None:
        scatter_in_place(table, rows, ids, add=add)
    else:
        rebind(table, _row_update(ids, rows, table, mode="add" if add else "set", training=True, updated=1))


@composite
def _row_update(ids: Tensor, rows: Tensor, table: Tensor, *, mode: str, training: bool, updated: int) -> Tensor:
    return core.scatter(table, rows, ids, mode=mode) if training else table


@composite
def round_master(master: Tensor, parameter: Tensor, *, training: bool, updated: int) -> Tensor:
    """A half-precision parameter's new value, from its float32 copy."""
    return core.cast(master, parameter.dtype) if training else parameter


def squared(gradient: Tensor) -> Tensor:
    """The squared magnitude, in the gradient's dtype."""
    return gradient * core.conj(gradient)
