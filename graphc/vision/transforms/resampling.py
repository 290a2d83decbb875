"""Reading an array between its pixels, with OpenCV's filters and its choice of positions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array
from graphc.nn.functional.support import one_of

_RADII = {"nearest": 0, "bilinear": 1, "area": 1, "bicubic": 2, "lanczos": 4}


def _taps(at: Array, interpolation: str) -> tuple[Array, Array]:
    """The pixels around each position and their weights, along a new first axis."""
    radius = _RADII[one_of(interpolation, list(_RADII), "interpolation")]
    if not radius:
        return np.floor(at + 0.5).astype(np.intp)[None], np.ones((1, *at.shape))
    places = np.add.outer(np.arange(1 - radius, radius + 1), np.floor(at).astype(np.intp))
    d = abs(places - at)
    if interpolation == "bicubic":  # Keys' kernel, with a = -0.75.
        return places, np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    weights = np.sinc(d) * np.sinc(d / radius) if interpolation == "lanczos" else 1 - d
    return places, weights / weights.sum(0)


def _resizing_taps(old: int, new: int, interpolation: str, shrinks: bool) -> tuple[Array, Array]:
    steps, scale = np.arange(new), 1 / (new / old)
    starts = steps * scale
    if interpolation != "area":
        return _taps(np.floor(starts) if interpolation == "nearest" else starts + (scale - 1) / 2, interpolation)
    if not shrinks:
        return _taps(np.floor(starts) + np.maximum(steps + 1 - (np.floor(starts) + 1) * (new / old), 0) % 1, "bilinear")
    places = np.add.outer(np.arange(math.ceil(scale) + 1), starts.astype(np.intp))
    return places, np.maximum(np.minimum(places + 1, starts + scale) - np.maximum(places, starts), 0) / scale


def _rounded(values: Any, dtype: Any) -> Any:
    if dtype.kind in "iu":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)


def resize(pixels: Array, size: tuple[int, int], interpolation: str) -> Any:
    result, dtype = pixels, np.result_type(pixels, np.float32)
    shrinks = size[0] <= pixels.shape[0] and size[1] <= pixels.shape[1]
    for axis, new in enumerate(size):
        places, weights = _resizing_taps(pixels.shape[axis], new, interpolation, shrinks)
        # A weight for each channel too makes NumPy's inner loop a whole row.
        weights = np.multiply.outer(weights, np.ones(pixels.shape[2:] if axis else [1] * (pixels.ndim - 1)))
        terms = (result.take(p, axis, mode="clip") * w for p, w in zip(places, weights.astype(dtype), strict=True))
        result = sum(terms, next(terms))
    return _rounded(result, pixels.dtype)


def sample(pixels: Array, rows: Array, columns: Array, interpolation: str, fill: Any) -> Any:
    """The image at these positions, where all around it has the colour `fill`."""
    height, width = pixels.shape[:2]
    framed = np.full((height + 2, width + 2, *pixels.shape[2:]), fill, np.result_type(pixels, np.float32))
    framed[1:-1, 1:-1] = pixels
    flat, total = framed.reshape((height + 2) * (width + 2), -1), np.zeros((), framed.dtype)
    across = list(zip(*_taps(columns + 1, interpolation), strict=True))
    for row, row_weight in zip(*_taps(rows + 1, interpolation), strict=True):
        for column, weight in across:
            places = row.clip(0, height + 1) * (width + 2) + column.clip(0, width + 1)
            total = total + flat.take(places, 0) * (row_weight * weight).astype(flat.dtype)[..., None]
    return _rounded(total.reshape(*rows.shape, *pixels.shape[2:]), pixels.dtype)
