"""Messages between a loop and one of its workers: pickles through a socket, and their arrays through shared memory."""

from __future__ import annotations

import collections
import io
import mmap
import pickle
import select
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array

_LENGTH = struct.Struct("Q")
_SILENT_MILLISECONDS = 50
_SHARED_BYTES = 512 << 20  # Address space: only the pages that batches have touched take memory.


def _as_array(buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    return np.ndarray(shape, dtype, buffer)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """NumPy itself would put strided arrays and bfloat16 into the pickle."""
        if type(item) is not np.ndarray or item.dtype.hasobject or not item.nbytes:
            return NotImplemented
        flat = np.ascontiguousarray(item).reshape(-1).view(np.uint8)
        return _as_array, (pickle.PickleBuffer(flat.data), item.dtype, item.shape)


class SharedMemory:
    """Room for the arrays of `depth` unread messages, between a process and its fork.

    An anonymous mapping has no name and no descriptor, so it is not part of /dev/shm and nothing can be left behind.
    """

    def __init__(self, depth: int) -> None:
        self.bytes = np.frombuffer(mmap.mmap(-1, _SHARED_BYTES), np.uint8)
        self._unread: collections.deque[range] = collections.deque(maxlen=depth - 1)

    def reserve(self, size: int) -> int | None:
        """The lowest place for the next message, if it fits."""
        start = 0
        for taken in sorted(self._unread, key=lambda span: span.start):
            if start + size > taken.start:
                start = max(start, taken.stop)
        fits = start + size <= len(self.bytes)
        self._unread.append(range(start, start + size) if fits else range(0))
        return start if fits else None


def encode(message: object, shared: SharedMemory | None = None) -> bytes:
    """What to send. It is a snapshot, so the message's arrays may change afterwards."""
    pickled, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(pickled, 5, buffer_callback=buffers.append).dump(message)
    parts = [buffer.raw() for buffer in buffers]
    sizes = [len(part) for part in parts]
    start = shared.reserve(sum(sizes)) if shared else None
    if shared and start is not None and parts:
        np.concatenate(parts, out=shared.bytes[start : start + sum(sizes)])
        parts = []
    header = pickle.dumps((pickled.getvalue(), sizes, start))
    return b"".join([_LENGTH.pack(len(header)), header, *parts])


class Channel:
    """One end of the socket. While nothing moves, `on_silence` is called again and again, and may raise."""

    def __init__(self, end: socket.socket, shared: SharedMemory | None, on_silence: Callable[[], None]) -> None:
        self._end, self._shared, self._on_silence = end, shared, on_silence

    def send(self, encoded: bytes) -> None:
        self._transfer(self._end.send, select.POLLOUT, memoryview(encoded))

    def receive(self) -> Any:
        """The next message, whose arrays are the caller's own."""
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size).data)
        pickled, sizes, start = pickle.loads(self._read(length).data)
        buffers = []
        for size in sizes:
            if self._shared and start is not None:
                buffers.append(self._shared.bytes[start : start + size].copy())
                start += size
            else:
                buffers.append(self._read(size))
        return pickle.loads(pickled, buffers=buffers)

    def _read(self, size: int) -> Array:
        buffer = np.empty(size, np.uint8)
        self._transfer(self._end.recv_into, select.POLLIN, buffer.data)
        return buffer

    def _transfer(self, move: Callable[[memoryview], int], event: int, rest: memoryview) -> None:
        readiness = select.poll()
        readiness.register(self._end, event)
        while rest:
            if not readiness.poll(_SILENT_MILLISECONDS):
                self._on_silence()
            elif moved := move(rest):
                rest = rest[moved:]
            else:
                raise ConnectionResetError("the other process has closed the channel")
