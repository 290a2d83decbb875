"""What both of Paddle's formats are read into: ops with the newer names, over variables that may be assigned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from graphc.graph.dtypes import DType

MAX_RANK = 32


class Name(str):
    """A reference to a variable, as opposed to an attribute's text."""

    __slots__ = ()


ASSERTED = Name("%asserted")  # Whether every assertion has held.


class Node(NamedTuple):
    """An input or an attribute is a Name, a plain value or a list of those. An output is a Name, Names or None."""

    op: str
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    attrs: Mapping[str, Any] = {}
    blocks: Sequence[Body] = ()


class Body(NamedTuple):
    nodes: list[Node]
    params: Sequence[Name] = ()
    results: Sequence[Name | None] = ()

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def assigned(self) -> list[Name]:
        return list(dict.fromkeys(name for node in self.walk() for name in names_in(node.outputs)))


class Declared(NamedTuple):
    """A feed or a weight. A negative size is free."""

    dtype: DType
    shape: tuple[int, ...]
    is_parameter: bool = False
    stop_gradient: bool = True


class Source(NamedTuple):
    body: Body
    feeds: dict[Name, Declared]
    weights: dict[Name, Declared]
    fetches: list[tuple[str, Name]]  # What each is called, and its variable.


def names_in(item: Any) -> Iterator[Name]:
    if isinstance(item, Name):
        yield item
    elif isinstance(item, list | tuple):
        for part in item:
            yield from names_in(part)


def as_shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    if len(sizes) > MAX_RANK or not all(type(size) is int for size in sizes):
        raise ValueError(f"it declares the shape {sizes!r:.200}")
    return tuple(sizes)
