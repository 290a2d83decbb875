"""One attempt at tracing a call, and the two ways in which it is given up."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, NoReturn

from graphc.tracing.mode import Settings

if TYPE_CHECKING:
    from graphc.jit.python.doubts import Copies
    from graphc.jit.python.guards import Guards
    from graphc.jit.python.inputs import Inputs
    from graphc.jit.python.journal import Journal
    from graphc.jit.python.outside import Outside
    from graphc.jit.python.sharing import Sharing
    from graphc.tracing.tensor import Tensor
    from graphc.tracing.variants import Variation


class Uncompilable(BaseException):
    """The call must run eagerly. It is no `Exception`, so that the traced code's handlers let it pass."""


class Restart(BaseException):
    """The trace must start again, with the lesson that it has just learnt."""


class Tracer(Settings):
    """The parts of this thread's trace."""

    guards: Guards
    outside: Outside
    inputs: Inputs
    sharing: Sharing
    journal: Journal
    variation: Variation | None  # Without it, no size and no number becomes free by itself.
    copies: Copies
    later: list[tuple[str, object]]  # Statements on inputs for after the run, each with what its `{}` stands for.
    buffers: set[Tensor]  # Those that have replaced a Layer's variable.
    failures: list[BaseException]  # Of all attempts.
    has_free_numbers: bool
    has_free_arguments: bool  # Whether some of those numbers are arguments.
    has_converted: bool  # Whether a branch or a loop of Python's has become an op.
    is_unconverted: bool  # Whether code of the user's that has no source is running.
    flushes: bool  # Whether a `print` does.
    lessons: set[Hashable]  # What earlier attempts found out.
    is_export: bool
    is_quiet: bool  # Whether a loop is only counting its steps, and so prints nothing.
    raised: BaseException | None  # By the latest `raise` statement.


tracer = Tracer()
FLAGS_AT_FIRST = {"raised": None} | dict.fromkeys(
    ["has_free_numbers", "has_free_arguments", "has_converted", "is_unconverted", "flushes", "is_quiet"], False
)


def refuse(reason: str) -> NoReturn:
    raise Uncompilable(reason)


def learn(lesson: Hashable) -> NoReturn:
    tracer.lessons.add(lesson)
    raise Restart
