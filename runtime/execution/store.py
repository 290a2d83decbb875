"""The arrays that compiled code reads and updates in place, and the lock that orders its runs."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections.abc import Container, Iterable, Mapping
from typing import TypeAlias

from graphc.gpu.cards import Card
from graphc.graph.arrays import is_aligned
from graphc.graph.dtypes import Array, as_dtype
from graphc.graph.errors import DeviceError, located
from graphc.graph.forking import around_fork, new_lock
from graphc.graph.types import TensorType
from graphc.runtime.execution.guests import Guests
from graphc.runtime.execution.prepared import GivenWeights, Watchers
from graphc.tracing import random_bits
from graphc.tracing.device_arrays import card_of, copied_to, empty_on, place_of_card, steps_to_assign
from graphc.tracing.layouts import Layout
from graphc.tracing.random_bits import ProgramSeed
from graphc.tracing.storage import Storage
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import has_own_value
from graphc.utils.signals import Step, uninterrupted

STARTUP_HINTS = (
    "hint: run the startup program first: executor.run(static.default_startup_program())",
    "hint: after a load, executor.initialize_missing() runs the startup Program for only what the Scope lacks",
)


class VariableStore:
    """Arrays by key, which is a name unless `Guests` says otherwise.

    A run that writes any holds `lock` throughout; runs that only read share it.
    """

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.layout = object()  # Replaced whenever an array is, so that runs know to look its address up again.
        self.watchers = Watchers()
        self.seeding: object = None  # The call of `seed` that the random state here descends from.
        self.seeds_taken: weakref.WeakSet[ProgramSeed] = weakref.WeakSet()
        self.storages: weakref.WeakValueDictionary[str, Storage] = weakref.WeakValueDictionary()  # Eager tensors'.
        self.lent: set[str] = set()
        self.supplied: dict[str, Array] = {}  # What Python last put into a variable on a GPU, while it holds that.
        self.guests = Guests(self)
        self.reset_lock()
        _STORES.add(self)

    def reset_lock(self) -> None:
        self.lock = new_lock()
        self.readers: set[threading.RLock] = set()  # Each run that only reads holds one of these until it ends.

    def wait_for_readers(self) -> None:
        """The caller holds `lock` meanwhile, so that no stream of new readers can keep it waiting."""
        for reading in self.readers.copy():
            with reading:
                pass

    def take_seed(self, seed: ProgramSeed | None, initializes: bool = False) -> None:
        """Restart the random numbers from a Program's seed: once, or each time for a Program that `initializes`."""
        if seed is not None and (initializes or seed not in self.seeds_taken):
            with self.lock:
                self.write({random_bits.RNG_STATE: seed.state(initializes)}, *self.steps_to_position(seed))

    def steps_to_position(self, seed: ProgramSeed | None = None) -> list[Step]:
        """For a write of the random state, which no seed of so far is to replace."""
        taken = weakref.WeakSet(filter(None, [*self.seeds_taken, seed]))
        return [functools.partial(vars(self).update, seeding=random_bits.seeding[0], seeds_taken=taken)]

    def changing(self, *keys: str) -> None:
        """Before these arrays are written to."""
        self.watchers.changing({id(self.arrays.get(key)) for key in keys})
        self.forget_supplied(keys)

    def forget_supplied(self, keys: Container[str]) -> None:
        self.supplied = {key: array for key, array in self.supplied.items() if key not in keys}

    def supply(self, key: str, array: Array) -> None:
        """Have a variable hold these few elements, without a copy or a wait if it does."""
        held = self.supplied.get(key, self.arrays.get(key))
        if held is None or held.tobytes() != array.tobytes():
            self.write({key: array})
        if key not in self.supplied and card_of(self.arrays[key]) is not None:
            self.supplied[key] = array

    def move(self, key: str, card: Card | None) -> None:
        """Bring a variable to the device of the run that needs it. The caller holds `lock`."""
        if (storage := self.shared(key)) is None:
            uninterrupted(*self.steps_to_move(key, copied_to(card, self.arrays[key])))
        elif storage.is_exposed:
            here, there = place_of_card(card_of(storage.array)), place_of_card(card)
            raise located(DeviceError, f"{key!r} is shared through DLPack, so it cannot move from {here} to {there}")
        else:
            storage.move_to(card)

    def rearranged(self) -> None:
        self.layout = object()

    def shared(self, key: str) -> Storage | None:
        """The Storage through which eager tensors share the array, if any do."""
        storage = self.storages.get(key)
        return storage if storage is not None and storage.key == key and storage.home is self else None

    def storage(self, key: str) -> Storage:
        with self.lock:
            if (storage := self.shared(key)) is None:
                uninterrupted(*self.steps_to_share(key, storage := Storage(self.arrays[key], is_own=True)))
            return storage

    def steps_to_share(self, key: str, storage: Storage) -> list[Step]:
        self.storages[key] = storage
        self.lent.add(key)
        return [storage.step_to_move_in(self, key)]

    def replacing(self, keys: Iterable[str]) -> None:
        """Before keys get other arrays."""
        for key in keys:
            self.rearranged()
            if (storage := self.shared(key)) is not None:
                storage.leave_home()

    def steps_to_move(self, key: str, array: Array) -> list[Step]:
        self.rearranged()
        held = self.arrays[key]
        moved = array.reshape(-1).view(held.dtype).reshape(held.shape)
        return [functools.partial(operator.setitem, self.arrays, key, moved)]

    def release(self, storage: Storage) -> None:
        with self.lock:
            self.wait_for_readers()
            self.guests.dismiss(storage)

    def recall(self, keys: Iterable[str]) -> None:
        """Before these arrays are written to: what eager code read from them keeps its values."""
        for key in self.lent.intersection(keys):
            if (storage := self.shared(key)) is not None:
                storage.recall()
            self.lent.discard(key)

    def lend(self, key: str) -> Array:
        """The elements as they are now. That costs a copy only if they are still held when a run writes."""
        with self.lock:
            return self.storage(key).read(layout_of(self.arrays[key]))

    def values(self, variables: Mapping[str, Tensor]) -> dict[str, Array]:
        """What a run would find in a graph's variables, all from between the same two runs. Some may have nothing."""
        with self.lock:
            keys = {name: self.guests.find(name, variable) for name, variable in variables.items()}
            held = {name: self.lend(key) for name, key in keys.items() if key is not None}
        return {
            name: held[name] if name in held else Tensor(variable.value).array
            for name, variable in variables.items()
            if name in held or has_own_value(variable)
        }

    def assign(
        self,
        variables: Mapping[str, Tensor],
        arrays: Mapping[str, Array],
        *also: Step,
        takes: bool = False,
    ) -> None:
        """`write` to a graph's variables."""
        with self.lock:
            keys = self.guests.keys(variables, arrays)
            self.write({keys[name]: array for name, array in arrays.items()}, *also, takes=takes)

    def write(self, arrays: Mapping[str, Array], *also: Step, takes: bool = False) -> None:
        """Copy these arrays in: all of them, or on an error or an interrupt none.

        The built-in calls in `also` happen with them. With `takes`, the arrays are no one else's, and may be kept.
        """
        dtypes = {key: as_dtype(array.dtype).numpy for key, array in arrays.items()}
        with self.lock:
            self.wait_for_readers()
            self.recall(arrays)
            fresh, copies, seen = {}, [], set()
            for key, array in arrays.items():
                target = self.arrays.get(key)
                if target is None or (target.shape, target.dtype) != (array.shape, dtypes[key]):
                    card = card_of(array)
                    is_kept = takes and not card and array.dtype == dtypes[key] and is_aligned(array)
                    is_kept = is_kept and id(array) not in seen
                    seen.add(id(array))
                    target = fresh[key] = array if is_kept else empty_on(card, array.shape, dtypes[key])
                if target is not array:
                    copies += steps_to_assign(target, array)
            self.replacing(fresh)
            self.changing(*arrays)
            uninterrupted(*copies, functools.partial(self.arrays.update, fresh), *also)


Variables: TypeAlias = VariableStore | GivenWeights


def layout_of(array: Array) -> Layout:
    type = TensorType.of(array)
    return Layout.packed(type.dtype, type.shape)


_STORES: weakref.WeakSet[VariableStore] = weakref.WeakSet()


def _after_fork() -> None:
    for store in _STORES:  # The threads that held their locks do not exist in the child.
        store.reset_lock()


around_fork(after_in_child=_after_fork)
