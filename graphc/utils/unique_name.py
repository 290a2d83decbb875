"""Automatic names such as `linear_0.w_0`. The counters belong to the process, not to a Program."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from graphc.graph.errors import DTypeError, located

__all__ = ["generate", "guard", "switch"]


class UniqueNameGenerator:
    """One counter for each key, and a prefix for every name."""

    def __init__(self, prefix: str | None = None) -> None:
        self.prefix = prefix or ""
        self._counters: dict[str, Iterator[int]] = {}

    def __call__(self, key: str) -> str:
        return f"{self.prefix}{key}_{next(self._counters.setdefault(key, itertools.count()))}"


class _Current(threading.local):
    generator = UniqueNameGenerator()  # Shared by all threads, except while one has switched to its own.


_current = _Current()


def generate(key: str) -> str:
    """A new name: `key_0`, then `key_1`, and so on."""
    return _current.generator(key)


def is_guarded() -> bool:
    return _current.generator is not _Current.generator


def switch(new_generator: UniqueNameGenerator | None = None) -> UniqueNameGenerator:
    """Give this thread other counters, by default new ones, and return those it had."""
    if not isinstance(new_generator, UniqueNameGenerator | None):
        raise located(DTypeError, f"expected what an earlier switch returned, not {type(new_generator).__name__}")
    previous, _current.generator = _current.generator, new_generator or UniqueNameGenerator()
    return previous


@contextmanager
def guard(new_generator: str | bytes | UniqueNameGenerator | None = None) -> Iterator[None]:
    """Count from zero inside a `with` block, so that a model built again gets the same names. Text is a prefix."""
    if isinstance(new_generator, bytes):
        new_generator = new_generator.decode()
    previous = switch(UniqueNameGenerator(new_generator) if isinstance(new_generator, str) else new_generator)
    try:
        yield
    finally:
        switch(previous)
