"""Which sizes of a kernel are fixed and which are symbols, as learned from the calls that it is made for."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.graph.sizes import Size

Sizes = tuple[int, ...]


class Pattern:
    """Each size is a constant, or a multiple of a symbol. Sizes that changed in proportion share one."""

    def __init__(self, samples: Sequence[Sizes]) -> None:
        """The sizes are positive."""
        groups: dict[Sizes, list[int]] = {}
        for position, column in enumerate(zip(*samples, strict=True)):
            if len(set(column)) > 1:
                unit = math.gcd(*column)
                groups.setdefault(tuple(size // unit for size in column), []).append(position)
        last = samples[-1]
        self._terms: list[tuple[int, int | None]] = [(size, None) for size in last]
        self._sources = [positions[0] for positions in groups.values()]
        self.typical: list[int] = []  # A value for each symbol.
        for symbol, positions in enumerate(groups.values()):
            unit = math.gcd(*(last[position] for position in positions))
            for position in positions:
                self._terms[position] = (last[position] // unit, symbol)
            self.typical.append(
                sorted(sample[position] for sample in samples)[len(samples) // 2] * unit // last[position]
            )

    def sizes(self, symbols: Sequence[Size]) -> list[Size]:
        return [factor if symbol is None else factor * symbols[symbol] for factor, symbol in self._terms]

    def match(self, sizes: Sizes) -> list[int] | None:
        """The symbols' values that give these sizes."""
        values = [sizes[position] // self._terms[position][0] for position in self._sources]
        for size, (factor, symbol) in zip(sizes, self._terms, strict=True):
            if size != (factor if symbol is None else factor * values[symbol]):
                return None
        return values
