"""Update rules: the pure functions from a gradient and old state to new state, and the writing back of that state."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import Array, DType
from graphc.graph.nodes import Block
from graphc.graph.types import TensorType
from graphc.tracing import core, staging
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import bind, current_frame, current_interpreter, rebind
from graphc.tracing.composite import Composite, composite
from graphc.tracing.eager import NUMPY
from graphc.tracing.placement import card_of_tensor
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows, merge_rows

Hyperparameter = Tensor | float


class UpdateRule:
    """A `function(gradient, *hyperparameters, *state, **attrs) -> new state` as one op.

    The function uses primitives only. The first of the state is the parameter. Hyperparameters are 0-d operands, so
    that they may vary between runs. Unless it `reduces`, it is elementwise.
    """

    def __init__(self, function: Callable[..., Sequence[Tensor]], name: str, reduces: bool) -> None:
        def update(*operands: Tensor, training: bool, updated: int, **attrs: Any) -> Sequence[Tensor]:
            state = operands[-updated:]
            if not training:
                return state
            results = function(*(core.cast(x, working_dtype(x.dtype)) for x in operands), **attrs)
            return [core.cast(new, old.dtype) for new, old in zip(results, state, strict=True)]

        update.__doc__ = function.__doc__
        self._op: Composite[..., Any] = Composite(update, name)
        self._reduces = reduces

    def __call__(
        self,
        gradient: Tensor,
        hyperparameters: Sequence[Hyperparameter],
        state: Sequence[Tensor],
        counters: Sequence[Tensor] = (),
        *,
        also: Sequence[Tensor] = (),
        lazy: bool = False,
        **attrs: Any,
    ) -> None:
        """Update `state`, which has the gradient's shape, and `counters`, which follow it as operands.

        `also` has more operands like the gradient. With `lazy`, a sparse gradient updates only the rows it names.
        """
        dtype = working_dtype(state[0].dtype).real
        numbers = [as_scalar(number, dtype) for number in hyperparameters]
        sparse = as_rows(gradient) if lazy else None
        ids, old = None, [staging.current(variable) for variable in state]
        if sparse:
            ids, gradient, _ = merge_rows(*sparse)
            old = [core.gather(table, ids) for table in old]
        attrs |= {"training": True, "updated": len(old) + len(counters)}
        operands = [gradient, *also, *numbers, *old, *map(staging.current, counters)]
        if current_interpreter() is NUMPY and not self._reduces and not any(map(card_of_tensor, operands)):
            # The rule is elementwise, so its trace on 0-d tensors serves every shape.
            types = [TensorType(x.dtype, ()) for x in (gradient, *also, *numbers, *old)] + [x.type for x in counters]
            new = list(map(core.constant, _script_of(self._op.body(types, attrs))([x.array for x in operands])))
        else:
            new = bind(self._op, *operands, **attrs)
        for position, (variable, value) in enumerate(zip([*state, *counters], new, strict=True)):
            if ids is not None and position < len(state):
                write_rows(variable, ids, value, add=False)  # Repeated ids write equal rows.
            else:
                staging.assign(variable, value)


def update_rule(name: str, reduces: bool = False) -> Callable[[Callable[..., Sequence[Tensor]]], UpdateRule]:
    """Make a function the UpdateRule whose composite has this name."""
    return lambda function: UpdateRule(function, name, reduces)


@functools.lru_cache(maxsize=64)
def _script_of(body: Block) -> Callable[[Sequence[Array]], list[Array]]:
    """Dispatching each op would cost many times a small parameter's arithmetic."""
    from graphc.eager.scripts import Script  # It loads some passes.

    return Script(body)


def as_scalar(number: Hyperparameter, dtype: DType) -> Tensor:
    return core.cast(core.reshape(number, ()), dtype) if isinstance(number, Tensor) else core.scalar(number, dtype)


def write_rows(table: Tensor, ids: Tensor, rows: Tensor, *, add: bool) -> None:
    """Add to or replace rows of a variable, at a cost that does not depend on its other rows."""
    rows = core.cast(rows, table.dtype)
    if current_frame() is None:
        staging.assign_rows(table, ids, rows, "add" if add else "set")
    else:
        rebind(table, _row_update(ids, rows, table, mode="add" if add else "set", training=True, updated=1))


@composite("row_update")
def _row_update(ids: Tensor, rows: Tensor, table: Tensor, *, mode: str, training: bool, updated: int) -> Tensor:
    return core.scatter(table, rows, ids, mode=mode) if training else table


@composite("current_master")
def current_master(parameter: Tensor, master: Tensor, *, training: bool, updated: int) -> Tensor:
    """The float32 copy where it rounds to the parameter. Elsewhere the parameter was set since, and counts."""
    if not training:
        return master
    return select(core.cast(master, parameter.dtype) == parameter, master, core.cast(parameter, master.dtype))


@composite("round_master")
def round_master(master: Tensor, parameter: Tensor, *, training: bool, updated: int) -> Tensor:
    """A half-precision parameter's new value, from its float32 copy."""
    return core.cast(master, parameter.dtype) if training else parameter


def squared(gradient: Tensor) -> Tensor:
    """The squared magnitude, in the gradient's dtype."""
    return gradient * core.conj(gradient)
