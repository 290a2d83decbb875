"""Calling graphc's own ops, which run as they are. All that they could read through an argument is guarded first."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphc.graph.dtypes import DType
from graphc.jit.python import calls, containers, converting, numbers, objects, purity, sequences, text
from graphc.jit.python.doubts import resolved
from graphc.jit.python.journal import CONTAINERS
from graphc.jit.python.numbers import Number
from graphc.jit.python.outside import is_fixed, is_ours, is_value
from graphc.jit.python.tracer import Uncompilable, refuse, tracer
from graphc.nn.layer.layers import Layer
from graphc.tracing import control_flow, core
from graphc.tracing.bind import current_frame, read
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import extract


def mapped(thing: Any, leaf: Callable[[Any], Any]) -> Any:
    thing = resolved(thing)
    if isinstance(thing, slice):
        return slice(*(mapped(part, leaf) for part in (thing.start, thing.stop, thing.step)))
    if isinstance(thing, tuple):
        return tuple.__new__(type(thing), [mapped(part, leaf) for part in thing])
    if isinstance(thing, dict):
        return {key: mapped(part, leaf) for key, part in containers.as_dict(thing).items()}
    if isinstance(thing, CONTAINERS):
        return (set if isinstance(thing, set) else list)(mapped(part, leaf) for part in sequences.iterate(thing))
    return leaf(thing)


def exposed(thing: Any) -> Any:
    """For one that is no container."""
    if isinstance(thing, Tensor):
        if thing in tracer.sharing.views and thing.graph_block is getattr(current_frame(), "block", None):
            read(thing)  # Its `stop_gradient` may be out of date.
        return thing
    if isinstance(thing, text.Text | sequences.Counted):
        return thing.settled()
    if is_value(thing) or isinstance(thing, Number | np.ndarray | type):
        return thing
    if purity.is_pure(thing):
        return converting.with_converted_closure(thing)
    if (
        isinstance(thing, types.FunctionType | types.MethodType | Layer)
        or (callable(thing) and not is_ours(type(thing)))
        or calls.is_static_function(thing)
    ):
        return callback(thing)
    if isinstance(thing, Iterator):
        return map(exposed, sequences.iterate(thing))
    if not (is_fixed(thing) or is_ours(type(thing))):
        refuse(f"it hands a {type(thing).__name__} to graphc")
    if id(thing) in tracer.outside.sources:
        pin(thing)
    return thing


def pin(thing: Any, skipped: tuple[str, ...] = ()) -> None:
    """Guard all of an object that graphc's own code will read for itself."""

    def leaf(part: Any) -> None:
        if isinstance(part, Tensor):
            containers.concrete([numbers.from_size(size) for size in part.sizes])
        elif not is_value(numbers.settled(part)) and not is_fixed(part):
            if not is_ours(type(part)):
                refuse(f"graphc's {type(thing).__name__} holds a {type(part).__name__}")
            pin(part)

    table = objects.table_of(thing)
    for name in [name for name in getattr(thing, "__dict__", ()) if name not in skipped]:
        mapped(containers.entry(table, name), leaf)
    require_unchanged(thing)


def require_unchanged(thing: object) -> None:
    path = tracer.outside.sources[id(thing)].path
    for shadow in tracer.outside.shadows.values():
        if shadow.source.path.startswith(f"{path}.") and shadow.is_changed:
            refuse(f"it changes {path}, and then uses it")


def callback(function: Any) -> Callable[..., Any]:
    """The user's code, for graphc's to call. In a Block of graphc's making, it may run any number of times."""
    frame = current_frame()

    def converted(*args: Any, **kwargs: Any) -> Any:
        if current_frame() is frame:
            return mapped(calls.call(function, *args, **kwargs), lambda leaf: leaf)
        with tracer.journal.region() as changes:
            result = mapped(calls.call(function, *map(calls.born, args), **kwargs), lambda leaf: leaf)
        if changes:
            refuse("a function that graphc calls, as for a derivative or for each step, changes Python's state")
        return result

    return converted


def holding(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For graphc's code that only keeps its arguments."""

    def prepared(thing: Any) -> Any:
        if isinstance(thing, (*CONTAINERS, tuple)):
            for part in thing if isinstance(thing, tuple) else containers.opened(thing):
                prepared(part)
        return thing.settled() if isinstance(thing, text.Text) else numbers.settled(thing)

    return function(*map(prepared, args), **{name: prepared(thing) for name, thing in kwargs.items()})


def call_natively(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = mapped((args, kwargs), exposed)
    found: list[Any] = []
    mapped(given, found.append)
    free = [leaf for leaf in found if isinstance(leaf, Number)]

    def call_with(replace: Callable[[Number], Any]) -> Any:
        args, kwargs = mapped(given, lambda leaf: replace(leaf) if isinstance(leaf, Number) else leaf)
        return function(*args, **kwargs)

    if not free:
        return calls.born(function(*given[0], **given[1]))
    # A Number goes in as a 0-d tensor, if the op takes one there, and then gives what it would for a number.
    wanted = _outcome(call_with, lambda number: number.source.value if number.is_known else number.kind(1))
    floats = [leaf.dtype for leaf in found if isinstance(leaf, Tensor) and leaf.dtype.is_inexact]
    choices: list[dict[type, DType]] = [{float: floats[0].real} if floats and not floats[0].is_half else {}]
    for dtype, _ in [form for form in wanted or () if isinstance(form, _Form)][:1]:
        choices += [{float: dtype, int: dtype}] if dtype.is_float else [{int: dtype}] * dtype.is_integer
    for dtypes in choices:
        replace = _as_tensors(dtypes)
        outcome = _outcome(call_with, replace)
        if outcome is not None and (outcome == wanted or (wanted is None and not numbers.are_known(*free))):
            return calls.born(call_with(replace))
    return calls.born(call_with(numbers.settled))


def _as_tensors(dtypes: dict[type, DType]) -> Callable[[Number], Tensor]:
    return lambda number: core.cast(number.tensor(), dtypes.get(number.category, numbers.DTYPES[number.category]))


class _Form(tuple[DType, int]):
    __slots__ = ()


def _outcome(call_with: Callable[[Any], Any], replace: Callable[[Number], Any]) -> list[Any] | None:
    """What the call would give, with a tensor's dtype and rank for the tensor. None if it would raise."""
    frame, results = current_frame(), []
    assert frame is not None
    try:
        control_flow.trace(frame, lambda _: results.append(call_with(replace)) or [], ())  # type: ignore[func-returns-value]
    except (Exception, Uncompilable):
        return None
    leaves, _ = extract(results, object)
    return [_Form((x.dtype, x.ndim)) if isinstance(x, Tensor) else repr(x) if is_value(x) else type(x) for x in leaves]
