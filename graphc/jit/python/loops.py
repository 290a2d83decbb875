"""`while` and `for`. They run as Python does until a tensor or a free size decides whether they go on.

There is more than one way to record the rest. When one fails, the trace starts again with a lesson that picks the next.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Container, Hashable, Iterator
from typing import Any

from graphc.graph.sizes import Size, max_size
from graphc.jit.python import branches, containers, numbers, sequences
from graphc.jit.python.carries import Recording
from graphc.jit.python.numbers import Number
from graphc.jit.python.statements import BREAK, GO_ON, RETURN
from graphc.jit.python.tracer import Uncompilable, learn, refuse, tracer
from graphc.tracing.arithmetic import maximum
from graphc.tracing.bind import current_frame
from graphc.tracing.symbolic import as_size

Block = Callable[..., Any]

EVERY_LOOP_SCANS = "every loop scans"
# A loop of fixed length is unrolled, unless so many steps and so many ops are yet to come.
_MANY_STEPS, _MANY_OPS = 32, 4000
_MOST_CONDITIONAL = 1000


def while_loop(test: Block, body: Block, otherwise: Block | None, signals: Container[int]) -> Any:
    return _ended(_Loop(body, lambda _: body(), lambda _: test(), None).run(), otherwise, signals)


def for_loop(items: Any, body: Block, otherwise: Block | None, signals: Container[int]) -> Any:
    counted = sequences.as_counted(items)
    if counted is None or (body.__code__, "unroll") in tracer.lessons:
        return _ended(_unrolled(sequences.iterate(items), body), otherwise, signals)
    at, count = counted.take().at, counted.count
    may_leave = BREAK in signals or RETURN in signals
    loop = _Loop(
        body, lambda index: body(at(index)), lambda index: index < count, None if may_leave else counted, counted
    )
    return _ended(loop.run(), otherwise, signals)


def listed(items: Any, part_for: Callable[[Any], list[Any]]) -> list[Any]:
    """A list comprehension."""
    counted = sequences.as_counted(items)
    if counted is None or not isinstance(counted.count, Number) or (part_for.__code__, "unroll") in tracer.lessons:
        return part_for(items)
    whole: list[Any] = tracer.journal.born([])

    def act(index: Any) -> int:
        containers.method(list.extend, whole, part_for([counted.at(index)]))
        return GO_ON

    _Loop(part_for, act, lambda index: index < counted.count, counted.take(), counted).run()
    return whole


def _ended(signal: Any, otherwise: Block | None, signals: Container[int]) -> Any:
    onward = (signal == RETURN) * RETURN if RETURN in signals else GO_ON
    if otherwise is None:
        return onward
    return branches.branch(signal < BREAK if BREAK in signals or RETURN in signals else True, otherwise, lambda: onward)


def _unrolled(items: Iterator[Any], body: Block) -> Any:
    signal = GO_ON
    for item in items:
        signal = body(item)
        if isinstance(signal, Number):
            break
        if signal >= BREAK:
            return signal
    if not isinstance(signal, Number):
        return signal
    with tracer.journal.region() as changes:  # The rest is taken now, though the run may not get that far.
        rest = list(itertools.islice(items, _MOST_CONDITIONAL + 1))
    if changes or len(rest) > _MOST_CONDITIONAL:
        refuse("a tensor may end a loop over many items, or over a generator that has effects")
    tracer.journal.forget(items)
    for item in rest:
        signal = branches.branch(signal < BREAK, _enclosed(body, item), lambda signal=signal: signal)  # type: ignore[misc]
    return signal


def _enclosed(body: Block, item: object) -> Callable[[], Any]:
    def path() -> Any:
        tracer.journal.touch_variables(body)
        return body(item)

    return path


class _Loop:
    def __init__(
        self,
        body: Block,
        act: Block,
        test: Block,
        exact: sequences.Counted | None,
        counted: sequences.Counted | None = None,
    ) -> None:
        """`exact` is given if the loop takes just that many steps."""
        self._body, self._act, self._test, self._exact, self._counted = body, act, test, exact, counted
        self._state: dict[str, Any] = tracer.journal.born({"index": 0, "signal": GO_ON})

    def _knows(self, lesson: str) -> bool:
        return self._lesson(lesson) in tracer.lessons

    def _lesson(self, lesson: str) -> Hashable:
        return self._body.__code__, lesson

    def _step(self) -> None:
        tracer.journal.touch_variables(self._body)
        index = self._state["index"] + 1
        signal = self._act(self._state["index"])
        goes_on = branches.branch(signal < BREAK, lambda: self._test(index), lambda: False)
        for key, value in {"index": index, "signal": signal, "goes on": goes_on}.items():
            containers.put(self._state, key, value)

    def run(self) -> Any:
        """Returns the last step's signal."""
        state, frame = self._state, current_frame()
        assert frame is not None
        state["goes on"], start = self._test(0), len(frame.block.ops)
        while self._stays_python(len(frame.block.ops) - start):
            if not state["goes on"]:
                return state["signal"]
            self._step()
        try:
            if self._knows("peel"):
                branches.branch(state["goes on"], self._peel, lambda: None, favours_true=True)
            else:
                self._record()
        except (Exception, Uncompilable) as error:
            tracer.failures.append(error)
            self._try_another_way()
            raise
        return state["signal"]

    def _peel(self) -> None:
        self._step()
        self._record()

    def _stays_python(self, ops: int) -> bool:
        goes_on, steps = self._state["goes on"], self._state["index"]
        if isinstance(goes_on, Number):
            return goes_on.is_known and self._knows("unroll")
        count = self._counted.count if self._counted else None
        left = count - steps if isinstance(count, int) and count < sys.maxsize else steps  # Or else a guess.
        is_long = steps >= 2 and left >= _MANY_STEPS and left * ops >= _MANY_OPS * steps
        return not (goes_on and is_long) or self._knows("unroll")

    @property
    def _scans(self) -> bool:
        is_wanted = self._exact is not None or self._knows("scan") or EVERY_LOOP_SCANS in tracer.lessons
        return is_wanted and not self._knows("no scan")

    def _try_another_way(self) -> None:
        if self._scans:
            learn(self._lesson("no scan"))
        if not self._knows("peel"):  # The first step may give a variable its type.
            tracer.lessons.discard(self._lesson("no scan"))
            learn(self._lesson("peel"))
        if not self._knows("unroll"):
            learn(self._lesson("unroll"))

    def _record(self) -> None:
        if self._state["goes on"] is False:
            return
        tracer.has_converted = True
        recording = Recording(self._step, self._state, self._body.__code__)
        if self._scans:
            recording.scan(self._length(recording))
        elif recording.repeat().has_differentiable_rows and not self._knows("no scan"):
            learn(self._lesson("scan"))  # The gradient of a carry that grows would cost the square of its length.

    def _length(self, recording: Recording) -> Size:
        done = self._state["index"]
        left = recording.count_steps() - done if self._exact is None else self._exact.count - done
        if not isinstance(left, Number):
            return max(int(left), 0)
        return as_size(maximum(numbers.as_tensor(left), 0)) if left.size is None else max_size(left.size, 0)
