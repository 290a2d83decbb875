"""Steps that Ctrl-C cannot separate.

Python runs signal handlers only between bytecodes: at a function's entry, after a call and at a loop's back edge. So a
chain of built-in functions cannot be interrupted, whereas any `__exit__` written in Python can, before it has begun.
"""

from __future__ import annotations

import _thread
import gc
import operator
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeAlias, TypeVar

from graphc.graph.forking import HAS_GAP_IN_WITH, enter_or_undo

T = TypeVar("T")
Step: TypeAlias = "Callable[[], object]"  # A built-in function, or a partial of one.

_call: Callable[[Step], object] = operator.call
# `__exit__` must take three arguments and return something false. Formatting ignores spare arguments, looking up the
# missing key calls a function, and no characters of the result are shown.
_call_and_ignore = "{0[0]!s:.0}".format


def uninterrupted(*steps: Step) -> None:
    deque(map(_call, steps), 0)


class _Bracket:
    __slots__ = ("__enter__", "__exit__")  # `with` finds an instance's own functions through these.


def bracket(enter: Step, leave: Iterable[Step], gives: T = None) -> AbstractContextManager[T]:  # type: ignore[assignment]
    """For one `with` statement, which does both `enter` and `leave`, or neither. `enter` returns None."""
    block: Any = _Bracket()
    block.__enter__ = enter if gives is None else partial(next, filter(None, map(_call, [enter])), gives)
    block.__exit__ = partial(_call_and_ignore, defaultdict(partial(deque, map(_call, leave), 0)))
    if HAS_GAP_IN_WITH:
        block.__enter__ = lambda undo=block.__exit__: enter_or_undo(enter, undo) or gives  # type: ignore[func-returns-value]
    return block  # type: ignore[no-any-return]


def collector_paused() -> AbstractContextManager[None]:
    """For making many objects that stay. Hold `COMPILING` too, or a fork meanwhile leaves it off in the child."""
    return bracket(gc.disable, [gc.enable]) if gc.isenabled() else nullcontext()


def beyond_signals(function: Callable[[], T]) -> T:
    """Call it in a thread that runs no signal handlers. An interrupt ends the wait, and the call runs to its end."""
    return aside(function)() if threading.get_ident() == threading.main_thread().ident else function()


def aside(function: Callable[[], T]) -> Callable[[], T]:
    """Start it in another thread, and return what waits for its result."""
    results: list[T] = []
    errors: list[BaseException] = []
    (running := threading.Lock()).acquire()

    def work() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)
        running.release()

    def wait() -> T:
        running.acquire()
        if errors:
            raise errors.pop()
        return results[0]

    try:
        _thread.start_new_thread(work, ())  # `Thread.start` is Python that takes locks.
    except RuntimeError:  # Python is exiting, or the process may have no more threads.
        return function
    return wait
