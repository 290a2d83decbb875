"""The transforms as functions, which draw no random numbers."""

from graphc.vision.transforms.colours import (
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    erase,
    normalize,
    to_grayscale,
)
from graphc.vision.transforms.geometry import affine, center_crop, crop, hflip, pad, perspective, resize, rotate, vflip
from graphc.vision.transforms.kinds import _is_numpy_image, _is_pil_image, _is_tensor_image, to_tensor  # noqa: F401

# fmt: off
__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "affine", "center_crop", "crop", "erase",
    "hflip", "normalize", "pad", "perspective", "resize", "rotate", "to_grayscale", "to_tensor", "vflip",
]
# fmt: on
