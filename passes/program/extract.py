"""Taking from a user's Program the part that one kind of run needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import Location
from graphc.graph.graph import Graph
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Value
from graphc.graph.types import TensorType
from graphc.passes.optimize.simplify import SMALL_CONSTANT


class Inputs(NamedTuple):
    """The feeds that a run takes, in order, and the variables that it reads."""

    feeds: list[tuple[str, TensorType]]
    reads: dict[str, TensorType]

    @staticmethod
    def of(program: Graph) -> Inputs:
        feeds, reads = (
            [(op.attrs["name"], op.attrs["type"]) for op in program.block.ops if op.kind is kind]
            for kind in (prim.data, prim.state)
        )
        return Inputs(feeds, dict(reads))

    def names(self) -> list[list[str]]:
        return [[name for name, _ in self.feeds], list(self.reads)]

    def only(self, feeds: Iterable[str], reads: Iterable[str]) -> Inputs:
        fed = set(feeds)
        return Inputs([feed for feed in self.feeds if feed[0] in fed], {name: self.reads[name] for name in reads})


class Source(NamedTuple):
    """What is compiled. The code depends on `program` alone, so it can be cached; the rest is bound when it is run."""

    program: Graph  # Its Block's results are the fetches.
    pooled: list[Array]
    locations: list[Location]  # Indexed by each op's `Location.origin`.


def extract(program: Graph, fetches: Sequence[Value], updates: dict[str, Value]) -> Source:
    needed = edit.excerpt(live_ops(program.block, [*fetches, *updates.values()]), fetches)
    source, copies = Source(program.empty_like(), [], []), dict[Value, Value]()
    edit.copy_block(needed, source.program.block, copies)
    source.program.updates = {name: copies.get(value, value) for name, value in updates.items()}
    source.program.variables, source.program.supplied = {}, {}
    places: dict[int, int] = {}
    for op in source.program.block.walk():
        op.location = op.location._replace(origin=len(source.locations))
        source.locations.append(op.location)
        if op.kind is prim.constant and op.attrs["value"].size > SMALL_CONSTANT:
            array = op.attrs["value"]
            if places.setdefault(id(array), len(source.pooled)) == len(source.pooled):
                source.pooled.append(np.require(array, requirements=["C", "A"]))
            edit.redefine(op, {"index": places[id(array)], "type": op.results[0].type}, prim.pooled)
    return source
