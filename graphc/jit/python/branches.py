"""`if` and its relatives. Where the test depends on a tensor, both paths are traced, into a `cond`."""

from __future__ import annotations

from collections.abc import Callable
from types import CellType
from typing import Any

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.nodes import Literal
from graphc.jit.python import merging, numbers
from graphc.jit.python.doubts import Unknown
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import content_of, refill
from graphc.jit.python.numbers import Number
from graphc.jit.python.tracer import tracer
from graphc.tracing import control_flow
from graphc.tracing.bind import apply, current_frame, read
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor


class _Path:
    """One way through a branch, traced and then undone."""

    def __init__(self, parent: Frame, function: Callable[[], Any]) -> None:
        self.raised: BaseException | None = None
        self.result = merging.UNUSED
        with tracer.journal.region() as self.changes:
            tracer.journal.touch_variables(function)
            self.frame = control_flow.trace(parent, lambda _: self._run(function), ())

    def _run(self, function: Callable[[], Any]) -> list[Tensor]:
        try:
            self.result = function()
        except Exception as error:
            if error is not tracer.raised:
                raise
            fail_with(error)
            self.raised = error
        return []

    def content(self, holder: object) -> Any:
        if self.raised is not None:
            return merging.UNUSED
        return self.changes[id(holder)][1] if id(holder) in self.changes else content_of(holder)


def fail_with(error: BaseException) -> None:
    """Have a run that comes this way fail, as the `raise` statement would."""
    texts = [part for part in error.args if isinstance(part, str)]
    numbers.fail_if(True, ": ".join([type(error).__name__, *texts]))


def branch(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any], *, favours_true: bool = False) -> Any:
    """With `favours_true`, a variable on which the paths disagree is the first's, and to read it on the other fails."""
    if not isinstance(test, Number) or test.is_known:
        return if_true() if test else if_false()
    parent, predicate, journal = current_frame(), test.tensor(), tracer.journal
    assert parent is not None
    tracer.has_converted = True
    with journal.recent():
        paths = [_Path(parent, if_true), _Path(parent, if_false)]
        if paths[0].raised and paths[1].raised:
            tracer.raised = error = Conditional(str(paths[0].raised))
            raise error
        holders = list(
            {key: holder for path in paths if not path.raised for key, (holder, _) in path.changes.items()}.values()
        )
        merger = merging.Merger([path.frame.block for path in paths], holders)
        result = merger.value(paths[0].result, paths[1].result, "a value")
        builds = []
        for holder in holders:
            first, second = (path.content(holder) for path in paths)
            if favours_true and isinstance(holder, CellType) and not _fit(first, second):
                second = ABSENT
            builds.append(merger.content(holder, first, second))
    results = merging.Results(_joined(predicate, [path.frame for path in paths], merger.leaves))
    for holder, build in zip(holders, builds, strict=True):
        journal.touch(holder)
        refill(holder, build(results))
    return result(results)


class Conditional(Exception):
    """Stands for one exception or another, depending on a tensor."""


def _fit(a: Any, b: Any) -> bool:
    trial = merging.Merger([])
    trial.value(a, b, "")
    return not trial.is_lossy and type(a) is not Unknown


def _joined(predicate: Tensor, frames: list[Frame], leaves: list[merging.Leaf]) -> list[Tensor]:
    for leaf in leaves:
        found = []
        for side, frame in enumerate(frames):
            with using(interpreter=frame, grad_enabled=True):
                found.append(leaf.tensor(side))
        for own, other, frame in zip(found, found[::-1], frames, strict=True):
            with using(interpreter=frame, grad_enabled=True):
                frame.block.results.append(read(leaf.placeholder(other) if own is None else own))  # type: ignore[arg-type]
    blocks = [frame.block for frame in frames]
    with using(grad_enabled=True):
        is_trivial = not any(frame.block.ops or frame.writes for frame in frames)
        if is_trivial and all(
            not value.type.shape and value.stop_gradient for block in blocks for value in block.results
        ):
            outer = frames[0].entrances() | frames[1].entrances()
            pairs = zip(
                *([Tensor(x if isinstance(x, Literal) else outer[x]) for x in block.results] for block in blocks),
                strict=True,
            )
            return [apply(prim.select, predicate, *pair) for pair in pairs]
        results = control_flow.join_branches(predicate, frames)
    assert frames[0].parent is not None
    for value, *sides in zip(frames[0].parent.block.ops[-1].results, *(block.results for block in blocks), strict=True):
        if all(side.stop_gradient for side in sides):
            edit.set_stop_gradient(value, True)
    return results


def both(first: Any, second: Callable[[], Any]) -> Any:
    from graphc.jit.python.objects import truth

    return branch(truth(first), second, lambda: first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    from graphc.jit.python.objects import truth

    return branch(truth(first), lambda: first, second)
