"""Nested lists, tuples and dicts. Unlike graphc's own walk, Paddle's takes a dict's values by their sorted keys."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional.windows import ints_per_axis
from graphc.utils.structures import with_parts

__all__ = ["assert_same_structure", "convert_to_list", "flatten", "is_sequence", "map_structure", "pack_sequence_as"]


def is_sequence(seq: object) -> bool:
    return isinstance(seq, list | tuple | dict)


def convert_to_list(value: Any, n: int, name: str) -> list[Any]:
    """`n` integers, from so many or from one."""
    return list(ints_per_axis(value, n, name, lowest=0))


def _keys(nest: Any) -> Sequence[Any]:
    return sorted(nest) if isinstance(nest, dict) else range(len(nest))


def flatten(nest: Any) -> list[Any]:
    return [leaf for key in _keys(nest) for leaf in flatten(nest[key])] if is_sequence(nest) else [nest]


def _packed(nest: Any, leaves: Iterator[Any]) -> Any:
    return (
        with_parts(nest, {key: _packed(nest[key], leaves) for key in _keys(nest)})
        if is_sequence(nest)
        else next(leaves)
    )


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any]) -> Any:
    if (count := len(flatten(structure))) != len(flat_sequence):
        raise located(ArgumentError, f"the structure has {count} leaves, but there are {len(flat_sequence)} items")
    return _packed(structure, iter(flat_sequence))


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    return pack_sequence_as(structure[0], [func(*leaves) for leaves in zip(*map(flatten, structure), strict=True)])


def assert_same_structure(nest1: Any, nest2: Any, check_types: bool = True) -> None:
    def outline(nest: Any) -> Any:
        if not is_sequence(nest):
            return None
        return check_types and type(nest).__name__, [(key, outline(nest[key])) for key in _keys(nest)]

    if outline(nest1) != outline(nest2):
        raise located(ArgumentError, f"the structures differ: {outline(nest1)} and {outline(nest2)}")
