"""Devices. There is one: the CPU."""

from __future__ import annotations

from graphc.graph.errors import UnsupportedError, located


class CPUPlace:
    """The CPU, as a place to run on."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CPUPlace)

    def __hash__(self) -> int:
        return hash(CPUPlace)

    def __repr__(self) -> str:
        return "Place(cpu)"

    def is_cpu_place(self) -> bool:
        return True

    def is_gpu_place(self) -> bool:
        return False


def require_cpu(place: object) -> None:
    """Accept None and the spellings of the CPU."""
    if not (place is None or isinstance(place, CPUPlace) or (isinstance(place, str) and place.lower() == "cpu")):
        raise located(UnsupportedError, f"graphc runs on the CPU only, not on {place!r}")
