"""Branches and loops. A graph attribute arrives as a function from its inputs to the list of its outputs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.liveness import defined_symbols
from graphc.graph.types import TensorType, symbols_in
from graphc.onnx import operands
from graphc.onnx.operands import MAX_ITEMS, NOTHING, Items, Value
from graphc.onnx.operators.registry import converts
from graphc.ops.api import as_axis
from graphc.ops.manipulation.arguments import as_integer, as_operand, flat
from graphc.tracing import control_flow, core
from graphc.tracing.bind import current_frame
from graphc.tracing.control_flow import Tensors, as_predicate, while_loop
from graphc.tracing.folding import known_elements, size_vector
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

Graph = Callable[..., list[Any]]  # Of tensors, and in some places of sequences.


def _require_ranks(what: str, first: Sequence[Tensor | TensorType], second: Sequence[Tensor | TensorType]) -> None:
    ranks = [[len(x.shape) for x in values] for values in (first, second)]
    if ranks[0] != ranks[1]:
        raise located(UnsupportedError, f"a rank must be fixed, but {what} have the ranks {ranks[0]} and {ranks[1]}")


def _flattened(values: Sequence[Value]) -> Tensors:
    return [x for value in values for x in (value.tensors() if isinstance(value, Items) else [value])]


def _arranged(tensors: Tensors, like: Sequence[Value]) -> list[Value]:
    """The inverse of `_flattened`."""
    rest = iter(tensors)

    def taken(value: Value) -> Value:
        if isinstance(value, Tensor):
            return next(rest)
        return value if value is NOTHING else Items.of(list(itertools.islice(rest, cast(int, value.length))))

    return list(map(taken, like))


def _outline(values: Sequence[Value]) -> list[str]:
    return [
        "a tensor" if isinstance(x, Tensor) else "nothing" if x is NOTHING else f"{x.length} tensors" for x in values
    ]


@converts("If")
def if_(condition: Tensor, *, then_branch: Graph, else_branch: Graph, ranks: Sequence[int | None]) -> list[Value]:
    known = known_elements(condition)
    if known is not None and len(known) == 1:
        return then_branch() if known[0] else else_branch()
    frame, predicate, given = current_frame(), as_predicate(condition), list[list[Value]]()
    assert frame is not None

    def run(branch: Graph) -> Tensors:
        given.append(branch())
        return _flattened(given[-1])

    traces = [
        control_flow.trace(frame, lambda _: run(then_branch), ()),
        control_flow.trace(frame, lambda _: run(else_branch), ()),
    ]
    if _outline(given[0]) != _outline(given[1]):
        raise located(UnsupportedError, f"one branch gives {_outline(given[0])}, and the other {_outline(given[1])}")
    found = [[result.type.rank for result in trace.block.results] for trace in traces]
    if found[0] == found[1]:
        return _arranged(control_flow.join_branches(predicate, traces), given[0])
    # A rank must be fixed, so one branch is assumed. PyTorch writes this for `squeeze` of a size that is not fixed.
    misfits = [
        sum(isinstance(x, Tensor) and rank not in (None, x.ndim) for x, rank in zip(values, ranks, strict=False))
        for values in given
    ]
    is_then = (misfits[0], sum(found[0])) <= (misfits[1], sum(found[1]))
    kept, other = found if is_then else found[::-1]
    message = (
        f"the model was loaded for the branch that gives the ranks {kept}, but this run takes the one with {other}"
    )
    is_other = predicate != is_then
    is_other = core.check(is_other, is_other, "unsupported", message)  # Before any check of the branch can fail.
    results = (then_branch if is_then else else_branch)()
    return _arranged([core.check(x, is_other, "unsupported", message) for x in _flattened(results)], results)


@converts("Loop")
def loop(limit: Tensor | None = None, condition: Tensor | None = None, *initial: Value, body: Graph) -> Sequence[Value]:
    tensors = [x for x in initial if isinstance(x, Tensor)]
    if len(tensors) < len(initial):
        return _unrolled_loop(limit, condition, list(initial), body)
    return _loop(limit, condition, tensors, body)


def _unrolled_loop(limit: Tensor | None, condition: Tensor | None, state: list[Value], body: Graph) -> list[Value]:
    """A sequence has no form at run time, so each step of a loop that carries one is converted on its own."""
    verdict, rows = core.scalar(True, DType.bool) if condition is None else condition, list[Tensors]()
    while True:
        goes_on = as_integer(core.cast(verdict, DType.int64))
        trips = len(rows) + 1 if limit is None else as_integer(limit)
        if not isinstance(goes_on, int) or not isinstance(trips, int) or trips > MAX_ITEMS:
            message = f"a loop that carries a sequence needs a fixed number of steps, of at most {MAX_ITEMS}"
            raise located(UnsupportedError, message)
        if not goes_on or len(rows) >= trips:
            return state + [core.stack(*column, axis=0) for column in zip(*rows, strict=True)]
        given, *results = body(as_operand(len(rows)), verdict, *state)
        verdict, state = verdict if condition is None else given, results[: len(state)]
        rows.append(results[len(state) :])


def _loop(limit: Tensor | None, condition: Tensor | None, initial: Tensors, body: Graph) -> Tensors:
    """The state of the loop is the step's number, the condition, then the loop's own variables."""
    start = [as_operand(0), core.scalar(True, DType.bool) if condition is None else as_predicate(condition), *initial]
    count = len(start)

    def test(state: Tensors) -> Tensor:
        return state[1] if limit is None else state[1] & (state[0] < operands.scalar(limit))

    def step(state: Tensors) -> Tensors:
        """The next state, then this step's rows of the stacked outputs."""
        verdict, *results = body(*state[:count])
        _require_ranks("a loop's variables before and after a step", state[2:count], results[: count - 2])
        return [state[0] + 1, state[1] if condition is None else as_predicate(verdict), *results]

    frame = current_frame()
    assert frame is not None
    trace = control_flow.trace(frame, step, [x.type for x in start])
    trial = trace.block
    types = [result.type for result in trial.results]
    if len(types) == count:
        return while_loop(test, step, start)[2:]
    inner_symbols = {symbol for op in trial.walk() for symbol in defined_symbols(op)}
    if types[:count] != [x.type for x in start] or inner_symbols & symbols_in(tuple(types)):
        return _loop_with_growing_outputs(test, step, start, types[count:])
    # Stacking needs the number of steps. Where only running tells, the loop runs twice, which beats copying each step.
    if limit is not None and trial.results[1] is trial.params[1]:
        trips = operands.positive_part(operands.integers(limit * core.cast(start[1], DType.int64))[0])
    elif trace.writes:  # It draws random numbers, so a second run would differ.
        return _loop_with_growing_outputs(test, step, start, types[count:])
    else:
        trips = as_size(while_loop(test, lambda state: step(state)[:count], start)[0])
    finals, stacked = control_flow.scan(lambda state, _: _divided(step(state), count), start, [], length=trips)
    return finals[2:] + stacked


