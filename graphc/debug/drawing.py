"""A Program as a graph of its ops, for networkx and for Graphviz."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from graphc.graph.nodes import Block, Op, Value
from graphc.graph.text.printer import value_names
from graphc.graph.text.syntax import reference

if TYPE_CHECKING:
    from graphc.graph.graph import Graph


def edges_of(program: Graph) -> Iterator[tuple[Op, Op, int, Value]]:
    """(producer, consumer, operand position, value). A Block's parameters come from the op that holds it."""
    holders: dict[Block | None, Op] = {}
    for op in program.block.walk():
        holders.update(dict.fromkeys(op.blocks, op))
        for position, value in enumerate(op.inputs):
            if value.block is not None:
                yield value.producer or holders[value.block], op, position, value


def to_networkx(program: Graph) -> Any:
    import networkx

    names, graph = value_names(program), networkx.MultiDiGraph()
    numbers = {op: number for number, op in enumerate(program.block.walk())}
    parents = {inner: numbers[op] for op in numbers for block in op.blocks for inner in block.ops}
    for op, number in numbers.items():
        results = {names[result]: result.type for result in op.results}
        location = f"{op.location.file}:{op.location.line}"
        details = {"op": op.kind.name, "attrs": dict(op.attrs), "scope": op.location.scope, "parent": parents.get(op)}
        graph.add_node(number, results=results, location=location, **details)
    for producer, consumer, position, value in edges_of(program):
        graph.add_edge(numbers[producer], numbers[consumer], position, name=names[value], type=value.type)
    return graph


def to_dot(program: Graph) -> str:
    names = value_names(program)
    numbers = {op: number for number, op in enumerate(program.block.walk())}

    def nodes(block: Block, indent: str) -> Iterator[str]:
        for op in block.ops:
            rows = [op.kind.name, *(f"{reference(names[result])}: {result.type}" for result in op.results)]
            # Graphviz reads backslash escapes and HTML entities in labels.
            escaped = (row.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for row in rows)
            label = "\\n".join(escaped)
            yield f'{indent}op{numbers[op]} [label="{label}"];'
            for index, inner in enumerate(op.blocks):
                yield f"{indent}subgraph cluster_{numbers[op]}_{index} {{"
                yield f'{indent}  label="{op.kind} block {index}";'
                yield from nodes(inner, indent + "  ")
                yield f"{indent}}}"

    edges = [f"  op{numbers[producer]} -> op{numbers[consumer]};" for producer, consumer, _, _ in edges_of(program)]
    return "\n".join(["digraph program {", "  node [shape=box];", *nodes(program.block, "  "), *edges, "}", ""])
