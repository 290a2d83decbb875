"""Finding NVIDIA's driver, and calling it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from graphc.graph.errors import DeviceError, NoGpuError, located
from graphc.graph.forking import around_fork

OUT_OF_MEMORY, _NO_DEVICE = 2, 100
_OLDEST = 12000  # The version of the driver's interface that graphc is written for.
_FORKED = (
    "a GPU cannot be used after fork, since the parent process had started its driver",
    "hint: start the process with the 'spawn' method, or move its tensors to the CPU first",
)
_is_forked = False


class _MissingError(Exception):
    pass


@functools.cache
def _started() -> Any:
    """The bindings of the started driver, or else why there are none."""
    try:
        from cuda.bindings import driver
    except ImportError:
        return _MissingError("the package cuda-bindings is not installed", 'hint: pip install "graphc[cuda]"')
    try:
        (status,) = driver.cuInit(0)
    except RuntimeError:
        return _MissingError("NVIDIA's driver, libcuda.so.1, is not installed")
    if status:
        reason = "finds no card" if status == _NO_DEVICE else f"does not start: {status.name}"
        return _MissingError(f"NVIDIA's driver {reason}")
    if (version := driver.cuDriverGetVersion()[1]) < _OLDEST:
        return _MissingError(f"NVIDIA's driver is for CUDA {version // 1000}, and graphc needs {_OLDEST // 1000}")
    around_fork(after_in_child=_note_fork)
    return driver


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


def bindings() -> Any:
    """NVIDIA's module of the driver's functions. Raises if this process can use no GPU, and says what it lacks."""
    if _is_forked:
        raise located(DeviceError, *_FORKED)
    if isinstance(driver := _started(), _MissingError):
        raise located(NoGpuError, f"there is no GPU to use: {driver.args[0]}", *driver.args[1:])
    return driver


def card_count() -> int:
    """How many cards this process can use."""
    return 0 if _is_forked or isinstance(_started(), _MissingError) else int(call("cuDeviceGetCount"))


def call(function: str, *arguments: Any) -> Any:
    """What the function gives, if anything."""
    answer = getattr(bindings(), function)(*arguments)
    if answer[0]:
        raise failure(function, answer[0])
    return answer[1] if len(answer) == 2 else answer[1:]


def failure(action: str, status: int) -> Exception:
    driver = bindings()
    name = driver.cuGetErrorName(driver.CUresult(status))[1].decode()
    if status == OUT_OF_MEMORY:
        return MemoryError(f"the GPU has no memory left for {action}")
    return located(DeviceError, f"the GPU's driver answered {name} to {action}")


@functools.cache
def address_of(function: str) -> int:
    """For generated code to call."""
    return int(call("cuGetProcAddress", function.encode(), _OLDEST, 0)[0])


@functools.cache
def built_in(function: str, count: int) -> Callable[..., int]:
    """A function of so many words as a call that runs no bytecode, as the bindings' do, and so handles no signal."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * count)(address_of(function))
