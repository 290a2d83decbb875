"""Choosing a device. graphc has one: the CPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

from graphc.device import cuda
from graphc.device.cuda import device_count, synchronize
from graphc.graph.errors import ArgumentError, located
from graphc.tracing.places import CPUPlace, require_cpu
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "cuda", "device_count", "get_all_custom_device_type", "get_all_device_type", "get_available_custom_device",
    "get_available_device", "get_cudnn_version", "get_device", "is_compiled_with_cinn", "is_compiled_with_cuda",
    "is_compiled_with_custom_device", "is_compiled_with_distribute", "is_compiled_with_ipu", "is_compiled_with_rocm",
    "is_compiled_with_xpu", "set_device", "synchronize",
]
# fmt: on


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
    """Whether ops can run on such an accelerator, which they cannot."""
    return False


is_compiled_with_cinn = is_compiled_with_ipu = is_compiled_with_npu = is_compiled_with_cuda
is_compiled_with_rocm = is_compiled_with_xpu = is_compiled_with_cuda


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether a plug-in gives that kind of device. There are no plug-ins."""
    return device_type in get_all_custom_device_type()


def is_compiled_with_distribute() -> bool:
    """Whether `distributed` is there, which it is."""
    return True


def get_available_device() -> list[str]:
    """The accelerators, of which there are none."""
    return []


get_all_custom_device_type = get_all_device_type = get_available_custom_device = get_available_device


def get_cudnn_version() -> int | None:
    """None, since cuDNN is not used."""
    return None


def get_cuda_rng_state() -> list[object]:
    """The state of each GPU's generator: an empty list."""
    return []


def set_cuda_rng_state(state_list: Sequence[object]) -> None:
    """Take what `get_cuda_rng_state` gave."""
    if len(state_list) != device_count():
        raise located(ArgumentError, f"there are {len(state_list)} states, but {device_count()} GPUs")
