"""Running a Program on samples, for the ranges of its activations."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphc.framework.program import Program
from graphc.framework.scope import Scope
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.nodes import Op, Value
from graphc.passes.program.rules import rewrite_ops
from graphc.static.executor import Executor
from graphc.static.python_functions import py_func
from graphc.tracing import core
from graphc.tracing.host_calls import dropped_output
from graphc.tracing.tensor import Tensor


def observed_ranges(
    program: Program, operands: Mapping[Op, int], samples: Iterable[Mapping[str, Any]]
) -> dict[Value, tuple[float, float]]:
    """The least and the greatest of 0 and each of these operands. One that no sample reaches has no entry."""
    ranges: dict[Value, tuple[float, float]] = {}

    def note(op: Op, low: Array, high: Array) -> None:
        if low > high:  # It is empty.
            return
        if not np.isfinite([low, high]).all():
            raise located(ArgumentError, "a sample makes the input of this op NaN or infinite", at=op.location)
        least, greatest = ranges.get(value := op.inputs[operands[op]], (0.0, 0.0))
        ranges[value] = min(least, float(low)), max(greatest, float(high))

    def observe(op: Op, inputs: list[Tensor]) -> None:
        if op in operands:  # A call, unlike a fetch, also reaches into branches and loops.
            x = core.cast(inputs[operands[op]], DType.float32)
            py_func(functools.partial(note, op), [core.reduce(x, "min"), core.reduce(x, "max")], None)

    observing, executor, scope = rewrite_ops(program, observe), Executor(), Scope()
    observing.updates = {}
    for feed in samples:
        with dropped_output():
            executor.run(observing, feed, scope=scope)
    return ranges
