"""Functions that branch on their arguments, as plain Python. They are converted in place of the originals."""

# ruff: noqa: SIM110

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from graphc.jit.python.numbers import are_known
from graphc.ops.manipulation import concat, stack
from graphc.ops.math import full, to_tensor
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


def create_array(dtype: Any, initialized_list: Sequence[Any] | None = None) -> list[Any]:
    return [] if initialized_list is None else list(initialized_list)


def array_length(array: list[Any]) -> int:
    return len(array)


def array_read(array: list[Any], i: Any) -> Any:
    return array[int(i)]


def array_write(x: Any, i: Any, array: list[Any] | None = None) -> list[Any]:
    array, position = [] if array is None else array, int(i)
    if are_known(position, len(array)) and position != len(array):
        array[position] = x
    else:
        assert position == len(array), "a compiled function can write at a computed index only to append"
        array.append(x)
    return array


def tensor_array_to_tensor(input: list[Any], axis: int = 1, use_stack: bool = False, name: Any = None) -> Any:
    if use_stack:
        return stack(input, axis), full([len(input)], 1, "int64")
    return concat(input, axis), to_tensor([x.shape[axis] for x in input], "int64")
