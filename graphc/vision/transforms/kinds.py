"""The three kinds of image, and conversions between them."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import DTypeError, GraphcError, UnsupportedError, located
from graphc.nn.functional.support import one_of
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.tensor import Tensor

AnyImage: TypeAlias = Any


class _RankError(GraphcError, ValueError, RuntimeError):
    """Paddle raises either base class, depending on the transform."""


def _is_pil_image(img: object) -> bool:
    return isinstance(img, Image.Image)


def _is_tensor_image(img: object) -> bool:
    return isinstance(img, Tensor)


def _is_numpy_image(img: object) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def kind_of(img: AnyImage) -> str:
    if isinstance(img, Tensor):
        if img.ndim not in (3, 4):
            raise located(_RankError, f"an image tensor must have 3 axes, or 4 with a batch, but it is {img.type}")
        return "tensor"
    if not (_is_pil_image(img) or _is_numpy_image(img)):
        found = f"an array of shape {img.shape}" if isinstance(img, np.ndarray) else type(img).__name__
        raise located(DTypeError, f"img must be a Pillow image, an array of 2 or 3 axes or a Tensor, not {found}")
    return "pil" if _is_pil_image(img) else "array"


def height_and_width(img: AnyImage) -> tuple[int, int]:
    kind = kind_of(img)
    height, width = img.size[::-1] if kind == "pil" else img.shape[:2] if kind == "array" else img.shape[-2:]
    return height, width


def known_size(img: AnyImage) -> tuple[int, int]:
    size = height_and_width(img)
    if isinstance(img, Tensor) and not all(isinstance(side, int) for side in img.sizes[-2:]):
        raise located(UnsupportedError, f"the height and width must be known when the Program is built: {img.type}")
    return size


def is_channels_first(data_format: str) -> bool:
    return one_of(str(data_format).upper(), ("CHW", "HWC"), "data_format") == "CHW"


def like(image: Image.Image, pixels: Array) -> Image.Image:
    """A Pillow image of these pixels, with the mode and palette of `image`."""
    if image.mode == "1":  # Its bytes hold eight pixels each.
        return Image.fromarray(pixels)
    result = Image.frombytes(image.mode, pixels.shape[1::-1], pixels.tobytes())
    if palette := image.getpalette():
        result.putpalette(palette)
    return result


def as_floats(img: Tensor) -> Tensor:
    return img if img.dtype.is_float else core.cast(img, DType.float32)


def per_channel(values: Any, dtype: DType) -> Tensor:
    return ops.to_tensor(values, dtype).reshape([-1, 1, 1])


def to_tensor(pic: AnyImage, data_format: str = "CHW") -> Tensor:
    """An image as a tensor. Bytes become float32 in [0, 1], and a tensor keeps its values."""
    is_first = is_channels_first(data_format)
    if isinstance(pic, Tensor):
        return pic if is_first else pic.transpose([1, 2, 0])
    if kind_of(pic) == "pil":
        pic = np.asarray(pic.convert("L") if pic.mode == "1" else pic, np.int32 if pic.mode[0] == "I" else None)
    pixels = np.atleast_3d(pic).transpose((2, 0, 1) if is_first else (0, 1, 2))
    return ops.to_tensor(np.divide(pixels, 255, dtype=np.float32, order="C") if pixels.dtype == np.uint8 else pixels)
