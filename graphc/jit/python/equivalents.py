"""Functions that branch on their arguments, as plain Python. They are converted in place of the originals."""

# ruff: noqa: SIM110

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from graphc.static.nn.control_flow import is_bare


def any_(items: Iterable[Any]) -> bool:
    for item in items:
        if item:
            return True
    return False


def all_(items: Iterable[Any]) -> bool:
    for item in items:
        if not item:
            return False
    return True


def sum_(items: Iterable[Any], /, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def reduce(function: Callable[[Any, Any], Any], items: Iterable[Any], /, *first: Any) -> Any:
    result, *rest = *first, *items
    for item in rest:
        result = function(result, item)
    return result


def max_(best: Any, *others: Any) -> Any:
    for other in others:
        best = other if other > best else best
    return best


def min_(best: Any, *others: Any) -> Any:
    for other in others:
        best = other if other < best else best
    return best


def map_(function: Callable[..., Any], *columns: Iterable[Any]) -> Iterator[Any]:
    return (function(*row) for row in zip(*columns, strict=False))


def filter_(function: Callable[[Any], Any] | None, items: Iterable[Any]) -> Iterator[Any]:
    return (item for item in items if (item if function is None else function(item)))


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: Any = None, return_names: Any = None) -> Any:
    if pred:
        return None if true_fn is None else true_fn()
    else:
        return None if false_fn is None else false_fn()


def while_loop(cond: Any, body: Any, loop_vars: Sequence[Any], is_test: bool = False, name: Any = None) -> Any:
    variables = tuple(loop_vars)
    while cond(*variables):
        returned = body(*variables)
        variables = (returned,) if is_bare(returned, variables) else tuple(returned)
    return variables if isinstance(loop_vars, tuple) else list(variables)


def case(pred_fn_pairs: Sequence[Any], default: Any = None, name: Any = None) -> Any:
    pairs = list(pred_fn_pairs)
    if default is None:
        default = pairs.pop()[1]
    for pred, function in pairs:
        if pred:
            return function()
    return default()
