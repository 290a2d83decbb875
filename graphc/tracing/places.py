"""Devices. Others can be named, but ops run on one: the CPU."""

from __future__ import annotations

from typing import Any

from graphc.graph.errors import UnsupportedError, located


class Place:
    """A device. Without an argument it is the CPU."""

    def __init__(self, name: str = "cpu") -> None:
        self._name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._name == other._name

    _equals = __eq__

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"Place({self._name})"

    def set_place(self, place: Any) -> None:
        self._name = place._name

    def is_cpu_place(self) -> bool:
        return self._name == "cpu"

    def is_gpu_place(self) -> bool:
        return self._name.startswith("gpu:")

    def is_cuda_pinned_place(self) -> bool:
        return self._name == "gpu_pinned"

    def is_custom_place(self) -> bool:
        return False

    is_xpu_place = is_custom_place


class CPUPlace(Place):
    """The CPU, as a place to run on."""

    def __init__(self) -> None:
        super().__init__()


class CUDAPlace(Place):
    """The name of an NVIDIA GPU. Asking to run there raises `UnsupportedError`."""

    def __init__(self, id: int) -> None:
        super().__init__(f"gpu:{id}")

    def get_device_id(self) -> int:
        return int(self._name.removeprefix("gpu:"))


class CUDAPinnedPlace(Place):
    """The name of memory that is pinned for a GPU. Asking for a tensor there raises `UnsupportedError`."""

    def __init__(self) -> None:
        super().__init__("gpu_pinned")


def require_cpu(place: object) -> None:
    """Accept None and the spellings of the CPU."""
    if not (place is None or place == CPUPlace() or (isinstance(place, str) and place.lower() == "cpu")):
        raise located(UnsupportedError, f"graphc runs on the CPU only, not on {place!r}")
