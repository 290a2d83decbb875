"""The errors that graphc raises, and the source locations that they point to."""

from __future__ import annotations

import contextlib
import enum
import linecache
import os
import sys
import warnings
from types import FrameType
from typing import NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# No op is named after a function of these.
_TRACER = tuple(os.path.join(_PACKAGE, "jit", part) for part in ("python", "attempts.py", "trace.py", "unguarded.py"))
_NOT_THE_USERS = (_PACKAGE, contextlib.contextmanager.__code__.co_filename)


class Location(NamedTuple):
    """The user's line that made an op, and the graphc function that it called."""

    file: str
    line: int
    call: str
    origin: int = -1  # During a compilation: the op's position in the Program that is being compiled.
    scope: str = ""  # The `name_scope`s and Layers around it, joined by "/".
    is_backward: bool = False  # Whether it is a part of the derivative of the op that this line made.

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f":  {source}" if source else "")


def user_location(scope: str = "") -> Location:
    """Return the innermost frame of the call stack that lies outside graphc."""
    frame: FrameType = sys._getframe(1)
    call = ""
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        name = frame.f_code.co_name
        if frame.f_code.co_filename.startswith(_TRACER):
            pass
        elif name.endswith("__") and name not in ("__call__", "__init__", "__enter__", "__exit__"):
            call = name.strip("_")
        elif name[0] not in "_<" and name not in ("forward", "located", "refuse", "warn_at_user"):
            call = name
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno, call, -1, scope)


def entry_frame(frame: FrameType) -> FrameType:
    """From one of graphc's frames on outwards, the one that the user's code called."""
    while frame.f_back is not None and frame.f_back.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return frame


class GraphcError(Exception):
    """The base of the errors that name an op and the user's line."""


class ShapeError(GraphcError, ValueError):
    """Shapes, ranks or axes do not fit together."""


class DTypeError(GraphcError, TypeError, ValueError):
    """An op does not take this type or dtype, or these together. Paddle raises either base class, by op and mode."""


class ArgumentError(GraphcError, ValueError):
    """An argument has a value that the op cannot take."""


class OutOfRangeError(GraphcError, IndexError, ValueError):
    """An index, id or label lies outside its tensor. Paddle raises either base class, depending on the op."""


class DivisionByZeroError(GraphcError, ZeroDivisionError, ValueError):
    """An integer was divided by zero."""


class UnsupportedError(GraphcError, NotImplementedError):
    """Paddle accepts this argument value, but graphc does not implement it."""


class DeviceError(GraphcError, RuntimeError, ValueError):
    """A GPU is missing or has failed, or tensors are on different devices. Paddle raises either base class."""


class NoGpuError(DeviceError, UnsupportedError):
    """The machine lacks what a GPU needs, so that device is as unsupported as any other."""


class CompilerError(RuntimeError):
    """A bug in graphc itself, never in the user's Program."""


class CheckError(enum.StrEnum):
    """The names by which a `check` op says what it raises."""

    INDEX = enum.auto()
    VALUE = enum.auto()
    SHAPE = enum.auto()
    ZERO = enum.auto()
    UNSUPPORTED = enum.auto()


CHECK_ERRORS: dict[str, type[GraphcError]] = {
    CheckError.INDEX: OutOfRangeError,
    CheckError.VALUE: ArgumentError,
    CheckError.SHAPE: ShapeError,
    CheckError.ZERO: DivisionByZeroError,
    CheckError.UNSUPPORTED: UnsupportedError,
}


def located(kind: type[GraphcError], message: str, *details: str, at: Location | None = None) -> GraphcError:
    """Build an error that starts with the op the user called and ends with their line."""
    location = at or user_location()
    heading = f"{location.call}: {message}" if location.call else message
    return kind("\n  ".join([heading, *details, f"at {location}"]))


def warn_at_user(message: str) -> None:
    """Issue a warning that points at the user's line, however deep in graphc it arises."""
    where = user_location()
    warnings.warn_explicit(message, UserWarning, where.file, where.line)
