"""Taking the tensors out of nested lists, tuples, dicts and dataclasses, and putting others in their places."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where item `index` was taken from."""

    index: int


def parts_of(nest: Any) -> dict[Any, Any] | None:
    """A container's parts by position, key or field, or None for a leaf."""
    if isinstance(nest, dict):
        return nest
    if isinstance(nest, list | tuple):
        return dict(enumerate(nest))
    if dataclasses.is_dataclass(nest) and not isinstance(nest, type | Slot):
        return {field.name: getattr(nest, field.name) for field in dataclasses.fields(nest)}
    return None


def with_parts(nest: Any, parts: dict[Any, Any]) -> Any:
    """A container like `nest` that holds `parts`."""
    if isinstance(nest, list | tuple):
        return getattr(nest, "_make", type(nest))(parts.values())
    twin = copy.copy(nest)
    for key, part in parts.items():
        if isinstance(twin, dict):
            twin[key] = part
        else:
            object.__setattr__(twin, key, part)  # A dataclass may be frozen.
    return twin


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    parts = parts_of(nest)
    if parts is None:
        return function(nest)
    return with_parts(nest, {key: map_leaves(function, part) for key, part in parts.items()})


def extract(nest: Any, kind: Any) -> tuple[list[Any], Any]:
    """The leaves that are instances of `kind`, and the nest with a Slot for each."""
    found: list[Any] = []

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, kind):
            return leaf
        found.append(leaf)
        return Slot(len(found) - 1)

    return found, map_leaves(take, nest)


def fill(structure: Any, items: Sequence[Any]) -> Any:
    """The inverse of `extract`."""
    return map_leaves(lambda leaf: items[leaf.index] if isinstance(leaf, Slot) else leaf, structure)


class _Identity:
    """Compares an object by identity, and keeps it alive so that no other takes its id."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item

    def __hash__(self) -> int:
        return id(self.item)


def as_key(structure: Any) -> object:
    """A key that is equal for two structures only if a function cannot tell them apart."""
    parts = parts_of(structure)
    if parts is not None:
        return type(structure), tuple((key, as_key(part)) for key, part in parts.items())
    if isinstance(structure, float | complex | slice):
        return type(structure), repr(structure)  # As text, since 0.0 == -0.0 and NaN != NaN.
    if isinstance(structure, set):
        return frozenset(structure)
    return (type(structure), structure) if isinstance(structure, Hashable) else _Identity(structure)
