"""One card: its context, the one stream that all its work is on, and copies to and from it."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.gpu import driver
from graphc.gpu.pool import Pool
from graphc.graph.dtypes import Array
from graphc.graph.errors import DeviceError, located
from graphc.graph.forking import COMPILING, new_lock
from graphc.utils.signals import Step

_NON_BLOCKING, _NOT_READY = 1, 600
_OLDEST_CAPABILITY = (8, 0)
_LEAST_PINNED, _MOST_PINNED = 1 << 20, 32 << 20
_CARDS: dict[int, Card] = {}


class Card:
    def __init__(self, number: int) -> None:
        self.number, self.device = number, driver.call("cuDeviceGet", number)
        self.capability = self.attribute("COMPUTE_CAPABILITY_MAJOR"), self.attribute("COMPUTE_CAPABILITY_MINOR")
        if self.capability < _OLDEST_CAPABILITY:
            found, needed = ("{}.{}".format(*pair) for pair in (self.capability, _OLDEST_CAPABILITY))
            raise located(DeviceError, f"the {self.name} has compute capability {found}, and graphc needs {needed}")
        self._context = int(driver.call("cuDevicePrimaryCtxRetain", self.device))
        self.steps_to_enter: list[Step] = [functools.partial(driver.built_in("cuCtxSetCurrent", 1), self._context)]
        self.stream = self.new_stream()
        self.pool = Pool(self.enter, self.synchronize)
        self._pinned, self._pinned_lock = np.empty(0, np.uint8), new_lock()
        self._handles: dict[int, tuple[weakref.ref[Any], str, Any]] = {}  # By the id of the weak reference.
        self._dropped: list[weakref.ref[Any]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return card, (self.number,)

    @property
    def name(self) -> str:
        return str(driver.call("cuDeviceGetName", 256, self.device).partition(b"\0")[0].decode())

    def attribute(self, name: str) -> int:
        which = getattr(driver.bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.call("cuDeviceGetAttribute", which, self.device))

    def enter(self) -> None:
        """Make it this thread's card."""
        driver.bindings()
        self.steps_to_enter[0]()

    def call(self, function: str, *arguments: Any) -> Any:
        self.enter()
        return driver.call(function, *arguments)

    def new_stream(self) -> int:
        return int(self.call("cuStreamCreate", _NON_BLOCKING))

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def is_ready(self, query: str, handle: Any) -> bool:
        self.enter()
        (status,) = getattr(driver.bindings(), query)(handle)
        if status not in (0, _NOT_READY):
            raise driver.failure(query, status)
        return not status

    def release_with(self, owner: object, function: str, handle: Any) -> None:
        """Call the function on the handle at some time after the owner has gone, since a finalizer runs anywhere."""
        if self._dropped:
            self.synchronize()
        while self._dropped:
            self.call(*self._handles.pop(id(self._dropped.pop()))[1:])
        reference = weakref.ref(owner, self._dropped.append)
        self._handles[id(reference)] = reference, function, handle

    def upload(self, address: int, array: Array) -> None:
        """The array is contiguous. The driver has taken its elements when this returns."""
        if array.nbytes:
            self.call("cuMemcpyHtoDAsync", address, array.ctypes.data, array.nbytes, self.stream)

    def download(self, addresses: Sequence[int], arrays: Sequence[Array]) -> None:
        """Fill these contiguous arrays. All that fit into the pinned memory take one wait."""
        with self._pinned_lock:
            self._pin(sum(array.nbytes for array in arrays if array.nbytes <= _MOST_PINNED))
            staged, direct, start, base = [], [], 0, self._pinned.ctypes.data
            for address, array in zip(addresses, arrays, strict=True):
                if start + array.nbytes > len(self._pinned):
                    direct.append((array.ctypes.data, address, array.nbytes))
                elif array.nbytes:
                    self.call("cuMemcpyDtoHAsync", base + start, address, array.nbytes, self.stream)
                    staged.append((array.ctypes.data, base + start, array.nbytes))
                    start += array.nbytes
            for copy in direct:  # A copy to ordinary memory waits for the stream.
                self.call("cuMemcpyDtoHAsync", *copy, self.stream)
            if not direct:
                self.synchronize()
            for copy in staged:
                ctypes.memmove(*copy)

    def _pin(self, wanted: int) -> None:
        if min(wanted, _MOST_PINNED) > len(self._pinned):
            size = min(max(2 * wanted, _LEAST_PINNED), _MOST_PINNED)
            address = int(self.call("cuMemAllocHost", size))
            pinned = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
            self.release_with(pinned, "cuMemFreeHost", address)
            self._pinned = pinned


def card(number: int) -> Card:
    """Its context is made on first use."""
    driver.bindings()
    if number not in _CARDS:
        if not 0 <= number < (count := driver.card_count()):
            raise located(DeviceError, f"there is no GPU {number}: this process sees {count}")
        with COMPILING:
            if number not in _CARDS:
                _CARDS[number] = Card(number)
    return _CARDS[number]


def started_cards() -> list[Card]:
    return list(_CARDS.values())
