"""Recording a `host_call` that prints, and what any one does when it runs."""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.primitives.host import Field, PythonFunction, View, fields_of
from graphc.graph.types import TensorType
from graphc.tracing.bind import bind, eagerly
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


_LIMITED = itertools.count()
_printed = Counter[tuple[object, ...]]()


def show(parts: Sequence[str | Shown | Listed], most: int = 0) -> None:
    """Write the parts to what is `sys.stdout` when the op runs, in one piece, and add no newline.

    If `most` is positive, it is silent after so many times.
    """
    limit: dict[str, Any] = {"limit": (most, next(_LIMITED))} if most > 0 else {}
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
        bind(prim.host_call, *operands, function="print", arguments=tuple(arguments), **limit)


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


def _call_python(target: PythonFunction, arrays: Sequence[Array], types: Sequence[TensorType]) -> list[Array]:
    with eagerly():  # A function that uses graphc's ops must not add them to a Program.
        returned = target.function(*map(np.array, arrays))
    items = list(returned) if isinstance(returned, list | tuple) else [returned] * bool(types)
    if len(types) == 1 and len(items) != 1:
        items = [returned]  # A list of numbers.
    if len(items) != len(types):
        raise located(ArgumentError, f"{target} returns {len(items)} results, not {len(types)}", at=target.location)
    return [_as_declared(target, item, type) for item, type in zip(items, types, strict=True)]


def _as_declared(target: PythonFunction, item: Any, type: TensorType) -> Array:
    if item is None and target.gives_gradients:
        return np.zeros(type.shape, type.dtype.numpy)  # type: ignore[type-var]
    array = item.host_array if isinstance(item, Tensor) else np.asarray(item)
    fits = np.can_cast(array.dtype, np.float32 if type.dtype.is_float else type.dtype.numpy, "same_kind")
    if fits or array.dtype == type.dtype.numpy:
        converted = np.array(array, type.dtype.numpy, order="C")
        if array.shape != type.shape and not array.size == type.numel == 1:
            message = f"{target} returns the shape {list(array.shape)} for a result of type {type}"
            raise located(ShapeError, message, at=target.location)
        if type.dtype.is_inexact or np.array_equal(converted, array):
            return converted.reshape(type.shape)  # type: ignore[arg-type]
    found = f"{array.dtype.name} that does not fit" if array.dtype != object else repr(item)[:80]
    raise located(DTypeError, f"{target} returns {found}, for a result of type {type}", at=target.location)


def call_host(
    *arrays: Array,
    function: str,
    arguments: Sequence[str],
    types: Sequence[TensorType] = (),
    target: PythonFunction | None = None,
    limit: Sequence[int] = (),
) -> list[Array]:
    """What a `host_call` does, in the interpreter and in compiled code alike."""
    if limit:
        _printed[key := (*limit, *arguments)] += 1
        if _printed[key] > limit[0]:
            return []
    if function == "print":
        return _print(arrays, arguments)
    if target is None:
        raise located(UnsupportedError, "the Program calls a Python function, which its text does not hold")
    return _call_python(target, arrays, types)


REFERENCE[prim.host_call] = call_host
