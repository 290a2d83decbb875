"""An axis that a Program computes: the op is recorded once for each that it may be, in a chain of branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.tracing import control_flow, core
from graphc.tracing.bind import current_frame
from graphc.tracing.symbolic import symbolic_elements
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import extract, fill


class ComputedAxisError(UnsupportedError):
    """Raised where an axis is read. The public op that was given the tensor records its branches instead."""

    rank: int


def computed_axis(rank: int) -> ComputedAxisError:
    error = located(ComputedAxisError, "an axis must be known when the Program is built, not computed by it")
    assert isinstance(error, ComputedAxisError)
    error.rank = rank
    return error


def for_each_axis(op: Callable[..., Any], given: dict[str, Any], error: ComputedAxisError) -> Any:
    """`op(**given)`, whose `axis` has an element that only the run knows. It names one of `error.rank` axes."""
    axis, frame = given.get("axis"), current_frame()
    is_listed = isinstance(axis, list | tuple) or (isinstance(axis, Tensor) and axis.count != 1)
    parts = [*(axis if is_listed else [axis])]  # type: ignore[misc]
    place = next((k for k, x in enumerate(parts) if isinstance(x, Tensor) and not is_known(x)), None)
    if place is None or frame is None:
        raise error
    asked = core.cast(core.reshape(parts[place], ()), DType.int64)
    position, outlines = asked + core.cast(asked < 0, DType.int64) * error.rank, {}

    def call(candidate: int) -> list[Tensor]:
        axes = [*parts[:place], candidate, *parts[place + 1 :]]
        results, structure = extract(op(**given | {"axis": axes if is_listed else candidate}), Tensor)
        outlines[candidate] = structure, [x.ndim for x in results]
        return results

    def fits(candidate: int) -> bool:
        try:
            control_flow.trace(frame, lambda _: call(candidate), ())
        except (ShapeError, ArgumentError):
            return False
        return True

    def among(candidates: Sequence[int]) -> list[Tensor]:
        if len(candidates) == 1:
            return call(candidates[0])
        return control_flow.cond(position == candidates[0], lambda: call(candidates[0]), lambda: among(candidates[1:]))

    possible = list(filter(fits, range(error.rank))) or [0]
    if any(outline != outlines[possible[0]] for outline in outlines.values()):
        raise error  # A Program's results have one rank.
    is_wrong = core.reduce(core.stack(*(position != k for k in possible), axis=0), "min")
    message = f"axis {{}} does not fit the operands; it must be one of {possible}"
    results = [core.check(x, is_wrong, "shape", message, asked) for x in among(possible)]
    return fill(outlines[possible[0]][0], results)


def is_known(axis: Tensor) -> bool:
    return all(isinstance(element, int) for element in symbolic_elements(axis))
