"""Arrays in the host's memory, as compiled code wants them."""

from __future__ import annotations

import contextvars
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array, as_dtype

ALIGNMENT = 64  # In bytes: enough for any target's vectors.
_PIECE_BYTES = 1 << 20


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """An array whose start suits vector loads and stores."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def is_aligned(array: Array) -> bool:
    """Whether it is as `aligned_empty` makes them."""
    return bool(array.flags.c_contiguous and array.flags.writeable and array.ctypes.data % ALIGNMENT == 0)


def byte_pieces(array: Array) -> Iterator[memoryview]:
    """The elements' bytes, in row-major and this machine's order, without a copy of the whole."""
    dtype = as_dtype(array.dtype).numpy
    parts: Iterable[Any] = [array]
    if array.nbytes > _PIECE_BYTES:
        flags: Any = ["external_loop", "buffered"]
        parts = np.nditer(array, flags, op_dtypes=[dtype], order="C", buffersize=_PIECE_BYTES // dtype.itemsize)
    for part in parts:
        yield np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8).data


_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")
quiet = _QUIET.copy  # `quiet().run(f)` is a call under `np.errstate(all="ignore")`, at a tenth of the cost.
