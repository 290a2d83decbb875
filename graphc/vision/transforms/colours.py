"""Transforms that change pixels' values."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.tensor import Tensor
from graphc.vision.transforms.kinds import AnyImage, as_floats, is_channels_first, kind_of, like, per_channel

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TENSOR_LUMA = (0.2989, 0.587, 0.114)
_ARRAY_MIDDLE = 74  # Paddle takes this for the mean of every array.


def _is_grey(img: AnyImage) -> bool:
    channels = img.shape[-3] if isinstance(img, Tensor) else np.atleast_3d(img).shape[2]
    if channels not in (1, 3):
        raise located(ShapeError, f"the image must have 1 or 3 channels, but its shape is {list(img.shape)}")
    return bool(channels == 1)


def _luma(img: Tensor) -> Tensor:
    x = as_floats(img)
    return x if _is_grey(x) else (x * per_channel(_TENSOR_LUMA, x.dtype)).sum(-3, keepdim=True)


def _blend(img: AnyImage, other: Any, factor: float) -> AnyImage:
    if factor < 0:
        raise located(ArgumentError, f"the factor must not be negative, but it is {factor}")
    if isinstance(img, Tensor):
        return core.cast(
            ((as_floats(img) - other) * factor + other).clip(0, 1 if img.dtype.is_float else 255), img.dtype
        )
    return ((img.astype(np.float64) - other) * factor + other).clip(0, 255).astype(img.dtype)


def adjust_brightness(img: AnyImage, brightness_factor: float) -> AnyImage:
    """Scale each pixel's distance from black. An array becomes uint8."""
    kind = kind_of(img)
    if kind == "pil":
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _blend(img.astype(np.uint8) if kind == "array" else img, 0, brightness_factor)


def adjust_contrast(img: AnyImage, contrast_factor: float) -> AnyImage:
    """Scale each pixel's distance from the mean grey, or in an array from 74."""
    kind = kind_of(img)
    if kind == "pil":
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return _blend(img, _ARRAY_MIDDLE if kind == "array" else _luma(img).mean([-2, -1], keepdim=True), contrast_factor)


def adjust_saturation(img: AnyImage, saturation_factor: float) -> AnyImage:
    """Scale each pixel's distance from its own grey. An array is taken as BGR."""
    kind = kind_of(img)
    if kind == "pil":
        return ImageEnhance.Color(img).enhance(saturation_factor)
    if _is_grey(img):
        return img
    return _blend(img, (img @ _LUMA[::-1])[..., None] if kind == "array" else _luma(img), saturation_factor)


def adjust_hue(img: AnyImage, hue_factor: float) -> AnyImage:
    """Move each hue by this part of the colour circle, from -0.5 to 0.5. An array is taken as BGR."""
    kind = kind_of(img)
    if not -0.5 <= hue_factor <= 0.5:
        raise located(ArgumentError, f"hue_factor must lie in [-0.5, 0.5], not {hue_factor}")
    if Image.getmodebase(img.mode) == "L" if kind == "pil" else _is_grey(img):
        return img
    if kind == "tensor":
        return core.cast(_turn_hues(as_floats(img), hue_factor), img.dtype)
    if kind == "array":
        turned = adjust_hue(Image.fromarray(img[..., ::-1].astype(np.uint8)), hue_factor)
        return np.asarray(turned)[..., ::-1].astype(img.dtype)
    hue, *others = img.convert("HSV").split()
    hue = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
    return Image.merge("HSV", (hue, *others)).convert(img.mode)


def _turn_hues(img: Tensor, turn: float) -> Tensor:
    red, green, blue = (core.slice_axis(img, img.ndim - 3, channel, 1) for channel in range(3))
    value = img.max(-3, keepdim=True)
    chroma = value - img.min(-3, keepdim=True)
    sixths = select(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = select(value == red, green - blue, sixths) / select(chroma == 0, 1, chroma)
    phase = (sixths + 6 * turn + per_channel([5, 3, 1], img.dtype)) % 6
    return value - chroma * minimum(phase, 4 - phase).clip(0, 1)


def to_grayscale(img: AnyImage, num_output_channels: int = 1) -> AnyImage:
    """The brightness of an RGB image, in one channel or three equal ones."""
    kind = kind_of(img)
    if num_output_channels not in (1, 3):
        raise located(ArgumentError, f"num_output_channels must be 1 or 3, not {num_output_channels}")
    if kind == "pil":
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    if kind == "tensor":
        return core.concat([core.cast(_luma(img), img.dtype)] * num_output_channels, img.ndim - 3)
    grey = np.atleast_3d(img if _is_grey(img) else img @ _LUMA)
    return (grey if img.dtype.kind == "f" else np.rint(grey)).astype(img.dtype).repeat(num_output_channels, 2)


def normalize(img: AnyImage, mean: Any, std: Any, data_format: str = "CHW", to_rgb: bool = False) -> AnyImage:
    """`(img - mean) / std`, with a number for each channel. A Pillow image gives an array, laid out as HWC.

    `to_rgb` first reverses the channels.
    """
    shape, axis = ([-1, 1, 1], -3) if is_channels_first(data_format) else ([1, 1, -1], -1)
    if isinstance(img, Tensor):
        x = as_floats(img.flip(axis) if to_rgb else img)
        return (x - ops.to_tensor(mean, x.dtype).reshape(shape)) / ops.to_tensor(std, x.dtype).reshape(shape)
    pixels = np.asarray(img, np.float32 if isinstance(img, Image.Image) else None)
    mean, std = (np.asarray(values, np.float32).reshape(shape) for values in (mean, std))
    return ((np.flip(pixels, axis) if to_rgb else pixels) - mean) / std


def erase(img: AnyImage, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> AnyImage:
    """Set the `h` by `w` rectangle from row `i` and column `j` on to `v`. A Pillow image is never changed in place."""
    kind = kind_of(img)
    if kind == "tensor":
        result = img if inplace else img.clone()
        result[..., i : i + h, j : j + w] = v
        return result
    pixels = img if inplace and kind == "array" else np.array(img)
    np.atleast_3d(pixels)[i : i + h, j : j + w] = np.atleast_3d(v) if np.ndim(v) == pixels.ndim else v
    return pixels if kind == "array" else like(img, pixels)
