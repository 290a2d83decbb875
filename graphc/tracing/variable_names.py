"""What a graph calls its variables. A name is a label: it makes two variables one only if neither has its own value."""

from __future__ import annotations

import itertools
from typing import cast

from graphc.graph.graph import Graph
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor

RNG_STATE = "@rng"


def has_own_value(variable: Tensor) -> bool:
    """Whether it was made in eager mode, or came with a model. Each Scope has a random generator of its own."""
    return (variable.place_in_storage is not None or variable.is_eager) and variable.state_name != RNG_STATE


def name_in(graph: Graph, variable: Tensor) -> str:
    """The variable's name, or `name@2` and so on if the graph gave that name to another variable first."""
    name, known = variable.name, cast("dict[str, Tensor]", graph.variables)
    for label in (name, *variable.labels):
        if known.get(label) is variable:
            return label
    for label in itertools.chain([name], (f"{name}@{k}" for k in itertools.count(2))):
        holder = known.get(label)
        if holder is None or not (has_own_value(holder) or has_own_value(variable)):
            break
    return label


def declare(graph: Graph, variable: Tensor) -> str:
    """Make it a variable of the graph, and return its name there."""
    label = name_in(graph, variable)
    if label not in graph.variables:
        graph.variables[label] = variable
        variable.is_in_program |= mode.static is not None
        if label not in variable.labels:
            variable.labels = (*variable.labels, label)
    return label


def name_in_scope(label: str, variable: Tensor) -> str:
    """Where a Scope has a variable that has no value of its own."""
    return variable.name if label.startswith(f"{variable.name}@") else label
