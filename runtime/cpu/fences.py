"""Guard pages, behind which the tests run compiled code."""

from __future__ import annotations

import ctypes
import math
import mmap
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array


def fenced_empty(shape: tuple[int, ...], dtype: np.dtype[Any], fence: str) -> Array:
    """An array with an inaccessible page right "before" or "after" it, so that a stray access crashes a test."""
    size = math.prod(shape) * dtype.itemsize
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
    memory[:] = 0xFF  # NaN, for what is read before it is written.
    for start in (0, pages + mmap.PAGESIZE):
        ctypes.pythonapi.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(mmap.PAGESIZE), 0)
    start = mmap.PAGESIZE + (pages - size if fence == "after" else 0)
    return memory[start : start + size].view(dtype).reshape(shape)
