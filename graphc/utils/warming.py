"""Compiling a kind of eager work once enough of it was done. Work is counted and never timed, so a script repeats."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

WORTH_COMPILING = 200_000_000  # Elements, for which NumPy takes about as long as a few compilations do.
_MOST_KINDS = 8


class Warming(Generic[T]):
    """The code for the kinds that came last. A copy starts with none."""

    def __init__(self) -> None:
        self._kinds: dict[Hashable, T | int] = {}  # Until a kind is compiled, the work that it has taken.
        self._has_compiled = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Warming, ()

    def code_for(self, kind: Hashable, work: int, compile: Callable[[], T], *, is_expected: bool) -> T | None:
        """The first kind that `is_expected` to recur is compiled at once. Kinds that keep changing never are."""
        kinds = dict(self._kinds)
        found = kinds.pop(kind, 0)
        if isinstance(found, int):
            found += work
            if found >= max(WORTH_COMPILING, 2 * work) or (is_expected and not self._has_compiled):
                found, self._has_compiled = compile(), True
        if len(kinds) == _MOST_KINDS:
            del kinds[next(iter(kinds))]
        self._kinds = kinds | {kind: found}
        return None if isinstance(found, int) else found
