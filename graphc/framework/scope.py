"""Scopes: where the variables of Programs live between runs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array
from graphc.graph.errors import UnsupportedError, located
from graphc.graph.types import TensorType
from graphc.runtime.execution.guests import PRIVATE
from graphc.runtime.execution.store import VariableStore
from graphc.tracing.places import as_place
from graphc.tracing.random_bits import ProgramSeed
from graphc.tracing.tensor import RarelyNone


class Scope(VariableStore):
    """Parameters, optimizer state and the random number generator's position, by name."""

    def find_var(self, name: str) -> ScopeVariable | RarelyNone:
        """The variable with this name, or None."""
        return ScopeVariable(self, name) if name in self.arrays else None

    def var(self, name: str) -> ScopeVariable:
        """The variable with this name, which need not have been set yet."""
        return ScopeVariable(self, name)

    def local_var_names(self) -> list[str]:
        return [name for name in list(self.arrays) if not name.startswith(PRIVATE)]

    def __reduce__(self) -> tuple[Any, ...]:
        with self.lock:
            if changed := self.guests.changed_copies():
                message = f"this Scope has its own trained copy of {changed}, of a Layer or a loaded model"
                raise located(UnsupportedError, message, "hint: pickle program.state_dict(scope=scope) instead")
            arrays = {name: self.lend(name) for name in self.local_var_names()}
            return _restored, (arrays, list(self.seeds_taken))


def _restored(arrays: dict[str, Array], seeds: list[ProgramSeed]) -> Scope:
    scope = Scope()
    scope.seeds_taken.update(seeds)
    scope.write(arrays, *scope.steps_to_position())
    return scope


class ScopeVariable:
    """A variable of a Scope. `np.array(variable.get_tensor())` copies it out, and `set` copies a new value in."""

    def __init__(self, scope: Scope, name: str) -> None:
        self._scope, self._name = scope, name

    def get_tensor(self) -> ScopeVariable:
        return self

    def shape(self) -> list[int]:
        return list(self._scope.arrays[self._name].shape)

    _get_dims = shape  # Private in Paddle, but what its scripts call.

    def __repr__(self) -> str:
        held = self._name in self._scope.arrays
        return f"{self._name}: {np.asarray(self)!r}" if held else f"{self._name}: no value yet"

    def set(self, array: Any, place: object = None) -> None:
        as_place(place or "cpu")  # A variable moves to the device of the run that needs it.
        scope, given = self._scope, np.asarray(array)
        with scope.lock:
            if self._name in scope.arrays and TensorType.of(scope.arrays[self._name]) != TensorType.of(given):
                scope.guests.evict(self._name)  # A Layer's weight cannot change its type under the Layer.
            scope.write({self._name: given})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._scope.lend(self._name), dtype)


class _Current(threading.local):
    scope = Scope()


current = _Current()


def global_scope() -> Scope:
    """The Scope that Executors use unless they are given another."""
    return current.scope


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Make `scope` this thread's global Scope inside a `with` block."""
    previous, current.scope = current.scope, scope
    try:
        yield
    finally:
        current.scope = previous
