"""Automatic names such as `linear_0.w_0`. The counters belong to the process, not to a Program."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from graphc.graph.errors import DTypeError, located, user_location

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
    repetition: Repetition | None = None


_current = _Current()


class Repetition:
    """Each `with` block of one instance is given the same names, so that code which runs again makes nothing new."""

    def __init__(self) -> None:
        self._outer = _current.repetition
        self._given: dict[Hashable, list[str]] = {}

    def __enter__(self) -> None:
        self._unused = {key: names[::-1] for key, names in self._given.items()}
        _current.repetition = self

    def __exit__(self, *error: object) -> None:
        _current.repetition = self._outer

    def name(self, key: Hashable, make: Callable[[], str]) -> str:
        if self._unused.get(key):
            return self._unused[key].pop()
        self._given.setdefault(key, []).append(self._outer.name(key, make) if self._outer else make())
        return self._given[key][-1]


def repeated(key: Hashable, make: Callable[[], str]) -> str:
    """`make()`, or what it gave to this line of the user's in an earlier Repetition."""
    if _current.repetition is None:
        return make()
    where = user_location()  # What only the first time makes, as a lazy layer, must not lend its name to another.
    return _current.repetition.name((_current.generator, key, where.file, where.line), make)


def generate(key: str) -> str:
    """A new name: `key_0`, then `key_1`, and so on."""
    return repeated(key, lambda: _current.generator(key))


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
