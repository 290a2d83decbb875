"""The arrays that compiled code reads and updates in place, and the lock that orders its runs."""

from __future__ import annotations

import functools
import operator
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from graphc.graph.arrays import aligned_empty, is_aligned
from graphc.graph.dtypes import Array, as_dtype
from graphc.graph.types import TensorType
from graphc.runtime.execution.guests import Guests
from graphc.tracing import random_bits
from graphc.tracing.layouts import Layout
from graphc.tracing.random_bits import ProgramSeed
from graphc.tracing.storage import Storage
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import has_own_value
from graphc.utils.signals import uninterrupted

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
        self.writes = 0  # Counts changes of content, so that what was derived from it can be kept until the next.
        self.seeding: object = None  # The call of `seed` that the random state here descends from.
        self.seeds_taken: weakref.WeakSet[ProgramSeed] = weakref.WeakSet()
        self.storages: weakref.WeakValueDictionary[str, Storage] = weakref.WeakValueDictionary()  # Eager tensors'.
        self.lent: set[str] = set()
        self.guests = Guests(self)
        self.reset_lock()
        _STORES.add(self)

    def reset_lock(self) -> None:
        self.lock = threading.RLock()
        self.readers: set[object] = set()
        self.no_readers = threading.Condition(threading.Lock())
        self.awaited = False

    def wait_for_readers(self) -> None:
        """The caller holds `lock` meanwhile, so that no stream of new readers can keep it waiting."""
        with self.no_readers:
            self.awaited = True
            self.no_readers.wait_for(lambda: not self.readers)
            self.awaited = False

    def leave(self, reader: object) -> None:
        self.readers.discard(reader)
        if self.awaited:
            with self.no_readers:
                self.no_readers.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.lock:
            self.wait_for_readers()
            yield

    def take_seed(self, seed: ProgramSeed | None, initializes: bool = False) -> None:
        """Restart the random numbers from a Program's seed: once, or each time for a Program that `initializes`."""
        if seed is not None and (initializes or seed not in self.seeds_taken):
            with self.lock:
                self.write({random_bits.RNG_STATE: seed.state(initializes)})
                self.seeding = random_bits.seeding[0]
                self.seeds_taken.add(seed)

    def rearranged(self) -> None:
        self.layout = object()

    def storage(self, key: str) -> Storage:
        """The array as eager tensors share it."""
        with self.lock:
            storage = self.storages.get(key)
            if storage is None:
                self.share(key, storage := Storage(self.arrays[key], is_own=True))
            return storage

    def share(self, key: str, storage: Storage) -> None:
        self.storages[key] = storage
        storage.move_in(self, key)

    def unshare(self, key: str) -> None:
        if (storage := self.storages.pop(key, None)) is not None:
            storage.move_in(None)

    def relocate(self, storage: Storage) -> None:
        self.rearranged()
        self.arrays[storage.key] = storage.elements(layout_of(self.arrays[storage.key]))

    def release(self, storage: Storage) -> None:
        with self.exclusive():
            self.guests.dismiss(storage)

    def recall(self, keys: Iterable[str]) -> None:
        """Before these arrays are written to: what eager code read from them keeps its values."""
        for key in self.lent.intersection(keys):
            if (storage := self.storages.get(key)) is not None:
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
        *also: Callable[[], object],
        takes: bool = False,
    ) -> None:
        """`write` to a graph's variables."""
        with self.exclusive():
            keys = self.guests.keys(variables, arrays)
            self.write({keys[name]: array for name, array in arrays.items()}, *also, takes=takes)

    def write(self, arrays: Mapping[str, Array], *also: Callable[[], object], takes: bool = False) -> None:
        """Copy these arrays in: all of them, or on an error or an interrupt none.

        The built-in calls in `also` happen with them. With `takes`, the arrays are no one else's, and may be kept.
        """
        dtypes = {key: as_dtype(array.dtype).numpy for key, array in arrays.items()}
        with self.exclusive():
            self.recall(arrays)
            fresh, copies, seen = {}, [], set()
            for key, array in arrays.items():
                target = self.arrays.get(key)
                if target is None or (target.shape, target.dtype) != (array.shape, dtypes[key]):
                    is_kept = takes and array.dtype == dtypes[key] and is_aligned(array) and id(array) not in seen
                    seen.add(id(array))
                    target = fresh[key] = array if is_kept else aligned_empty(array.shape, dtypes[key])
                if target is not array:
                    copies.append(functools.partial(operator.setitem, target, ..., array))
            if fresh:
                self.rearranged()
            for key in fresh:
                self.unshare(key)
            self.writes += 1
            uninterrupted(*copies, functools.partial(self.arrays.update, fresh), *also)


def layout_of(array: Array) -> Layout:
    type = TensorType.of(array)
    return Layout.packed(type.dtype, type.shape)


_STORES: weakref.WeakSet[VariableStore] = weakref.WeakSet()


def _after_fork() -> None:
    for store in _STORES:  # The threads that held their locks do not exist in the child.
        store.reset_lock()


os.register_at_fork(after_in_child=_after_fork)
