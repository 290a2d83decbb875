"""Where a store keeps the variables that have values of their own: those of eager Layers and of loaded models.

The first store that runs such a guest shares its Storage, and later ones get a copy. It stays under its name while no
other variable needs that, and otherwise under a private key, which goes when the guest does.
"""

from __future__ import annotations

import functools
import itertools
import operator
import weakref
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING

from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, located
from graphc.graph.types import TensorType
from graphc.runtime.execution import collector
from graphc.runtime.execution.parking import parkable_copy
from graphc.tracing import aliases
from graphc.tracing.device_arrays import card_of, copied_to
from graphc.tracing.layouts import Layout
from graphc.tracing.storage import Storage
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import has_own_value, name_in_scope
from graphc.utils.signals import Step, uninterrupted

if TYPE_CHECKING:
    from graphc.runtime.execution.store import VariableStore

PRIVATE = "@guest"
_NUMBERS = itertools.count()


class Guests:
    """The caller holds the store's lock."""

    def __init__(self, store: VariableStore) -> None:
        self._store = weakref.proxy(store)  # Without a cycle, a dropped Scope frees its guests for the next at once.
        self._keys: dict[int, str] = {}  # By the id of the guest's Storage.
        self._at: dict[str, weakref.ref[Storage]] = {}

    def find(self, name: str, variable: Tensor) -> str | None:
        """The key at which the store has a graph's variable, if it does."""
        if has_own_value(variable):
            place = aliases.place_of(variable)
            return self._key_of(place.family.storage) if place is not None and place.is_whole else None
        key = name_in_scope(name, variable)
        return key if key in self._store.arrays else None

    def keys(self, variables: Mapping[str, Tensor], writes: Container[str]) -> dict[str, str]:
        """The key for each of a graph's variables, once its guests are in, and others out of the way of its writes."""
        keys = {name: name_in_scope(name, x) for name, x in variables.items() if not has_own_value(x)}
        named = set(keys.values())
        for name, key in keys.items():
            if name in writes:
                self.evict(key)
        for name in [name for name in variables if name not in keys]:
            keys[name] = self._admit(variables[name], named)
        first: dict[str, str] = {}
        for name, key in keys.items():
            if (other := first.setdefault(key, name)) != name and (name in writes or other in writes):
                raise located(
                    ArgumentError,
                    f"the variables {other!r} and {name!r} share their memory, and the Program writes to it",
                    "hint: to tie two weights, give both Layers the same Parameter",
                )
        return keys

    def evict(self, key: str, *, leaves_copy: bool = True) -> None:
        """Have a guest that is here under this name give it up, to a variable that starts with its value."""
        storage = self._at[key]() if key in self._at else None
        if storage is None:
            return
        store, private = self._store, _private_key(key)
        array, shared = store.arrays[key], store.shared(key)  # For a copy of a guest, that is not its own Storage.
        copy = functools.partial(store.arrays.update, {key: _copy(array)} if leaves_copy else {})
        store.rearranged()
        if shared is not None:
            store.storages[private] = shared
            store.lent.add(private)
        uninterrupted(
            *self._steps_to_note(storage, private, array),
            *([] if shared is None else [functools.partial(setattr, shared, "key", private)]),
            functools.partial(store.arrays.pop, key),
            functools.partial(self._at.pop, key),
            copy,
        )

    def dismiss(self, storage: Storage) -> None:
        if (key := self._key_of(storage)) is not None:
            self._store.replacing([key])
            del self._keys[id(storage)], self._at[key], self._store.arrays[key]

    def changed_copies(self) -> list[str]:
        """The names of the guests of which the store has a copy that is no longer equal to theirs."""
        held = {
            key: storage for key, at in self._at.items() if (storage := at()) and self._store.shared(key) is not storage
        }
        return [
            key.partition(":")[2] if key.startswith(PRIVATE) else key
            for key, storage in held.items()
            if storage.read(Layout.packed(*TensorType.of(copy := self._store.arrays[key]))).tobytes() != copy.tobytes()
        ]

    def _key_of(self, storage: Storage) -> str | None:
        key = self._keys.get(id(storage), "")
        return key if key in self._at and self._at[key]() is storage else None

    def _admit(self, variable: Tensor, taken: Container[str]) -> str:
        place, store = aliases.alone(variable), self._store
        storage = place.family.storage
        if (key := self._key_of(storage)) is not None and key in taken:
            self.evict(key, leaves_copy=False)
        if self._key_of(storage) is None:
            name = variable.name
            key = _private_key(name) if name in store.arrays or name in taken else name
            if storage.home is None:
                is_frozen = variable.is_parameter and variable.stop_gradient
                storage.recall(parkable_copy if is_frozen else copied_to)
                collector.note_moved(storage.array.nbytes * is_frozen)
                steps = store.steps_to_share(key, storage)
                array = storage.elements(place.layout)
            else:  # Without the other store's lock, which a thread may hold while it waits for this one's.
                steps, array = [], _copy(storage.elements(place.layout))
            uninterrupted(*steps, *self._steps_to_note(storage, key, array))
        return self._keys[id(storage)]

    def _steps_to_note(self, storage: Storage, key: str, array: Array) -> list[Step]:
        reference = weakref.ref(storage, functools.partial(_gone, weakref.ref(self), id(storage), key))
        entries = [(self._keys, id(storage), key), (self._at, key, reference), (self._store.arrays, key, array)]
        return [functools.partial(operator.setitem, *entry) for entry in entries]


def _copy(array: Array) -> Array:
    return copied_to(card_of(array), array)


def _private_key(name: str) -> str:
    return f"{PRIVATE}{next(_NUMBERS)}:{name}"


def _gone(host: weakref.ref[Guests], identity: int, key: str, storage: object) -> None:
    """What is left under a name can still be found by it."""
    if (guests := host()) is not None:
        guests._keys.pop(identity, None)
        guests._at.pop(key, None)
        if key.startswith(PRIVATE):
            guests._store.arrays.pop(key, None)
