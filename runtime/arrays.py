"""Arrays in the host's memory, as compiled code wants them."""

from __future__ import annotations

import numpy as np

from graphc.graph.dtypes import Array

ALIGNMENT = 64  # In bytes: enough for any target's vectors.


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    """An array whose start suits vector loads and stores."""
    size = int(np.prod(shape, dtype=object)) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % ALIGNMENT)
