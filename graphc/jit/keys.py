"""Nested arguments as cache keys."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from graphc.utils.structures import parts_of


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
