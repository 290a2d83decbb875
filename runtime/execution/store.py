"""The arrays that compiled code reads and updates in place, and the lock that orders its runs."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from graphc.graph.dtypes import Array, as_dtype
from graphc.runtime.arrays import aligned_empty
from graphc.tracing import random_bits
from graphc.tracing.random_bits import ProgramSeed

STARTUP_HINTS = (
    "hint: run the startup program first: executor.run(static.default_startup_program())",
    "hint: after a load, executor.initialize_missing() runs the startup Program for only what the Scope lacks",
)


class VariableStore:
    """Named arrays. A run that writes any holds `lock` throughout; runs that only read share it."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.layout = object()  # Replaced whenever an array is, so that runs know to look its address up again.
        self.writes = 0  # Counts changes of content, so that what was derived from it can be kept until the next.
        self.seeding: object = None  # The call of `seed` that the random state here descends from.
        self.seeds_taken: weakref.WeakSet[ProgramSeed] = weakref.WeakSet()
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

    def read(self, names: Iterable[str]) -> dict[str, Array]:
        """Copies of these arrays, all from between the same two runs."""
        with self.lock:
            return {name: self.arrays[name].copy() for name in names}

    def write(self, arrays: Mapping[str, Array]) -> None:
        """Copy these arrays in: all of them, or on an error none."""
        dtypes = {name: as_dtype(array.dtype).numpy for name, array in arrays.items()}
        with self.exclusive():
            fresh = {}
            for name, array in arrays.items():
                held = self.arrays.get(name)
                if held is None or (held.shape, held.dtype) != (array.shape, dtypes[name]):
                    fresh[name] = aligned_empty(array.shape, dtypes[name])
            if fresh:
                self.arrays.update(fresh)
                self.layout = object()
            for name, array in arrays.items():
                self.arrays[name][...] = array
            self.writes += 1


_STORES: weakref.WeakSet[VariableStore] = weakref.WeakSet()


def _after_fork() -> None:
    for store in _STORES:  # The threads that held their locks do not exist in the child.
        store.reset_lock()


os.register_at_fork(after_in_child=_after_fork)
