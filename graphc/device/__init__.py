"""Choosing a device: the CPU, or an NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast, overload

from graphc.device import cuda
from graphc.device.cuda import device_count, synchronize
from graphc.graph.errors import ArgumentError, located
from graphc.tracing.device_arrays import card_at
from graphc.tracing.placement import card_of_tensor
from graphc.tracing.places import Place, as_place, choose_place, current_place
from graphc.tracing.random_bits import Generator
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "cuda", "device_count", "get_all_custom_device_type", "get_all_device_type", "get_available_custom_device",
    "get_available_device", "get_cudnn_version", "get_device", "is_compiled_with_cinn", "is_compiled_with_cuda",
    "is_compiled_with_custom_device", "is_compiled_with_distribute", "is_compiled_with_ipu", "is_compiled_with_rocm",
    "is_compiled_with_xpu", "set_device", "synchronize",
]
# fmt: on


def set_device(device: object) -> Place:
    """Make tensors and run Programs on "cpu", "gpu" or such as "gpu:1" from now on, in every thread."""
    card_at(place := as_place(device))  # If there is no such GPU, that says why.
    choose_place(place)
    return place


@overload
def get_device(input: None = None) -> str: ...
@overload
def get_device(input: Tensor) -> int: ...
def get_device(input: Tensor | None = None) -> str | int:
    """The name of the device that ops run on; or, for a tensor, the number of its device, which for the CPU is -1."""
    if input is not None:
        return -1 if (card := card_of_tensor(input)) is None else card.number
    return f"gpu:{current_place().get_device_id()}" if current_place().is_gpu_place() else "cpu"


def is_compiled_with_cuda() -> bool:
    """Whether there is an NVIDIA GPU that graphc can use, which is what scripts ask this for."""
    return cuda.is_available()


def is_compiled_with_xpu() -> bool:
    """Whether ops can run on such an accelerator, which they cannot."""
    return False


is_compiled_with_cinn = is_compiled_with_ipu = is_compiled_with_npu = is_compiled_with_rocm = is_compiled_with_xpu


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether a plug-in gives that kind of device. There are no plug-ins."""
    return device_type in get_all_custom_device_type()


def is_compiled_with_distribute() -> bool:
    """Whether `distributed` is there, which it is."""
    return True


def get_available_device() -> list[str]:
    """The names of the GPUs."""
    return [f"gpu:{number}" for number in range(device_count())]


def get_all_device_type() -> list[str]:
    """The kinds of accelerator that there are."""
    return ["gpu"] * cuda.is_available()


def get_available_custom_device() -> list[str]:
    """The devices that plug-ins give. There are no plug-ins."""
    return []


get_all_custom_device_type = get_available_custom_device


def get_cudnn_version() -> int | None:
    """None, since cuDNN is not used."""
    return None


def get_cuda_rng_state() -> list[object]:
    """The state of each GPU's generator, which is the one that the CPU draws from."""
    return [Generator().get_state()] * device_count()


def set_cuda_rng_state(state_list: Sequence[object]) -> None:
    """Take what `get_cuda_rng_state` gave."""
    if len(state_list) != device_count():
        raise located(ArgumentError, f"there are {len(state_list)} states, but {device_count()} GPUs")
    if state_list:
        Generator().set_state(cast(int, state_list[cuda.current_device()]))
