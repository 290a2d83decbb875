"""One heap of large arrays for the kernels of eager mode.

A training step frees all its activations, which malloc would hand back to the system and fault in again. Memory that
each kernel kept for itself would add up to far more than a step needs at once.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import mmap
import weakref
from typing import Any

import numpy as np

from graphc.graph.arrays import ALIGNMENT, aligned_empty
from graphc.graph.dtypes import Array

_CHUNK = 256 << 20  # Only the pages that are touched take memory. A larger array is an ordinary one.
_MOST_IDLE_CHUNKS = 4
_SKEW = 9 * ALIGNMENT  # After each array, or those that are a power of two apart would share cache sets.


class _Lease(weakref.ref):  # type: ignore[type-arg]
    """Refers to an array of the heap. Every view keeps that array alive, since its base is no array."""

    __slots__ = ("start", "stop")
    start: int
    stop: int


class _Heap:
    """Places count from the start of chunk 0, with a gap between chunks."""

    def __init__(self) -> None:
        self.chunks: dict[int, mmap.mmap] = {}
        self.high_marks: dict[int, int] = {}  # Of each chunk.
        self._leases: dict[int, _Lease] = {}  # Only a living weak reference calls back.
        self._ended: list[_Lease] = []  # The callback runs no bytecode, so no signal is lost in it.
        self._stops: dict[int, int] = {}  # Of the free stretches, by their starts,
        self._starts: dict[int, int] = {}  # and the other way round.

    def empty(self, dtype: np.dtype[Any], shape: tuple[int, ...], size: int) -> Array:
        while self._ended:
            self._free(self._ended.pop())
        start, room = -1, 2 * _CHUNK
        for begin, end in self._stops.items():
            if size <= end - begin < room:
                start, room = begin, end - begin
        if start < 0:
            start = self._grow()
        stop = self._stops.pop(start)
        del self._starts[stop]
        if start + size < stop:
            self._stops[start + size], self._starts[stop] = stop, start + size
        number, offset = divmod(start, 2 * _CHUNK)
        if offset + size > self.high_marks[number]:
            self.high_marks[number] = offset + size
        array: Array = np.ndarray(shape, dtype, self.chunks[number], offset)
        lease = self._leases[start] = _Lease(array, self._ended.append)
        lease.start, lease.stop = start, start + size
        return array

    def _free(self, lease: _Lease) -> None:
        del self._leases[lease.start]
        start, stop = self._starts.pop(lease.start, lease.start), self._stops.pop(lease.stop, lease.stop)
        self._stops[start], self._starts[stop] = stop, start
        if stop - start == _CHUNK and sum(b - a == _CHUNK for a, b in self._stops.items()) > _MOST_IDLE_CHUNKS:
            number = start // (2 * _CHUNK)
            del self._stops[start], self._starts[stop], self.chunks[number], self.high_marks[number]

    def _grow(self) -> int:
        memory = mmap.mmap(-1, _CHUNK, mmap.MAP_PRIVATE)
        with contextlib.suppress(AttributeError, OSError):  # Only Linux takes this advice.
            memory.madvise(mmap.MADV_HUGEPAGE)
        number = next(k for k in itertools.count() if k not in self.chunks)
        self.chunks[number], self.high_marks[number], start = memory, 0, number * 2 * _CHUNK
        self._stops[start], self._starts[start + _CHUNK] = start + _CHUNK, start
        return start


# A call takes a heap out of here, and so needs no lock. One that an interrupt has left half changed is never put back.
_heaps: list[_Heap] = []


def pooled_empty(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    size = -(-math.prod(shape) * dtype.itemsize // ALIGNMENT) * ALIGNMENT + _SKEW
    if size > _CHUNK:
        return aligned_empty(shape, dtype)
    try:
        heap = _heaps.pop()
    except IndexError:
        heap = _Heap()
    try:
        array = heap.empty(dtype, shape, size)
    except OSError:  # There is no room for a whole chunk.
        array = aligned_empty(shape, dtype)
    _heaps.append(heap)
    return array


def pooled_bytes() -> int:
    """Of the pages that have been used."""
    return sum(sum(heap.high_marks.values()) for heap in _heaps.copy())
