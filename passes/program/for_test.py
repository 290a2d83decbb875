"""Taking a graph out of training."""

from __future__ import annotations

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op, Value


def leave_training(graph: Graph) -> None:
    """Drop what optimizers added, and switch every op that has a `training` attribute off."""
    for op in graph.block.walk():
        if op.attrs.get("training") is True:
            edit.redefine(op, op.attrs | {"training": False})
    before: dict[Value, Value] = {}  # What a result stands for once its op no longer trains.
    for op in graph.block.ops:
        if "training" in op.attrs:
            # By convention, such an op's last `updated` results are new values of its last `updated` inputs.
            count = op.attrs.get("updated", 0)
            for new, old in zip(op.results[::-1][:count], op.inputs[::-1][:count], strict=True):
                before[new] = before.get(old, old)
    edit.replace_uses(graph.block, before)
    graph.updates = {name: value for name, value in graph.updates.items() if not _is_unchanged(name, value)}
    needed, kept = {*graph.updates.values(), *graph.block.results}, set[Op]()
    for op in reversed(graph.block.ops):
        if not op.training_only or not needed.isdisjoint(op.results):
            kept.add(op)
            needed.update(op.inputs)
    edit.keep_only(graph.block, kept)


def _is_unchanged(name: str, value: Value) -> bool:
    return value.producer is not None and value.producer.kind is prim.state and value.producer.attrs["name"] == name
