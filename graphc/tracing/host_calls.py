"""Printing from a Program: recording a `host_call`, and what one does when it runs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.primitives.host import Field, View, fields_of
from graphc.tracing.bind import bind
from graphc.tracing.mode import Settings, using
from graphc.tracing.reference import REFERENCE
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


class Shown(NamedTuple):
    """A tensor as a field of an f-string shows it."""

    tensor: Tensor
    as_number: bool = False  # Show `tensor.item()` instead.
    conversion: str = ""  # "", "s" or "r".
    spec: str = ""


class Listed(NamedTuple):
    """All elements of a tensor, each formatted by `spec`, with spaces between."""

    tensor: Tensor
    spec: str = ""


def show(parts: Sequence[str | Shown | Listed]) -> None:
    """Write the parts to what is `sys.stdout` when the op runs, in one piece, and add no newline."""
    operands, arguments = [], [""]
    for part in parts:
        if isinstance(part, str):
            arguments[-1] += part
        elif hasattr(part.tensor, "components"):
            raise located(UnsupportedError, "a Program cannot print a sparse tensor", "hint: print its parts")
        else:
            operands.append(part.tensor)
            arguments += _field(part)
    with using(grad_enabled=False):
        bind(prim.host_call, *operands, function="print", arguments=tuple(arguments))


def _field(part: Shown | Listed) -> Field:
    if isinstance(part, Listed):
        return Field(View.ELEMENTS.value, "", part.spec, "")
    view = View.NUMBER if part.as_number else View.TENSOR if part.tensor.stop_gradient else View.GRAD_TENSOR
    return Field(view.value, part.conversion, part.spec, "")


class _Output(Settings):
    take: Callable[[str], object] | None = None  # What gets this thread's text instead of `sys.stdout`.


_output = _Output()


@contextmanager
def held_output() -> Iterator[None]:
    """Collect what this thread's host calls print. It is written if the block ends normally, and else dropped."""
    held: list[str] = []
    with _output.using(take=held.append):
        yield
    if held:
        _write("".join(held))


def dropped_output() -> AbstractContextManager[None]:
    """For a run that the user did not ask for, such as a profiler's."""
    return _output.using(take=lambda text: None)


def _write(text: str) -> None:
    if _output.take is not None:
        _output.take(text)
    elif sys.stdout is not None:  # As `print` has it.
        sys.stdout.write(text)


def _formatted(array: Array, field: Field) -> str:
    items: list[Any]
    if field.view == View.ELEMENTS:
        items = array.ravel().tolist()
    else:
        tensor = Tensor(EagerValue(array))
        tensor.stop_gradient = field.view != View.GRAD_TENSOR
        items = [tensor.item() if field.view == View.NUMBER else tensor]
    if field.conversion:
        items = [repr(item) if field.conversion == "r" else str(item) for item in items]
    return " ".join(format(item, field.spec) for item in items)


def _print(arrays: Sequence[Array], arguments: Sequence[str]) -> list[Array]:
    pairs = zip(arrays, fields_of(arguments), strict=True)
    _write(arguments[0] + "".join(_formatted(array, field) + field.text_after for array, field in pairs))
    return []


_FUNCTIONS: dict[str, Callable[[Sequence[Array], Sequence[str]], list[Array]]] = {"print": _print}


def call_host(*arrays: Array, function: str, arguments: Sequence[str]) -> list[Array]:
    """What a `host_call` does, in the interpreter and in compiled code alike."""
    return _FUNCTIONS[function](arrays, arguments)


REFERENCE[prim.host_call] = call_host
