"""Keeping Python's cycle collector in step with a compiler, whose graphs are all cycles.

The collector is paced by the number of objects made. That is too often while passes make millions that are still in
use, and too seldom for a dropped Program, which is a few objects that hold large buffers.
"""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BYTES_BETWEEN_COLLECTIONS = 32 << 20

_pausers: set[int] = set()  # The threads that have turned the collector off.
_uncollected = 0


@contextmanager
def paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    try:
        _pausers.add(threading.get_ident())
        gc.disable()
        yield
    finally:
        gc.enable()
        _pausers.discard(threading.get_ident())


def _resume_in_child() -> None:
    if _pausers:
        _pausers.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_in_child)


def note_buffer(size: int) -> None:
    """Count bytes that only the collector will free."""
    global _uncollected
    _uncollected += size


def collect_if_due() -> None:
    """Free dropped Programs before a new one asks for memory."""
    global _uncollected
    if _uncollected > _BYTES_BETWEEN_COLLECTIONS and gc.isenabled():
        _uncollected = 0
        gc.collect()
