"""Giving back the memory of a loaded weight, once the code reads only its packed copy.

A parked weight keeps its address and its content: its pages become a private mapping of a file that has no name, and so
cannot change. Whatever reads or writes the weight later, such as a save or a variant of the code, just faults them in.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from graphc.graph.arrays import aligned_empty
from graphc.graph.dtypes import Array
from graphc.tracing.device_arrays import copied_to

if TYPE_CHECKING:
    from graphc.gpu.cards import Card

_SMALLEST = 128 << 10
_SPARED_DISK = 1 << 30
_MAP_FIXED = 0x10

_map = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_unparked: weakref.WeakValueDictionary[int, mmap.mmap] = weakref.WeakValueDictionary()  # By their addresses.


def parkable_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A large one has a mapping of its own. An allocator would assume things about pages that come back to it."""
    size = math.prod(shape) * dtype.itemsize
    if size >= _SMALLEST and os.name == "posix":
        with contextlib.suppress(OSError):
            memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            with contextlib.suppress(AttributeError, OSError):  # Only Linux takes this advice.
                memory.madvise(mmap.MADV_HUGEPAGE)
            array: Array = np.ndarray(shape, dtype, memory)
            _unparked[array.ctypes.data] = memory
            return array
    return aligned_empty(shape, dtype)


def parkable_copy(card: Card | None, array: Array) -> Array:
    """For a frozen weight. One that is trained would come back from its file at once, in small pages."""
    if card is not None:
        return copied_to(card, array)
    (copy := parkable_empty(array.shape, array.dtype))[...] = array
    return copy


def is_parkable(array: Array) -> bool:
    return array.nbytes >= _SMALLEST and array.ctypes.data in _unparked


def park(array: Array) -> None:
    """Nothing may write to it meanwhile. It stays in memory if the temporary folder has no room for it."""
    import tempfile

    address = array.ctypes.data
    if (memory := _unparked.pop(address, None)) is None:
        return
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
        disk = os.fstatvfs(file.fileno())
        if disk.f_bavail * disk.f_frsize > len(memory) + _SPARED_DISK:
            file.write(memory)
            file.flush()
            mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE).close()  # The next call must not fail, or it leaves a hole.
            rights, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
            _map(("mmap", ctypes.pythonapi))(address, len(memory), rights, flags, file.fileno(), 0)
