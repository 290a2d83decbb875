"""Cutting a Program down to what serving it needs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.framework.program import Program
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Literal, Op
from graphc.tracing.bind import recording
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor


def for_inference(
    program: Program, feeds: Sequence[Tensor], fetches: Sequence[Tensor], keep_assignments: bool = False
) -> tuple[Program, list[str]]:
    """A copy in test mode that returns the fetches, and its feeds' names: those given, then any others it needs.

    Without `keep_assignments`, the only state that it may write is the random generator's.
    """
    copy = program.clone()
    copy.updates = {name: value for name, value in copy.updates.items() if keep_assignments or name == RNG_STATE}
    with recording(copy) as frame:
        copy.block.results = [frame.read_as_result(fetch) for fetch in fetches]
    copy = copy.clone(for_test=True)
    listed = [_as_feed(copy, feed) for feed in feeds]
    _drop_unused_keys(copy)
    live = set(live_ops(copy.block, copy.block.results))
    if not any(op.kind is prim.state and op.attrs["name"] == RNG_STATE for op in live):
        copy.updates.pop(RNG_STATE, None)
    live = {*listed, *live_ops(copy.block, [*copy.block.results, *copy.updates.values()])}
    edit.keep_only(copy.block, live)
    used = [op.attrs["name"] for op in copy.block.ops if op.kind is prim.state]
    copy.variables = {name: copy.variables[name] for name in [*used, *copy.updates]}
    copy.supplied = {name: supply for name, supply in copy.supplied.items() if name in copy.variables}
    names = [op.attrs["name"] for op in [*listed, *copy.block.ops] if op.kind is prim.data]
    return copy, list(dict.fromkeys(names))


def _as_feed(program: Program, tensor: Tensor) -> Op:
    """The `data` op of a feed. A value that the Program computes gets one, which cuts off what came before."""
    value = tensor.value_in(program)
    if value is None or value.producer is None:
        raise located(ArgumentError, f"the feed {tensor.name!r} is not a value of the Program")
    return edit.turn_into_feed(value)


def _drop_unused_keys(program: Program) -> None:
    """Dropout draws nothing in test mode. Without its key the Program writes no state, so threads can share it."""
    unused = Literal(np.zeros((), np.uint64))
    for op in program.block.ops:
        if op.attrs.get("training") is False:
            edit.replace_operands([op], {value: unused for value in op.inputs if value.type == unused.type})
