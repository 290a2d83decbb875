"""Reading image files, as the kind of object that the backend names."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from graphc.nn.functional.support import one_of
from graphc.ops.math import to_tensor

_BACKENDS = ("pil", "cv2", "tensor")
_backend = "pil"


def set_image_backend(backend: str) -> None:
    """Choose what `image_load` and the data sets give: Pillow images ("pil"), arrays ("cv2") or "tensor"."""
    global _backend
    _backend = one_of(backend, _BACKENDS, "backend")


def get_image_backend() -> str:
    """The name that `set_image_backend` was last given, at first "pil"."""
    return _backend


def image_load(path: str | os.PathLike[str], backend: str | None = None) -> Any:
    """A file as a Pillow image ("pil"), a [height, width, 3] BGR array ("cv2") or a [3, height, width] RGB "tensor"."""
    backend = one_of(backend or _backend, _BACKENDS, "backend")
    if backend == "pil":
        return Image.open(path)
    pixels = upright_pixels(path)
    return pixels[..., ::-1].copy() if backend == "cv2" else to_tensor(pixels.transpose(2, 0, 1))


def upright_pixels(path: str | os.PathLike[str]) -> Any:
    """An RGB array, turned as the file's EXIF data says, which is what OpenCV does."""
    with Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(image.convert("RGB"))
