"""A Block of primitives as a list of NumPy calls, which cost a fraction of what dispatching each op does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.eager.jobs import taker
from graphc.graph.arrays import quiet
from graphc.graph.dtypes import Array
from graphc.graph.nodes import Block, Literal, Op, Value
from graphc.tracing.reference import REFERENCE, reference_for


def can_script(block: Block) -> bool:
    return all(op.kind in REFERENCE and len(op.results) == 1 and "defines" not in op.attrs for op in block.ops)


class Script:
    """Each value has a slot, which a later one takes over after its last use."""

    def __init__(self, block: Block) -> None:
        operands = [*(x for op in block.ops for x in op.inputs), *block.results]
        literals = list(dict.fromkeys(x for x in operands if isinstance(x, Literal)))
        slots: dict[Value, int] = {x: slot for slot, x in enumerate([*block.params, *literals])}
        self._start: list[Any] = [x.array for x in literals]
        self._calls: list[tuple[Callable[..., Any], Callable[[Sequence[Any]], tuple[Any, ...]], int, Any]] = []
        last_users: dict[Value, Op | None] = {x: op for op in block.ops for x in op.inputs}
        last_users.update(dict.fromkeys(block.results))
        free: list[int] = []
        for op in block.ops:
            free += [slots[x] for x in dict.fromkeys(op.inputs) if last_users[x] is op]
            if not free:
                free.append(len(block.params) + len(self._start))
                self._start.append(None)
            (result,) = op.results
            slots[result] = free.pop()
            reference = reference_for(op.kind, any(x.type.dtype.is_half for x in op.inputs))
            function = functools.partial(reference, **op.attrs) if op.attrs else reference
            self._calls.append((function, taker([slots[x] for x in op.inputs]), slots[result], result.type.dtype.numpy))
        self._results = taker([slots[y] for y in block.results])

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        """The results are row-major."""
        return [np.asarray(result, order="C") for result in quiet().run(self._run, [*arrays, *self._start])]

    def _run(self, slots: list[Any]) -> tuple[Array, ...]:
        for function, operands, slot, dtype in self._calls:
            slots[slot] = np.asarray(function(*operands(slots)), dtype)
        return self._results(slots)
