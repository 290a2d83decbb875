"""Why an op of the source is behind no step of the Plan."""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.graph import Graph
from graphc.graph.nodes import Literal, Op, Value

_UNNEEDED = "Nothing that the run gives needs its value."
_BY_PASS = {
    **dict.fromkeys(["autodiff", "prune", "remove_dead_code"], _UNNEEDED),
    "fuse_attention": "It is part of the attention routine, which stands for this op:",
    "use_codes": "Its users work on the integer codes instead.",
    "decompose": "It only matters to gradients, or gives its operand as it is.",
    "fold_constants": "Its value is known when the Program is compiled.",
    "simplify": "It changes nothing, or was combined with its neighbour.",
    "merge_common_ops": "It computes nothing that an earlier op does not.",
    "merge_products": "It became a part of one deeper product.",
}


class Fate(NamedTuple):
    reason: str
    instead: int | None = None  # The position of the op that does its work.


def fates(stages: Mapping[str, Graph], placed: Container[int]) -> dict[int, Fate]:
    ops, last_pass = list(stages["source"].block.walk()), dict[int, str]()
    present = set(range(len(ops)))
    for name, graph in stages.items():
        remaining = {op.location.origin for op in graph.block.walk()}
        last_pass.update(dict.fromkeys(present - remaining, name))
        present = remaining
    twins, first_users = _twins(ops), {value: k for k, op in reversed(list(enumerate(ops))) for value in op.inputs}

    def fate(position: int) -> Fate:
        op, name = ops[position], None if position in present else last_pass[position]
        if op.kind is prim.gradient:
            return Fate("The pass autodiff expands it. Each backward op counts as the op that it differentiates.")
        if position in twins and name == "merge_common_ops":
            return Fate("It was merged with an equal op:", twins[position])
        if name is None:
            return Fate("It takes no work: its result is a plain copy, is empty, or is used only for its sizes.")
        while name == "fuse_attention" and last_pass.get(position) == name:
            position = first_users[ops[position].results[0]]
        return Fate(_BY_PASS.get(name, f"The pass {name} removed it."), position if name == "fuse_attention" else None)

    return {position: fate(position) for position in range(len(ops)) if position not in placed}


def _twins(ops: list[Op]) -> dict[int, int]:
    firsts, same, twins = dict[Hashable, int](), dict[Value, Value](), {}
    for position, op in enumerate(ops):
        operands = [(x.type, x.array.tobytes()) if isinstance(x, Literal) else same.get(x, x) for x in op.inputs]
        block = op.results[0].block if op.results and not op.blocks else op
        if (first := firsts.setdefault((block, op.kind, repr(op.attrs), *operands), position)) != position:
            twins[position] = first
            same.update(zip(op.results, ops[first].results, strict=True))
    return twins
