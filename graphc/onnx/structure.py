"""The order in which a graph's nodes are converted, and the limits on how many there may be."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, ModelProto, NodeProto

from graphc.files.disk import FileFormatError
from graphc.onnx.definitions import functions_of, label, local_function

MAX_NODES = 200_000  # With functions inlined.
MAX_DEPTH = 48  # Of calls and subgraphs inside each other.


def require_within_limits(nodes: int, depth: int) -> None:
    if nodes > MAX_NODES:
        raise FileFormatError(f"with its functions and loops expanded, the model has more than {MAX_NODES:,} nodes")
    if depth > MAX_DEPTH:
        raise FileFormatError(f"the model nests functions and subgraphs more than {MAX_DEPTH} deep")


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def require_expandable(model: ModelProto) -> None:
    """Refuse a model that would pass the limits, in time that follows the size of its file."""
    functions = functions_of(model)
    sizes: dict[int, int | None] = {}  # None while a function is being counted.

    def count(nodes: Iterable[NodeProto], depth: int) -> int:
        require_within_limits(0, depth)
        total = 0
        for node in nodes:
            size = 1 + sum(count(graph.node, depth + 1) for graph in _subgraphs(node))
            if function := local_function(node, functions):
                if id(function) not in sizes:
                    sizes[id(function)] = None
                    sizes[id(function)] = count(function.node, depth + 1)
                if (body := sizes[id(function)]) is None:
                    raise FileFormatError(f"the model's function {function.name!r} calls itself")
                size += body
            total += size
        require_within_limits(total, depth)
        return total

    count(model.graph.node, 0)


def _reads(node: NodeProto) -> Iterator[str]:
    """The names that a node takes from around it, also through its subgraphs."""
    yield from node.input
    for graph in _subgraphs(node):
        used = {info.name for info in graph.output}.union(*map(_reads, graph.node))
        yield from used.difference(
            (value.name for value in [*graph.input, *graph.initializer]), *(inner.output for inner in graph.node)
        )


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Each node after those that it reads from, and otherwise as in the file, which tools often leave unsorted."""
    producers = {name: i for i, node in reversed(list(enumerate(nodes))) for name in node.output if name}
    readers, awaited = defaultdict[int, list[int]](list), []
    for i, node in enumerate(nodes):
        sources = {producers[name] for name in _reads(node) if name in producers}
        awaited.append(len(sources))
        for source in sources:
            readers[source].append(i)
    ready = [i for i, count in enumerate(awaited) if not count]
    while ready:
        first = heapq.heappop(ready)
        yield nodes[first]
        for reader in readers[first]:
            awaited[reader] -= 1
            if not awaited[reader]:
                heapq.heappush(ready, reader)
    for node, count in zip(nodes, awaited, strict=True):
        if count:
            raise FileFormatError(f"the node {label(node)} depends on a cycle of nodes")
