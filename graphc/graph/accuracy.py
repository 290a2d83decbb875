"""How many float32 terms may be added in turn. These limits are part of what ops mean: see docs/accuracy.md."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.sizes import Size


class AccuracyLimits(NamedTuple):
    longest_sum: int = 1024  # Additions one after the other in a reduction.
    longest_chain: int = 1 << 17  # In a scatter-add. So many equal terms can be 0.2% off.
    deepest_product: int = 1 << 20  # A matrix product adds up blocks of a few hundred terms, so it lasts longer.
    crowded_updates: int = 4096
    crowded_places: int = 1 << 14

    def is_crowded(self, places: Size, updates: Size) -> bool:
        """Whether many updates of a scatter-add may meet, in a target so small that a float64 copy costs little."""
        if not isinstance(places, int):
            return False
        if not isinstance(updates, int):
            return places <= self.crowded_places
        return updates >= max(4 * places, self.crowded_updates)
