"""Locks and `fork`. A child has one thread, so nothing there would release what the parent's other threads held."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

T = TypeVar("T")


def around_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


COMPILING = threading.RLock()  # Held while the compiler is imported or runs.
IN_LLVM = threading.RLock()
INTERNING = threading.RLock()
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
