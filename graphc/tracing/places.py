"""Naming devices, and the one that is used where none is named."""

from __future__ import annotations

import os
import re
from typing import Any

from graphc.gpu.driver import card_count
from graphc.graph.errors import ArgumentError, UnsupportedError, located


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

    def get_device_id(self) -> int:
        """The number of a GPU."""
        return int(self._name.removeprefix("gpu:"))

    gpu_device_id = get_device_id


class CPUPlace(Place):
    """The CPU, as a place to run on."""

    def __init__(self) -> None:
        super().__init__()


class CUDAPlace(Place):
    """An NVIDIA GPU, as a place to run on."""

    def __init__(self, id: int) -> None:
        super().__init__(f"gpu:{id}")


class CUDAPinnedPlace(Place):
    """The name of memory that is pinned for a GPU. Asking for a tensor there raises `UnsupportedError`."""

    def __init__(self) -> None:
        super().__init__("gpu_pinned")


# Empty until a GPU is named. It is quicker to ask than anything else, and all that eager ops pay for there being GPUs.
GPU_IS_USED: list[bool] = []
_chosen: list[Place] = []
_LOCAL_RANKS = ("PADDLE_LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_SETTING = os.environ.get("GRAPHC_DEVICE") or "cpu"
GPU_IS_USED += [True] * (_SETTING != "cpu")


def own_gpu() -> int:
    """The ranks of a job that share a machine take in turn the cards that its launcher names, or else all."""
    rank = next((int(os.environ[name]) for name in _LOCAL_RANKS if os.environ.get(name, "").isdecimal()), 0)
    if named := re.findall(r"\d+", os.environ.get("FLAGS_selected_gpus", "")):  # noqa: SIM112
        return int(named[rank % len(named)])
    return rank and rank % max(card_count(), 1)


def as_place(device: object) -> Place:
    """The CPU or a GPU, from a Place or a name such as "cpu", "gpu" and "gpu:1". None is the current one."""
    if device is None:
        return current_place()
    name = device._name if isinstance(device, Place) else device.lower() if isinstance(device, str) else ""
    if name == "cpu":
        return CPUPlace()
    if found := re.fullmatch(r"(?:gpu|cuda)(?::(-?\d+))?", name):
        return CUDAPlace(int(found[1]) if found[1] else own_gpu())
    raise located(UnsupportedError, f"graphc runs on the CPU and on NVIDIA GPUs, not on {device!r}")


def require_one_place(places: object = None) -> None:
    """Paddle 1 would take a batch for each of several places in every step. By default it has `CPU_NUM` of them."""
    listed = places if isinstance(places, list | tuple) else [places] if places else None
    if (count := int(os.environ.get("CPU_NUM", 1)) if listed is None else len(list(map(as_place, listed)))) != 1:
        hint = "hint: a run uses all cores, so set CPU_NUM=1; for several GPUs, use fleet with a process for each"
        raise located(UnsupportedError, f"a Program runs on one place, not on {count}", hint)


def current_place() -> Place:
    """Where tensors are made and Programs run unless they are told."""
    if not _chosen:
        if not re.fullmatch(r"cpu|gpu(:\d+)?", _SETTING):
            raise located(ArgumentError, f"GRAPHC_DEVICE must be 'cpu', 'gpu' or such as 'gpu:1', not {_SETTING!r}")
        _chosen[:] = [as_place(_SETTING)]
    return _chosen[0]


def choose_place(place: Place) -> None:
    _chosen[:] = [place]
