"""Choosing a device. graphc has one: the CPU."""

from __future__ import annotations

from graphc.ops.places import CPUPlace, require_cpu

__all__ = ["get_device", "is_compiled_with_cuda", "set_device"]


def set_device(device: str | CPUPlace) -> CPUPlace:
    """Accept "cpu" and return its place. Any other device raises `UnsupportedError`."""
    require_cpu(device)
    return CPUPlace()


def get_device() -> str:
    """The name of the device that ops run on."""
    return "cpu"


def is_compiled_with_cuda() -> bool:
    """Whether ops can run on an NVIDIA GPU, which they cannot."""
    return False
