"""Finding cuBLAS, and its handles."""

from __future__ import annotations

import contextlib
import ctypes
import functools

from graphc.gpu import driver
from graphc.gpu.cards import Card
from graphc.gpu.pool import Memory
from graphc.graph.errors import DeviceError, located

_NAME, _OLDEST_DRIVER = "libcublas.so.13", 13000
_WORKSPACE_BYTES = 32 << 20  # What NVIDIA recommends for an H100.
_NO_MEMORY = 3


@functools.cache
def library() -> ctypes.CDLL | None:
    """The system's, or else that of NVIDIA's package. It cannot start on an older driver."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    if driver.call("cuDriverGetVersion") < _OLDEST_DRIVER:
        return None
    with contextlib.suppress(OSError):
        return ctypes.CDLL(_NAME)
    with contextlib.suppress(RuntimeError):
        return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    return None


def failure(status: int) -> Exception:
    if status == _NO_MEMORY:
        return MemoryError("the GPU has no memory left for cuBLAS")
    return located(DeviceError, f"cuBLAS answered with the status {status}")


@functools.cache
def _workspace(card: Card) -> Memory:
    """One for all handles, whose work all ends up on one stream. With its own, cuBLAS would allocate in a graph."""
    return card.pool.allocate(_WORKSPACE_BYTES)


def links(card: Card, stream: int) -> tuple[int, int]:
    """The address of the product, and a handle that sends it to this stream."""
    found, handle, workspace = library(), ctypes.c_void_p(), _workspace(card)
    assert found is not None
    card.enter()
    status = (
        found.cublasCreate_v2(ctypes.byref(handle))
        or found.cublasSetStream_v2(handle, ctypes.c_void_p(stream))
        or found.cublasSetWorkspace_v2(handle, ctypes.c_void_p(workspace.address), ctypes.c_size_t(_WORKSPACE_BYTES))
    )
    if status:
        raise failure(status)
    return ctypes.cast(found.cublasGemmStridedBatchedEx, ctypes.c_void_p).value or 0, handle.value or 0
