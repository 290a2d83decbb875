"""Readers of flat float32 images, from `lowest` to 1, and their labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphc.graph.dtypes import Array
from graphc.io.generators import Reader


def reader_of(kind: Callable[..., Any], mode: str, lowest: float) -> Callable[[], Reader]:
    def samples() -> Iterator[tuple[Array, int]]:
        dataset = kind(mode=mode, backend="cv2")
        for image, label in map(dataset.__getitem__, range(len(dataset))):
            planes = np.moveaxis(np.atleast_3d(image), 2, 0).astype(np.float32)
            yield planes.ravel() / 255 * (1 - lowest) + lowest, label.item()

    return lambda: samples
