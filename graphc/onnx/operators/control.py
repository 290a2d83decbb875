"""Branches and loops. A graph attribute arrives as a function from its inputs to the list of its outputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.liveness import defined_symbols
from graphc.graph.types import TensorType, symbols_in
from graphc.onnx import operands
from graphc.onnx.operators.registry import converts
from graphc.ops.api import as_axis
from graphc.ops.manipulation.arguments import as_operand, flat
from graphc.tracing import control_flow, core
from graphc.tracing.bind import current_frame
from graphc.tracing.control_flow import Tensors, as_predicate, while_loop
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

Graph = Callable[..., Tensors]


def _require_ranks(what: str, first: Sequence[Tensor | TensorType], second: Sequence[Tensor | TensorType]) -> None:
    ranks = [[len(x.shape) for x in values] for values in (first, second)]
    if ranks[0] != ranks[1]:
        raise located(UnsupportedError, f"a rank must be fixed, but {what} have the ranks {ranks[0]} and {ranks[1]}")


@converts("If")
def if_(condition: Tensor, *, then_branch: Graph, else_branch: Graph) -> Tensors:
    known = operands.known_elements(condition)
    if known is not None and len(known) == 1:
        return then_branch() if known[0] else else_branch()
    taken: list[Tensors] = []

    def run(branch: Graph) -> Tensors:
        taken.append(branch())
        _require_ranks("the results of the two branches", taken[0], taken[-1])
        return taken[-1]

    return control_flow.cond(condition, lambda: run(then_branch), lambda: run(else_branch))


@converts("Loop")
def loop(limit: Tensor | None = None, condition: Tensor | None = None, *initial: Tensor, body: Graph) -> Tensors:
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
    trial = control_flow.trace(frame, step, [x.type for x in start]).block
    types = [result.type for result in trial.results]
    if len(types) == count:
        return while_loop(test, step, start)[2:]
    inner_symbols = {symbol for op in trial.walk() for symbol in defined_symbols(op)}
    if types[:count] != [x.type for x in start] or inner_symbols & symbols_in(tuple(types)):
        return _loop_with_growing_outputs(test, step, start, types[count:])
    # Stacking needs the number of steps. Where only running tells, the loop runs twice, which beats copying each step.
    if limit is not None and trial.results[1] is trial.params[1]:
        trips = operands.positive_part(operands.integers(limit * core.cast(start[1], DType.int64))[0])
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
        return stepped + grown + [operands.size_vector(row.sizes) for row in new]

    empty = [core.full([0], 0, row.dtype) for row in rows]
    shapes = [operands.size_vector([size if isinstance(size, int) else 0 for size in row.shape]) for row in rows]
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
