"""Locks and `fork`. A child has one thread, so nothing there would release what the parent's other threads held."""

from __future__ import annotations

import operator
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

T = TypeVar("T")


def around_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


# Python 3.14 runs signal handlers between a built-in `__enter__` and the block that it protects.
HAS_GAP_IN_WITH = sys.version_info[:2] == (3, 14)
_BuiltInLock: Any = type(threading.RLock())


def enter_or_undo(enter: Callable[[], object], undo: Callable[[], object]) -> None:
    """Call the built-in `enter`, and `undo` too if an interrupt comes right after it."""
    done: list[object] = []
    try:
        done.extend(map(operator.call, [enter]))
    except BaseException:
        if done:
            undo()
        raise


class _GaplessLock(_BuiltInLock):  # type: ignore[misc]
    def __enter__(self) -> None:
        enter_or_undo(self.acquire, self.release)


new_lock: Callable[[], threading.RLock] = _GaplessLock if HAS_GAP_IN_WITH else _BuiltInLock

COMPILING = new_lock()  # Held while the compiler is imported or runs.
IN_LLVM = new_lock()
INTERNING = new_lock()
# A fork waits for them in the opposite order, which is how a compile takes them.
for _lock in (INTERNING, IN_LLVM, COMPILING):
    around_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class remembered(Generic[T]):
    """`functools.cached_property` without the lock that it has up to Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> remembered[T]: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else vars(instance).setdefault(self._compute.__name__, self._compute(instance))
