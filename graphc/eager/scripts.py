"""A small job as a list of NumPy calls, which cost a fraction of what dispatching each of its ops does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.eager.jobs import Job, taker
from graphc.eager.orders import Order
from graphc.graph.arrays import quiet
from graphc.graph.dtypes import Array
from graphc.graph.errors import GraphcError
from graphc.graph.graph import Graph
from graphc.graph.liveness import last_users, pruned
from graphc.graph.nodes import Block, Literal, Op
from graphc.graph.types import TensorType
from graphc.passes.optimize.decompose import decompose
from graphc.passes.optimize.simplify import fold_constants, merge_common_ops, simplify
from graphc.tracing import core
from graphc.tracing.bind import on_numpy, read, recording
from graphc.tracing.mode import using
from graphc.tracing.reference import REFERENCE, reference_for
from graphc.tracing.replay import CALLER
from graphc.tracing.tensor import Tensor


def script_for(job: Job) -> Script | None:
    """None if it has control flow, a factorisation, or sizes that depend on data."""
    graph = Graph()

    def declare(type: TensorType, order: Order) -> Tensor:
        return Tensor(graph.block.add_param(type))

    try:
        with on_numpy():
            with recording(graph), using(grad_enabled=False, group=0, location=CALLER):
                results, notes = job.record(job.sizes, declare)
                graph.block.results = [read(core.transpose(y, order.axes)) for y, order in results]
            block = pruned(merge_common_ops(simplify(fold_constants(decompose(graph)))).block)
    except (GraphcError, TypeError):  # The second is Python's, if it needs the value of a tensor.
        return None
    if any(op.kind not in REFERENCE or len(op.results) != 1 or "defines" in op.attrs for op in block.ops):
        return None
    return Script(block, [order for _, order in results], notes)


class _Call(NamedTuple):
    function: Callable[..., Any]
    operands: Callable[[Sequence[Any]], tuple[Any, ...]]
    dtype: Any
    dead: list[int]  # The values that it is the last to use.


class Script:
    """Values are numbered: the operands, the literals, and each call's result. Results are row-major by default."""

    def __init__(self, block: Block, orders: Sequence[Order] = (), notes: Any = None) -> None:
        self.notes = notes
        self._restored = [(k, order.inverse) for k, order in enumerate(orders) if not order.is_plain]
        ends = last_users(block)
        literals = [x for x in ends if isinstance(x, Literal)]
        numbers = {x: k for k, x in enumerate([*block.params, *literals, *(op.results[0] for op in block.ops)])}

        def call(op: Op) -> _Call:
            reference = reference_for(op.kind, any(x.type.dtype.is_half for x in op.inputs))
            return _Call(
                functools.partial(reference, **op.attrs) if op.attrs else reference,
                taker([numbers[x] for x in op.inputs]),
                op.results[0].type.dtype.numpy,
                [numbers[x] for x in op.inputs if ends[x] is op],
            )

        self._literals, self._calls = [x.array for x in literals], list(map(call, block.ops))
        self._results = taker([numbers[y] for y in block.results])

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        results = [np.asarray(result, order="C") for result in quiet().run(self._run, [*arrays, *self._literals])]
        for position, axes in self._restored:
            results[position] = results[position].transpose(axes)
        return results

    def _run(self, values: list[Any]) -> tuple[Array, ...]:
        for function, operands, dtype, dead in self._calls:
            values.append(np.asarray(function(*operands(values)), dtype))
            for number in dead:
                values[number] = None
        return self._results(values)
