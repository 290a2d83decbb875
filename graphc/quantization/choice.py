"""The weights that a user leaves out."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator, Set
from typing import Any

from graphc.framework.program_state import listed_names
from graphc.graph.errors import ArgumentError, DTypeError, located


class Choice:
    """Which weights `skip` leaves to be quantized."""

    def __init__(self, skip: str | Iterable[str]) -> None:
        self.patterns: list[Any] = list(skip) if isinstance(skip, list | tuple | Set | Iterator) else [skip]
        if not all(isinstance(pattern, str) for pattern in self.patterns):
            raise located(DTypeError, f"skip must hold names, not {[type(item).__name__ for item in self.patterns]}")
        self.aliases: dict[str, list[str]] = {}  # By key, the other names of a Layer's weight.
        self.asked: dict[str, None] = {}

    def takes(self, key: str) -> bool:
        self.asked[key] = None
        return not any(self._matches(key, pattern) for pattern in self.patterns)

    def _matches(self, key: str, pattern: str) -> bool:
        return any(
            f"{name}.".startswith(f"{pattern}.") or fnmatch.fnmatchcase(f"{name}.", f"{pattern}.*")
            for name in (key, *self.aliases.get(key, ()))
        )

    def check(self, keys: Iterable[str], has_weights: bool) -> None:
        known = [*keys, *self.asked]
        for pattern in self.patterns:
            if not any(self._matches(key, pattern) for key in known):
                weights = f"hint: the weights are {listed_names(self.asked)}"
                raise located(ArgumentError, f"skip has {pattern!r}, which names nothing in the model", weights)
        if not has_weights:
            left = "that skip leaves" if self.asked else "whose weight is a float parameter or constant"
            raise located(ArgumentError, f"the model has no product, convolution or embedding {left}")
