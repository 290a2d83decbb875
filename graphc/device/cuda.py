"""What scripts ask of their GPUs, answered for a process that has none."""

from __future__ import annotations

# fmt: off
__all__ = [
    "device_count", "empty_cache", "is_available", "manual_seed_all", "max_memory_allocated", "max_memory_reserved",
    "memory_allocated", "memory_reserved", "synchronize",
]
# fmt: on


def device_count() -> int:
    """The number of GPUs that graphc can use: 0."""
    return 0


def is_available() -> bool:
    """Whether there is a GPU to use."""
    return device_count() > 0


def synchronize(device: object = None) -> None:
    """Return once all work is done. On the CPU, it is when its call returns."""


def empty_cache() -> None:
    """Give back unused GPU memory, of which none is held."""


def manual_seed_all(seed: int) -> None:
    """Seed the generator of each GPU. The CPU's is left alone."""


def memory_allocated(device: object = None) -> int:
    """Bytes of GPU memory: 0."""
    return 0


max_memory_allocated = max_memory_reserved = memory_reserved = memory_allocated
