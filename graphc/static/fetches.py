"""What the items of a `fetch_list` stand for."""

from __future__ import annotations

from typing import Any

from graphc.framework.program import Program
from graphc.graph import edit
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.graph.nodes import Op, Value
from graphc.passes.program.gradients import backward_value
from graphc.static.arrays import TensorArray
from graphc.tracing.interpreter import describe
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import name_in


def _leaves(items: Any, is_whole: bool = True) -> list[Any]:
    if items is None and not is_whole:  # To skip it would shift the results after it.
        hint = "hint: a gradient is None if its source has stop_gradient=True or does not reach the target"
        raise located(DTypeError, "fetch_list holds None, which is neither a Tensor nor a name", hint)
    if isinstance(items, TensorArray) or not isinstance(items, list | tuple):
        return [] if items is None else [items]
    is_from_minimize = type(items) is tuple and len(items) == 2 and all(type(part) is list for part in items)
    if is_from_minimize and items[0] and isinstance(items[0][0], Op):  # As in Paddle, its pairs are not fetched.
        return list(items[0])
    return [leaf for item in items for leaf in _leaves(item, is_whole=False)]


def fetched_items(fetch_list: Any) -> list[Any]:
    """Those that a run returns something for."""
    return [item for item in _leaves(fetch_list) if not isinstance(item, Op)]


def fetched_groups(program: Program, fetch_list: Any) -> frozenset[int]:
    """The groups of updates whose ops are in the list."""
    ops = [item for item in _leaves(fetch_list) if isinstance(item, Op)]
    for op in ops:
        if op.group and op.results and not program.has_copy_of(op):
            message = f"the update {op.kind}, from {op.location}, is not in the Program that is being run"
            raise located(ArgumentError, message)
    return frozenset(op.group for op in edit.excerpt(ops).walk()) - {0}


def resolve_fetch(program: Program, item: object) -> Value:
    """A fetched variable is as the run leaves it; anything else is a value of the Program, or of its original."""
    if not isinstance(item, str | Tensor):
        raise located(DTypeError, f"a fetch must be a Tensor or a name, not {type(item).__name__}")
    name = item if isinstance(item, str) else item.state_name and name_in(program, item)
    if name in program.updates:
        return program.updates[name]
    value = program.find(name) if name is not None else item.value_in(program)  # type: ignore[union-attr]
    variable = program.variables.get(name or "")
    if value is None and variable is not None:
        return Frame(program, program.block).read(variable)
    if value is None and name is not None:
        value = backward_value(program, name)
    if value is None:
        what = repr(name) if name is not None else f"{item.name!r}, {describe(item.value)},"  # type: ignore[union-attr]
        raise located(ArgumentError, f"the fetch {what} is not a value of the Program that is being run")
    return value
