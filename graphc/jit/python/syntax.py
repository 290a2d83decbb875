"""What converted code calls in place of Python's own syntax."""

from __future__ import annotations

import contextlib
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from graphc.graph.errors import GraphcError
from graphc.jit.python import branches, calls, containers, loops, objects, sequences, text
from graphc.jit.python.doubts import Maybe, resolved
from graphc.jit.python.guards import ABSENT
from graphc.jit.python.journal import CONTAINERS
from graphc.jit.python.outside import is_ours
from graphc.jit.python.statements import GO_ON, RETURN
from graphc.jit.python.tracer import Restart, Uncompilable, refuse, tracer
from graphc.nn.layer.layers import Layer
from graphc.tracing.shapes import Size

span = slice
branch, both, either = branches.branch, branches.both, branches.either
for_loop, while_loop, listed = loops.for_loop, loops.while_loop, loops.listed
truth, negation, unary, binary, in_place = (
    objects.truth,
    objects.negation,
    objects.unary,
    objects.binary,
    objects.in_place,
)
call, born, iterate, unpacked = calls.call, calls.born, sequences.iterate, sequences.unpacked
joined, formatted, key, mapping = text.joined, text.formatted, containers.concrete, containers.as_dict


class Attributes:
    """`Attributes(x)["name"]` is `x.name`, wherever that can stand."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __getitem__(self, name: str) -> Any:
        return objects.attribute(self._thing, name)

    def __setitem__(self, name: str, value: object) -> None:
        objects.set_attribute(self._thing, name, value)

    def __delitem__(self, name: str) -> None:
        objects.set_attribute(self._thing, name)


class Items:
    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __getitem__(self, key: object) -> Any:
        return objects.item(self._thing, key)

    def __setitem__(self, key: object, value: object) -> None:
        objects.set_item(self._thing, key, value)

    def __delitem__(self, key: object) -> None:
        objects.set_item(self._thing, key)


class Managed:
    def __init__(self, manager: Any, pattern: tuple[Any, ...] | None) -> None:
        self._manager, self._pattern = manager, pattern

    def _call(self, name: str, *args: object) -> Any:
        if is_ours(type(self._manager)) and not isinstance(self._manager, Layer):
            return getattr(self._manager, name)(*args)
        return calls.call(objects.attribute(self._manager, name), *args)

    def __enter__(self) -> Any:
        value = self._call("__enter__")
        return value if self._pattern is None else sequences.unpacked(value, self._pattern)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Uncompilable | Restart) and not is_ours(type(self._manager)):
            return False
        is_swallowed = bool(self._call("__exit__", kind, error, None)) and error is not None
        if is_swallowed:
            caught()
        return is_swallowed


def entered(own: types.FunctionType, outer: types.FunctionType, keywords: object) -> None:
    """A converted function begins. The two lambdas close over the variables that it assigns."""
    for cell in own.__closure__ or ():
        tracer.journal.born(cell)
    calls.born(keywords)
    tracer.journal.touch_variables(outer)


def variables(function: Any, names: tuple[str, ...], closure: types.FunctionType) -> Any:
    """`locals()`. Of the names that the caller mentions, the lambda closes over those that are no globals."""
    if function is not locals:
        return call(function)
    cells, found = dict(zip(closure.__code__.co_freevars, closure.__closure__ or (), strict=True)), {}
    for name in filter(cells.__contains__, names):
        with contextlib.suppress(ValueError):  # It is not bound yet.
            found[name] = resolved(cells[name].cell_contents)
    return born(found)


def returned(result: Any) -> Any:
    return resolved(result.value if type(result) is Maybe else result)


def then(signal: Any, rest: Callable[[], Any]) -> Any:
    return branches.branch(signal == GO_ON, rest, lambda: signal)


def endless(signal: Any) -> int:
    return RETURN


def compare(names: tuple[str, ...], left: Any, right: Any, *rest: Callable[[], Any]) -> Any:
    result = objects.compared(names[0], left, right)
    return branches.both(result, lambda: compare(names[1:], right, rest[0](), *rest[1:])) if rest else result


def testable(thing: Any) -> Any:
    """For an `and` or an `or` that Python itself evaluates."""
    if objects.python_method(thing, "__bool__") or objects.python_method(thing, "__len__"):
        refuse(f"it tests a {type(thing).__name__} beside an assignment expression")
    return containers.opened(thing) if isinstance(thing, CONTAINERS) else containers.concrete(thing)


def plainly(thing: Any, pattern: object) -> Any:
    """For a value that is both unpacked and assigned whole."""
    return (
        containers.comparable(thing)
        if type(thing) in (list, tuple, Size)
        else refuse("it unpacks in a chained assignment")
    )


def place(holder: Any, key: object) -> tuple[Any, object, Any]:
    return holder, key, holder[key]


def updated(found: tuple[Any, object, Any], name: str, value: object) -> None:
    holder, key, old = found
    holder[key] = objects.in_place(name, old, value)


def new_set(items: list[Any]) -> Any:
    return calls.call(set, items)


def decorator(function: Any) -> Callable[[Any], Any]:
    return lambda decorated: calls.call(function, decorated)


def imported(module: str, package: str | None, name: str) -> Any:
    found = calls.call(getattr, importlib.import_module(module, package), name, ABSENT)
    return importlib.import_module(f"{module.removesuffix('.')}.{name}", package) if found is ABSENT else found


def raised(error: Any) -> Any:
    tracer.raised = calls.call(error) if isinstance(error, type) else error
    return tracer.raised


def caught() -> None:
    """A handler of the user's is about to run. It may not hide what eager code would not have raised."""
    error = sys.exception()
    if isinstance(error, GraphcError | branches.Conditional):
        refuse(f"it handles this error: {error}")
    if error is not None and not isinstance(error, Exception):
        raise error
