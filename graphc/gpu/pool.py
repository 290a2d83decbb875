"""A card's memory. All work is on one stream, so memory that is dropped can be handed out again at once."""

from __future__ import annotations

import gc
import heapq
import weakref
from collections.abc import Callable

from graphc.gpu import driver
from graphc.graph.forking import new_lock

_SMALLEST = 512
_ALWAYS_KEPT = 256 << 20  # Of idle bytes. Beyond that, no more are kept than were ever in use at once.


class Memory:
    """Bytes on a card, for as long as this is referenced. An `owner` is what lent them, such as another library."""

    __slots__ = ("__weakref__", "address", "owner")

    def __init__(self, address: int, owner: object = None) -> None:
        self.address, self.owner = address, owner


class _Lease(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("address", "size")
    address: int
    size: int


class Pool:
    def __init__(self, enter: Callable[[], None], synchronize: Callable[[], None]) -> None:
        self._enter, self._synchronize, self._lock = enter, synchronize, new_lock()
        self._idle: dict[int, list[int]] = {}  # Addresses by size. The lowest goes first, so each step gets the same.
        self._leases: dict[int, _Lease] = {}  # Only a living weak reference calls back.
        self._ended: list[_Lease] = []  # The callback runs no bytecode, so no signal is lost in it.
        self._used = self.reserved = self.most_used = self.most_reserved = 0

    @property
    def used(self) -> int:
        with self._lock:
            self._take_back()
            return self._used

    def allocate(self, size: int, *, exactly: bool = False) -> Memory:
        """Sizes are rounded up by at most an eighth. An exact one lets a checker see a stray access."""
        unit = 1 if exactly else max(1 << size.bit_length() >> 4, _SMALLEST)
        size = -(-size // unit) * unit or unit
        with self._lock:
            self._take_back()
            idle = self._idle.get(size)
            memory = Memory(heapq.heappop(idle) if idle else self._fresh(size))
            lease = _Lease(memory, self._ended.append)
            lease.address, lease.size = memory.address, size
            self._leases[memory.address] = lease
            self._used += size
            if self._used > self.most_used:
                self.most_used = self._used
        return memory

    def trim(self) -> None:
        """Give all idle memory back to the driver."""
        with self._lock:
            self._take_back()
            self._synchronize()
            for size, addresses in self._idle.items():
                while addresses:
                    self.reserved -= size
                    driver.call("cuMemFree", addresses.pop())
            self._idle.clear()

    def _take_back(self) -> None:
        while self._ended:
            lease = self._ended.pop()
            del self._leases[lease.address]
            self._used -= lease.size
            heapq.heappush(self._idle.setdefault(lease.size, []), lease.address)

    def _fresh(self, size: int) -> int:
        if self.reserved - self._used > max(self.most_used, _ALWAYS_KEPT):
            self.trim()
        if (address := self._ask(size)) is None:
            gc.collect()
            self.trim()
            if (address := self._ask(size)) is None:
                free, total = driver.call("cuMemGetInfo")
                raise MemoryError(
                    f"the GPU has no room for {size:,} bytes: {free:,} of {total:,} are free, and graphc's tensors"
                    f" and Programs hold {self._used:,}"
                )
        self.reserved += size
        self.most_reserved = max(self.most_reserved, self.reserved)
        return address

    def _ask(self, size: int) -> int | None:
        self._enter()
        try:
            return int(driver.call("cuMemAlloc", size)) if size < 2**63 else None
        except MemoryError:
            return None
