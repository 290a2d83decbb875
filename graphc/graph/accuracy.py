"""How many float32 terms may be added in turn. These limits are part of what ops mean: see docs/accuracy.md."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class AccuracyLimits:
    longest_sum: int = 1024  # Additions one after the other in a reduction.
    longest_chain: int = 1 << 17  # In a scatter-add. So many equal terms can be 0.2% off.
    deepest_product: int = 1 << 20  # A matrix product adds up blocks of a few hundred terms, so it lasts longer.
