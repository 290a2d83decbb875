"""Running a function under the tracer, as often as it takes, and saying where that failed."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from graphc.framework.program import Program
from graphc.graph.errors import Location, UnsupportedError, located
from graphc.jit.python import calls, library, standard, syntax  # noqa: F401 (Importing them makes them known.)
from graphc.jit.python.doubts import Copies
from graphc.jit.python.guards import Guards, Source
from graphc.jit.python.inputs import Inputs
from graphc.jit.python.journal import Journal
from graphc.jit.python.outside import Outside
from graphc.jit.python.sharing import Sharing
from graphc.jit.python.tracer import FLAGS_AT_FIRST, Restart, Uncompilable, refuse, tracer
from graphc.static.input_spec import InputSpec
from graphc.tracing.bind import recording
from graphc.tracing.mode import mode, using
from graphc.tracing.variants import Variation
from graphc.utils.structures import leaves

T = TypeVar("T")
_MOST_RESTARTS = 100


class Attempts:
    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.call = function, args, kwargs
        self._failures: list[BaseException] = []

    @property
    def failure(self) -> BaseException:
        """The one that most attempts met, or else the latest. The others traced a loop in a way that did not suit."""
        ((text, _),) = Counter(map(str, reversed(self._failures))).most_common(1)
        return next(error for error in self._failures if str(error) == text)

    def repeat(
        self,
        attempt: Callable[[Program], T],
        declared: Mapping[int, InputSpec] | None = None,
        variation: Variation | None = None,
    ) -> T | None:
        """Until it no longer starts again. None if it fails. Without `declared`, the trace has no guards to rely on."""
        arrays = {id(leaf) for leaf in leaves(self.call[1:]) if isinstance(leaf, np.ndarray)}
        lasting: dict[str, Any] = {
            "lessons": set(),
            "failures": self._failures,
            "variation": variation,
            "is_export": declared is None,
        }
        for _ in range(_MOST_RESTARTS):
            program, casts = Program(), mode.casts  # Recording switches them off.
            fresh = {
                "guards": Guards(*self.call),
                "outside": Outside(),
                "inputs": Inputs(program, declared or {}, arrays),
                "sharing": Sharing(),
                "journal": Journal(),
                "copies": Copies(),
                "later": [],
                "buffers": set(),
            }
            with (
                recording(program) as frame,
                using(static=None, grad_enabled=mode.grad_enabled, casts=casts),
                tracer.using(**lasting, **fresh, **FLAGS_AT_FIRST),
            ):
                frame.rules = tracer.sharing
                try:
                    return attempt(program)
                except Restart:
                    continue
                except (Exception, Uncompilable) as error:
                    self._failures.append(error)
                    return None
        self._failures.append(Uncompilable("its loops cannot be traced in any of the ways that were tried"))
        return None


def run() -> Any:
    """Call the function that the guards are for, on the stand-ins of its arguments."""
    guards, outside, before = tracer.guards, tracer.outside, mode.grad_enabled
    function, args, kwargs = map(guards.evaluate, ("function", "args", "kwargs"))
    settings = guards.constant(mode)
    guards.require(f"{settings}.grad_enabled is {before}", "whether gradients are tracked")
    guards.require(f"{settings}.default_dtype is {guards.constant(mode.default_dtype)}", "the default dtype")
    guards.require(f"{settings}.casts == {guards.constant(mode.casts)}", "the state of auto_cast")
    guards.require(f"len(args) == {len(args)}", "the number of arguments")
    guards.require(f"tuple(kwargs) == {guards.constant(tuple(kwargs))}" if kwargs else "not kwargs", "the keywords")
    names = [*parameter_names(function), *(f"args[{position}]" for position in range(len(args)))]
    given = [outside.load(guards.derive(f"args[{position}]", names[position])) for position in range(len(args))]
    named = {key: outside.load(guards.derive(f"kwargs[{guards.constant(key)}]", key)) for key in kwargs}
    tracer.has_free_arguments = tracer.has_free_numbers
    if inspect.ismethod(function):
        given.insert(0, outside.load(guards.derive("function.__self__", "self")))
    source = (
        guards.derive("function.__func__", "the function")
        if inspect.ismethod(function)
        else Source("function", "", function)
    )
    result = calls.call(outside.load(source._replace(path=name_of(function))), *given, **named)
    if mode.grad_enabled is not before:
        refuse("it switches the tracking of gradients for its caller")
    return result


def name_of(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def parameter_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]


def location_of(failure: BaseException | None, function: object) -> Location:
    """The innermost line of the user's on the way to it, or else the function's first."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)  # type: ignore[arg-type]
    lines = [(code.co_filename, code.co_firstlineno)] if code else []
    for frame, line in traceback.walk_tb(failure.__traceback__ if failure else None):
        if str(frame.f_globals.get("__name__", "graphc")).partition(".")[0] not in (
            "graphc",
            "numpy",
            *sys.stdlib_module_names,
        ):
            lines.append((frame.f_code.co_filename, line))
    return Location(*lines[-1], "") if lines else Location("<unknown>", 0, "")


def as_error(failure: BaseException, function: object) -> BaseException:
    if not isinstance(failure, Uncompilable):
        return failure
    error = located(
        UnsupportedError, f"{name_of(function)} cannot be compiled: {failure}", at=location_of(failure, function)
    )
    return error.with_traceback(failure.__traceback__)
