"""The ops of a graph through which a gradient flows, found from its structure and not from `stop_gradient`.

A user may change that flag after asking for a gradient, and a pass may put other ops on the path.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.nodes import Op, Value, stops_gradient
from graphc.graph.types import TensorType

# For each parameter of the enclosing Blocks that is the same at every entry: the outermost Value that it stands for.
Origins: TypeAlias = Mapping[Value, Value]


@dataclass
class _Operand:
    type: TensorType
    stop_gradient: bool


def ancestors(targets: Iterable[Value], origins: Origins, sources: Iterable[Value] = ()) -> list[Op]:
    """The ops that the targets are computed from since the last `detach`, in order. Those before all of the
    `sources` are left out."""
    earliest = min((v.producer.serial if v.producer and v.producer.inputs else -1 for v in sources), default=-1)
    found: set[Op] = set()
    stack = list(targets)
    while stack:
        value = stack.pop()
        op = origins.get(value, value).producer
        if op is not None and op not in found and op.serial > earliest and op.inputs and op.kind is not prim.detach:
            found.add(op)
            stack.extend(op.inputs)
    return sorted(found, key=lambda op: op.serial)


def dependents(ops: Sequence[Op], origins: Origins, sources: Iterable[Value]) -> list[Op]:
    """Those of the ops that a source affects in any way."""
    affected, found = set(sources), []
    for op in ops:
        if any(origins.get(value, value) in affected for value in op.inputs):
            affected.update(op.results)
            found.append(op)
    return found


def flow(
    ops: Sequence[Op], origins: Origins, sources: Iterable[Value], stops: Container[Value]
) -> tuple[list[Op], set[Value]]:
    """Those of the ops that can carry a gradient back to a source, and the Values that it may go through."""
    flowing, found = {value for value in sources if value not in stops}, []
    for op in ops:
        inputs = [_Operand(value.type, origins.get(value, value) not in flowing) for value in op.inputs]
        results = [
            value
            for index, value in enumerate(op.results)
            if value not in stops and not stops_gradient(op.kind, inputs, op.attrs, index, value.type.dtype)
        ]
        if results:
            flowing.update(results)
            found.append(op)
    return found, flowing
