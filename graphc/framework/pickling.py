"""A Program as a pickle: its IR text, and beside that what the text leaves out."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import Location
from graphc.graph.nodes import OpKind, Value
from graphc.graph.text.parser import parse_into
from graphc.graph.text.printer import lossless_text
from graphc.graph.types import TensorType
from graphc.passes.program.definitions import without_definitions
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import has_own_value

if TYPE_CHECKING:
    from graphc.framework.program import Program

_NOT_PICKLED = {"value", "labels", "place_in_storage", "_startup", "_resident", "_grad", "_gradient_hooks"}


class _Named(NamedTuple):
    """A variable whose value is in a Scope."""

    cls: type[Tensor]
    dtype: Any
    shape: tuple[int, ...]
    stop_gradient: bool
    attributes: dict[str, Any]


def state_of(program: Program) -> dict[str, Any]:
    plain, pool, targets = without_definitions(program).copy(), dict[str, Array](), {}
    for position, op in enumerate(plain.block.walk()):
        if op.kind is prim.host_call and "target" in op.attrs:
            targets[position] = op.attrs["target"]
            edit.redefine(op, {key: item for key, item in op.attrs.items() if key != "target"})
    return {
        "text": lossless_text(plain, pool),
        "modules": sorted({kind.module for kind in OpKind.by_name.values() if kind.module.startswith("graphc.")}),
        "pool": pool,
        "targets": targets,
        "locations": [tuple(op.location) for op in plain.block.walk()],
        "variables": {name: x if has_own_value(x) else _named(x) for name, x in program.variables.items()},
        **{key: getattr(program, key) for key in ("supplied", "startup", "passes", "seed")},
    }


def restore(program: Program, state: dict[str, Any]) -> None:
    for module in state["modules"]:  # As pickle does for a class: they define the ops.
        importlib.import_module(module)
    parse_into(program, state["text"], "<pickle>", state["pool"], OpKind.by_name.get)
    for position, (op, location) in enumerate(zip(program.block.walk(), state["locations"], strict=True)):
        op.location = Location(*location)
        if position in state["targets"]:
            edit.redefine(op, op.attrs | {"target": state["targets"][position]})
    program.variables = {name: _variable(x) if isinstance(x, _Named) else x for name, x in state["variables"].items()}
    for name, variable in program.variables.items():
        variable.labels = (*variable.labels, name)
    vars(program).update({key: state[key] for key in ("supplied", "startup", "passes", "seed")})


def _named(x: Tensor) -> _Named:
    attributes = {key: item for key, item in vars(x).items() if key not in _NOT_PICKLED}
    return _Named(type(x), x.dtype, tuple(x.shape), x.stop_gradient, attributes)


def _variable(named: _Named) -> Tensor:
    variable = named.cls(Value(TensorType(named.dtype, named.shape)))
    vars(variable).update(named.attributes)
    variable.stop_gradient = named.stop_gradient
    return variable
