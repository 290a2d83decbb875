"""The scope path that new ops get: from `name_scope`, and from the Layers that they are called in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager

from graphc.tracing.mode import mode, using


def _path_to(name: str) -> str:
    return f"{mode.scope}/{name}" if mode.scope else name


def inside(name: str) -> AbstractContextManager[None]:
    return using(scope=_path_to(name))


def calling(layer: object, own_name: str, members: Callable[[], Mapping[int, str]]) -> AbstractContextManager[None]:
    """A Layer goes by its path in the one that calls it, as in a state dict, and otherwise by its `own_name`."""
    name = mode.members().get(id(layer), own_name) if mode.members else own_name
    return using(scope=_path_to(name), members=members)
