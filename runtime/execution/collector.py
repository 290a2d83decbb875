"""Keeping Python's cycle collector in step with a compiler, whose graphs are all cycles.

The collector is paced by the number of objects made. That is too seldom for a dropped Program, which is a few objects
that hold large buffers.
"""

from __future__ import annotations

import ctypes
import gc

_BYTES_BETWEEN_COLLECTIONS = 32 << 20

_uncollected = _moved = 0


def note_buffer(size: int) -> None:
    """Count bytes that only the collector will free."""
    global _uncollected
    _uncollected += size


def trim() -> None:
    """Give the system what an importer and the compiler have freed, which a large model's peak would come on top of."""
    from graphc.runtime import jit

    jit.drop_pages()
    _trim_heap()


def note_moved(size: int) -> None:
    """Count bytes that have left the heap, which would keep their pages."""
    global _moved
    _moved += size
    if _moved > _BYTES_BETWEEN_COLLECTIONS:
        _moved = 0
        _trim_heap()


def _trim_heap() -> None:
    if hasattr(ctypes.pythonapi, "malloc_trim"):
        ctypes.pythonapi.malloc_trim(ctypes.c_size_t(0))


def collect_if_due() -> None:
    """Free dropped Programs before a new one asks for memory."""
    global _uncollected
    if _uncollected > _BYTES_BETWEEN_COLLECTIONS and gc.isenabled():
        _uncollected = 0
        gc.collect()