def _divided(results: Tensors, count: int) -> tuple[Tensors, Tensors]:
    return results[:count], results[count:]


def _loop_with_growing_outputs(
    test: Callable[[Tensors], Tensor], step: Callable[[Tensors], Tensors], start: Tensors, rows: Sequence[TensorType]
) -> Tensors:
    """For sizes that the body computes: each output is carried as its elements so far, and the shape of a row."""
    count, end = len(start), len(start) + len(rows)

    def extended_step(state: Tensors) -> Tensors:
        stepped, new = _divided(step(state), count)
        grown = [core.concat([old, flat(row)], 0) for old, row in zip(state[count:end], new, strict=True)]
        return stepped + grown + [size_vector(row.sizes) for row in new]

    empty = [core.full([0], 0, row.dtype) for row in rows]
    shapes = [size_vector([size if isinstance(size, int) else 0 for size in row.shape]) for row in rows]
    state = while_loop(test, extended_step, start + empty + shapes)
    trips, outputs = as_size(state[0]), zip(state[count:end], state[end:], strict=True)
    return state[2:count] + [core.reshape(elements, [trips, *operands.sizes(shape)]) for elements, shape in outputs]


@converts("Scan")
def scan(
    *inputs: Tensor,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Tensors:
    count = len(inputs) - num_scan_inputs
    states, sequences = _divided(list(inputs), count)
    for i, axis in enumerate(scan_input_axes):
        sequences[i] = core.move_axes(sequences[i], [as_axis(axis, sequences[i].ndim)], [0])
    for i, backwards in enumerate(scan_input_directions):
        sequences[i] = core.flip(sequences[i], [0] * backwards)
    finals, stacked = control_flow.scan(lambda carries, rows: _divided(body(*carries, *rows), count), states, sequences)
    for i, backwards in enumerate(scan_output_directions):
        stacked[i] = core.flip(stacked[i], [0] * backwards)
    for i, axis in enumerate(scan_output_axes):
        stacked[i] = core.move_axes(stacked[i], [0], [as_axis(axis, stacked[i].ndim)])
    return finals + stacked
