"""Taking the tensors out of nested lists, tuples, dicts and dataclasses, and putting others in their places."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Slot:
    """Where item `index` was taken from."""

    index: int


class Undivided:
    """Marks a list that is a leaf, since it is more than its items."""


def parts_of(structure: Any) -> dict[Any, Any] | None:
    """A container's parts by position, key or field, or None for a leaf."""
    if isinstance(structure, dict):
        return structure
    if isinstance(structure, list | tuple):
        return None if isinstance(structure, Undivided) else dict(enumerate(structure))
    if dataclasses.is_dataclass(structure) and not isinstance(structure, type | Slot):
        return {field.name: getattr(structure, field.name) for field in dataclasses.fields(structure)}
    return None


def with_parts(structure: Any, parts: dict[Any, Any]) -> Any:
    """A container like `structure` that holds `parts`."""
    if isinstance(structure, list | tuple):
        return type(structure)(*parts.values()) if hasattr(structure, "_fields") else type(structure)(parts.values())
    twin = copy.copy(structure)
    for key, part in parts.items():
        if isinstance(twin, dict):
            twin[key] = part
        else:
            object.__setattr__(twin, key, part)  # A dataclass may be frozen.
    return twin


def map_leaves(structure: Any, function: Callable[[Any], Any]) -> Any:
    parts = parts_of(structure)
    if parts is None:
        return function(structure)
    return with_parts(structure, {key: map_leaves(part, function) for key, part in parts.items()})


def extract(structure: Any, kind: Any) -> tuple[list[Any], Any]:
    """The leaves that are instances of `kind`, and the structure with a Slot for each."""
    found: list[Any] = []

    def take(leaf: Any) -> Any:
        if not isinstance(leaf, kind):
            return leaf
        found.append(leaf)
        return Slot(len(found) - 1)

    return found, map_leaves(structure, take)


def fill(structure: Any, items: Sequence[Any]) -> Any:
    """The inverse of `extract`."""
    return map_leaves(structure, lambda leaf: items[leaf.index] if isinstance(leaf, Slot) else leaf)


def outline(structure: Any, kind: Any) -> Any:
    """The structure, for comparing and showing: "tensor" for each leaf of `kind`, and lists for tuples."""
    parts = parts_of(structure)
    if parts is None:
        return "tensor" if isinstance(structure, kind) else structure
    outlines = {key: outline(part, kind) for key, part in parts.items()}
    return list(outlines.values()) if isinstance(structure, list | tuple) else outlines


def leaves_like(template: Any, structure: Any, kind: Any) -> list[Any]:
    """What `extract` finds in `structure`, but in the order of `template`, which has the same outline."""
    expected, parts = parts_of(template), parts_of(structure)
    if expected is None or parts is None:
        return [structure] if isinstance(structure, kind) else []
    return [leaf for key, part in expected.items() for leaf in leaves_like(part, parts[key], kind)]


def leaves(structure: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """Those of a container that is reached twice, as in a cycle, come once."""
    seen, parts = set() if seen is None else seen, parts_of(structure)
    if parts is None:
        yield structure
    elif id(structure) not in seen:
        seen.add(id(structure))
        for part in parts.values():
            yield from leaves(part, seen)
