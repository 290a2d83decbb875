"""Choosing a device. graphc has one: the CPU."""

from __future__ import annotations

from typing import overload

from graphc.tracing.places import CPUPlace, require_cpu
from graphc.tracing.tensor import Tensor

__all__ = ["get_device", "is_compiled_with_cuda", "set_device"]


def set_device(device: str | CPUPlace) -> CPUPlace:
    """Accept "cpu" and return its place. Any other device raises `UnsupportedError`."""
    require_cpu(device)
    return CPUPlace()


@overload
def get_device(input: None = None) -> str: ...
@overload
def get_device(input: Tensor) -> int: ...
def get_device(input: Tensor | None = None) -> str | int:
    """The name of the device that ops run on; or, for a tensor, the number of its device, which for the CPU is -1."""
    return "cpu" if input is None else -1


def is_compiled_with_cuda() -> bool:
    """Whether ops can run on an NVIDIA GPU, which they cannot."""
    return False
