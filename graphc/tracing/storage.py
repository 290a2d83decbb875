"""The bytes that views share, and that a weight shares with the Scope that runs it.

Ops, the tape and recorded constants take arrays never to change. So a Storage lends its bytes through one object, which
lives as long as any array that was derived from them, and a write that finds that object alive copies first.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Protocol, cast

import numpy as np

from graphc.gpu.cards import Card
from graphc.gpu.pool import Memory
from graphc.graph.dtypes import Array, DType
from graphc.tracing.device_arrays import DeviceArray, card_of, copied_to, moved_to, steps_to_assign
from graphc.tracing.layouts import Layout
from graphc.utils.signals import Step, uninterrupted

Copier = Callable[[Card | None, Array], Array]


class Home(Protocol):
    """A Scope whose compiled code reads and writes a Storage's bytes."""

    lock: Any
    lent: set[str]  # The keys of the Storages that it recalls before a run writes.

    def changing(self, *keys: str) -> None: ...

    def wait_for_readers(self) -> None: ...

    def rearranged(self) -> None: ...

    def steps_to_move(self, key: str, array: Array) -> list[Step]:
        """What makes it find the bytes of a key in this array."""

    def release(self, storage: Storage) -> None:
        """Note that its variable has left it."""


class Reader(Protocol):
    def forget(self) -> None:
        """Drop what was read from the Storage."""


class _Loan:
    """NumPy keeps this as the base of every array that is a view of it."""

    __slots__ = ("__array_interface__", "__weakref__", "array", "storage")

    def __init__(self, storage: Storage) -> None:
        self.storage, self.array = storage, (array := storage.array)
        if isinstance(array, DeviceArray):
            return
        if storage.interface is None:  # A weight is lent again after each step.
            storage.interface = {
                "shape": (array.nbytes,),
                "typestr": "|u1",
                "data": (array.ctypes.data, True),
                "version": 3,
            }
        self.__array_interface__ = storage.interface

    def as_bytes(self) -> Array:
        if not isinstance(self.array, DeviceArray):
            return np.asarray(self)
        whole = Layout.packed(DType.uint8, [self.array.nbytes])
        return cast(Array, DeviceArray(self.array.card, Memory(self.array.address, self), whole, True))


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _row_major(array: Array) -> Array:
    if isinstance(array, DeviceArray):
        return array if array.is_packed else array.copy()
    return np.asarray(array, order="C")


def _no_one() -> None:
    return None


_UNLOCKED = nullcontext()


class Storage:
    """It starts with an array that others may share, and takes a copy of its own when it is first written to."""

    version = 0  # Counts eager writes.
    is_exposed = False  # Whether code outside graphc can write to it, as through DLPack.
    key = ""  # Where its home has it.
    interface: dict[str, Any] | None = None  # Of `array`, for loans.
    _home: Any = staticmethod(_no_one)
    _writer: Any = staticmethod(_no_one)  # What else runs native code that writes to it, under its `lock`.
    _loan: Any = staticmethod(_no_one)
    _tidy_at = 8

    def __init__(self, array: Array, *, is_own: bool = False) -> None:
        self.array, self.is_own = array, is_own
        self._readers: list[weakref.ref[Reader]] = []

    @property
    def home(self) -> Home | None:
        home: Home | None = self._home()
        return home

    def step_to_move_in(self, home: Home, key: str) -> Step:
        return partial(vars(self).update, key=key, _home=weakref.ref(home))

    def admit_writer(self, writer: Home) -> None:
        self._writer = weakref.ref(writer)

    def leave_home(self) -> None:
        self._home = _no_one

    def elements(self, layout: Layout) -> Array:
        """The bytes themselves, which a write changes."""
        return layout.over(_bytes(self.array))

    def watch(self, reader: Reader) -> None:
        """Have the reader forget at the next write."""
        if len(self._readers) >= self._tidy_at:
            self._readers = [known for known in self._readers if known() is not None]
            self._tidy_at = 2 * len(self._readers) + 8
        self._readers.append(weakref.ref(reader))
        if (home := self._home()) is not None:
            home.lent.add(self.key)

    def locked(self) -> AbstractContextManager[object]:
        """No run writes meanwhile."""
        home = self._home() or self._writer()
        return _UNLOCKED if home is None else home.lock

    def read(self, layout: Layout) -> Array:
        """Elements that will not change. The caller holds `locked`."""
        if self.is_exposed:
            return self.elements(layout).copy()
        if not self.is_own:
            self.array = _row_major(self.array)
            return self.elements(layout)
        loan = self._loan()
        if loan is None:
            self._loan = weakref.ref(loan := _Loan(self))
        if (home := self._home()) is not None:
            home.lent.add(self.key)
        return layout.over(loan.as_bytes())

    def recall(self, copy: Copier = copied_to) -> None:
        """Make the bytes this Storage's alone, by a copy if anything else can still see them."""
        if self._readers:
            self._forget()
        if not self.is_own or self._loan() is not None:
            self.move_to(card_of(self.array), copy)

    def move_to(self, card: Card | None, copy: Copier = copied_to) -> None:
        """Hold a copy of the bytes on this device. The caller holds `locked`, and no one else can write to them."""
        array, home = copy(card, self.array), self._home()
        self._forget()
        uninterrupted(self._step_to_hold(array, True), *(home.steps_to_move(self.key, array) if home else ()))

    def _step_to_hold(self, array: Array, is_own: bool) -> Step:
        return partial(vars(self).update, array=array, is_own=is_own, interface=None, _loan=_no_one)

    def _forget(self) -> None:
        while self._readers:
            if (reader := self._readers[-1]()) is not None:
                reader.forget()
            self._readers.pop()

    @staticmethod
    def recall_all(storages: Sequence[Storage]) -> bool:
        """Before native code writes to them. Returns False, having done nothing, if one belongs to a Scope."""
        for storage in storages:
            if storage._home() is not None:
                return False
        for storage in storages:
            if storage._readers or not storage.is_own or storage._loan() is not None:
                storage.recall()
            storage.version += 1
        return True

    def writable(self, layout: Layout) -> Array:
        """The elements, for a write. The caller holds `locked` until that is done."""
        if (home := self._home()) is not None:
            home.wait_for_readers()
            home.changing(self.key)
        self.recall()
        self.version += 1
        return self.elements(layout)

    def steps_to_write(self, layout: Layout, array: Array, *, is_own: bool = False) -> list[Step]:
        """The caller holds `locked` until it has taken them. With `is_own`, nothing else has the array."""
        is_whole = array.nbytes == self.array.nbytes and layout.is_packed
        if not is_whole or self.is_exposed or self._home() is not None:
            return steps_to_assign(self.writable(layout), array)
        array = moved_to(card_of(self.array), array)
        self._forget()
        self.version += 1
        return [self._step_to_hold(array, is_own)]  # Nothing needs the bytes to stay where they are.

    def expose(self, layout: Layout) -> Array:
        """The elements themselves, for others to read and write. From now on, every read here is a copy."""
        with self.locked():
            elements = self.writable(layout)
            if (home := self._home()) is not None:
                home.rearranged()
            self.is_exposed = True
            return elements


def unborrowed(array: Array) -> Array:
    """For keeping. A small part of a Storage is copied, since holding it would make the next write copy the whole."""
    loan = array.base if isinstance(array, DeviceArray) else getattr(array.base, "base", None)
    return array.copy() if type(loan) is _Loan and 2 * array.nbytes <= loan.array.nbytes else array
