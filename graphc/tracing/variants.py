"""The bounded cache of one function's compiled forms, and what it learns about the sizes and numbers that vary."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_VARIANTS = 64
MAX_FOR_ONE_CAUSE = 8  # So that what changes at each call, and cannot be an input, does not compile at each call.


class Variation:
    """Remembers what each place held first, and which of its elements have differed since."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, list[tuple[object, bool]]] = {}

    def observe(self, place: Hashable, elements: Sequence[object]) -> list[Hashable | None]:
        """None for each element that has never changed. Those that changed alike get equal marks."""
        seen = self._seen.setdefault((place, len(elements)), [(element, False) for element in elements])
        seen[:] = [(first, varies or first != now) for (first, varies), now in zip(seen, elements, strict=True)]
        return [(first, now) if varies else None for (first, varies), now in zip(seen, elements, strict=True)]


class Variants(Generic[T]):
    """A copy starts empty. Threads may share one: `entries` is only replaced, and a lost update costs a compile."""

    def __init__(self) -> None:
        self.entries: list[T] = []  # In the order in which to try them: the exact ones first, as they are faster.
        self.variation = Variation()
        self._is_general: dict[T, bool] = {}  # By their latest use.
        self._causes: Counter[Hashable] = Counter()

    def admits(self, cause: Hashable) -> bool:
        """Whether to compile once more because of this."""
        return self._causes[cause] < MAX_FOR_ONE_CAUSE

    def add(self, entry: T, is_general: bool, cause: Hashable = None) -> None:
        self._causes[cause] += cause is not None
        recent = [(entry, is_general), *(pair for pair in self._is_general.items() if pair[0] is not entry)]
        self._is_general = kept = dict(recent[:MAX_VARIANTS])
        self.entries = sorted(kept, key=kept.__getitem__)

    def promote(self, entry: T) -> None:
        self.add(entry, self._is_general.get(entry, True))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Variants, ()
