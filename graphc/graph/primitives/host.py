"""The primitive that calls back into Python, and what it may ask for."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphc.graph.errors import ArgumentError, Location, UnsupportedError
from graphc.graph.nodes import primitive
from graphc.graph.types import Constraints, TensorType

MAX_WIDTH = 4096  # Of a format spec, and its precision: a few characters could otherwise ask for gigabytes.


class View(enum.StrEnum):
    """The Python object that `print` formats for an operand."""

    TENSOR = enum.auto()
    GRAD_TENSOR = enum.auto()  # One with `stop_gradient=False`.
    NUMBER = enum.auto()
    ELEMENTS = enum.auto()  # Each number by itself, with spaces between.


class Field(NamedTuple):
    """The arguments of `print` for one operand. Its first argument is the text before all fields."""

    view: str
    conversion: str
    spec: str
    text_after: str


def fields_of(arguments: Sequence[str]) -> list[Field]:
    length = len(Field._fields)
    return [Field(*arguments[start : start + length]) for start in range(1, len(arguments), length)]


def _print(operands: Sequence[TensorType], arguments: Sequence[str]) -> list[TensorType]:
    if len(arguments) != (wanted := 1 + len(Field._fields) * len(operands)):
        raise ArgumentError(f"printing {len(operands)} operands takes {wanted} arguments, not {len(arguments)}")
    for field in fields_of(arguments):
        if field.view not in list(View):
            raise ArgumentError(f"an operand is shown as one of {', '.join(View)}, not {field.view!r:.80}")
        if field.conversion not in ("", "s", "r"):
            raise ArgumentError(f"a conversion is '', 's' or 'r', not {field.conversion!r:.80}")
        if any(len(digits) > 20 or int(digits) > MAX_WIDTH for digits in re.findall(r"\d+", field.spec)):
            raise UnsupportedError(f"the format {field.spec!r:.80} has a width or a precision over {MAX_WIDTH}")
    return []


@dataclass(frozen=True, repr=False)
class PythonFunction:
    """What a `py_func` calls, and the line that asked for it."""

    function: Callable[..., Any]
    location: Location
    gives_gradients: bool = False  # Then None stands for zeros.

    def __repr__(self) -> str:
        return f"<{ascii(getattr(self.function, '__name__', type(self.function).__name__))[1:-1]}>"


@primitive("host_call", differentiable=False, effectful=True)
def host_call(
    sizes: Constraints,
    *operands: TensorType,
    function: str,
    arguments: tuple[str, ...],
    types: tuple[TensorType, ...] = (),
    target: PythonFunction | None = None,
    limit: tuple[int, ...] = (),
) -> Sequence[TensorType]:
    """Print the operands, or call a `target` on them. No text can spell one, so that a file can name no code.

    A `limit` is how often a process prints this, and a number that tells it from others with the same text.
    """
    if len(limit) not in (0, 2):
        raise ArgumentError(f"a limit is two numbers, not {limit!r:.80}")
    if function == "python" and not arguments:
        return types
    if function != "print" or types or target:
        raise ArgumentError(f"the host has only the functions print and python, not {function!r:.80} like this")
    return _print(operands, arguments)
