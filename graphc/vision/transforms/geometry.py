"""Transforms that move pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.nn import functional as F
from graphc.nn.functional.support import one_of, take
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.tensor import Tensor
from graphc.vision.transforms import resampling
from graphc.vision.transforms.kinds import AnyImage, as_floats, height_and_width, kind_of, known_size, like, per_channel

_FILTERS = {member.name.lower(): member for member in Image.Resampling}


def numbers(given: Any, what: str, *lengths: int) -> list[Any]:
    if not isinstance(given, Sequence | np.ndarray) or isinstance(given, str):
        raise located(DTypeError, f"{what} must be a sequence of numbers, not {given!r}")
    if len(given) not in lengths:
        raise located(ArgumentError, f"{what} must have {' or '.join(map(str, lengths))} numbers, not {given!r}")
    return list(given)


def _cycled(given: Any, what: str, *lengths: int) -> list[Any]:
    """One number or a few, repeated to the last of `lengths`."""
    listed = [given] if isinstance(given, Real) else numbers(given, what, *lengths)
    return listed * (lengths[-1] // len(listed))


def as_pair(size: Any) -> tuple[int, int]:
    height, width = _cycled(size, "size", 2)
    return int(height), int(width)


def _filter(interpolation: str) -> Image.Resampling:
    return _FILTERS[one_of(interpolation, list(_FILTERS), "interpolation")]


def _colour(img: AnyImage, fill: Any) -> Any:
    """A number for each channel of an array or a Pillow image, which also takes a colour's name."""
    is_array = isinstance(img, np.ndarray)
    count = np.atleast_3d(img).shape[2] if is_array else len(img.getbands())
    if isinstance(fill, str) or (isinstance(fill, Sequence) and not is_array and img.mode == "P"):
        return fill
    colour = (*fill,)[:count] if np.ndim(fill) else (fill or 0,) * count
    return colour[0] if count == 1 else colour


def _as_batch(img: Tensor) -> Tensor:
    return as_floats(img if img.ndim == 4 else img.unsqueeze(0))


def _like_tensor(img: Tensor, batch: Tensor) -> Tensor:
    if not img.dtype.is_float:
        batch = core.cast(batch.round().clip(*core.integer_range(img.dtype)), img.dtype)
    return batch if img.ndim == 4 else batch.squeeze(0)


def resize(img: AnyImage, size: int | Sequence[int], interpolation: str = "bilinear") -> AnyImage:
    """Resize to (height, width), or so that the shorter side has this one size."""
    kind, target = kind_of(img), np.shape(size)
    if not (isinstance(size, Integral) or target == (2,)):
        raise located(DTypeError, f"size must be an integer or two, not {size!r}")
    height, width = as_pair(size)
    if min(height, width) < 1 or 0 in height_and_width(img):
        raise located(ArgumentError, f"cannot resize an image of {height_and_width(img)} pixels to {size}")
    if not target:
        old = known_size(img)
        if min(old) == size:
            return img
        height, width = (int(height * side / min(old)) for side in old)
    if kind == "pil":
        return img.resize((width, height), _filter(interpolation))
    if kind == "array":
        return resampling.resize(img, (height, width), interpolation)
    return _like_tensor(img, F.interpolate(_as_batch(img), [height, width], mode=interpolation.lower()))


def pad(img: AnyImage, padding: int | Sequence[int], fill: Any = 0, padding_mode: str = "constant") -> AnyImage:
    """Add a border of one width, of (left and right, top and bottom), or of (left, top, right, bottom).

    `padding_mode` is "constant", "edge", "reflect" or "symmetric", as in NumPy.
    """
    kind, mode = kind_of(img), one_of(padding_mode, ("constant", "edge", "reflect", "symmetric"), "padding_mode")
    left, top, right, bottom = _cycled(padding, "padding", 2, 4)
    if not isinstance(fill, Real | Sequence):
        raise located(DTypeError, f"fill must be a number or a colour, not {fill!r}")
    if kind == "pil" and mode == "constant":
        return ImageOps.expand(img, (left, top, right, bottom), _colour(img, fill))
    if kind != "tensor":
        pixels = np.asarray(img)
        padded = np.pad(pixels, [(top, bottom), (left, right), (0, 0)][: pixels.ndim], mode)  # type: ignore[call-overload]
        if mode == "constant":
            height, width = pixels.shape[:2]
            padded[:top] = padded[top + height :] = padded[:, :left] = padded[:, left + width :] = _colour(img, fill)
        return padded if kind == "array" else like(img, padded)
    if mode == "constant":
        margins = [0, 0] * (img.ndim - 2) + [top, bottom, left, right]
        outside = F.pad(ops.zeros_like(img), margins, value=1)
        return F.pad(img, margins) + outside * per_channel(fill, img.dtype)
    for axis, size, widths in zip((-2, -1), known_size(img), ((top, bottom), (left, right)), strict=True):
        img = take(img, img.ndim + axis, core.constant(np.pad(np.arange(size), widths, mode)))  # type: ignore[call-overload]
    return img


def crop(img: AnyImage, top: int, left: int, height: int, width: int) -> AnyImage:
    """The rectangle of this size, from the row `top` and the column `left` on."""
    kind, rows, columns = kind_of(img), slice(top, top + height), slice(left, left + width)
    if kind == "pil":
        return img.crop((left, top, left + width, top + height))
    return img[rows, columns] if kind == "array" else img[..., rows, columns]


def center_crop(img: AnyImage, output_size: int | Sequence[int]) -> AnyImage:
    """The middle (height, width), or a square. What lies beyond the image is black."""
    size = as_pair(output_size)
    top, left = (round((old - new) / 2) for old, new in zip(known_size(img), size, strict=True))
    if any(new > old for old, new in zip(known_size(img), size, strict=True)):
        return crop(pad(img, size[::-1]), top + size[0], left + size[1], *size)
    return crop(img, top, left, *size)


def _flip(img: AnyImage, axis: int, method: Image.Transpose) -> AnyImage:
    kind = kind_of(img)
    return (
        img.transpose(method) if kind == "pil" else np.flip(img, axis).copy() if kind == "array" else img.flip(axis - 2)
    )


def hflip(img: AnyImage) -> AnyImage:
    """Exchange left and right."""
    return _flip(img, 1, Image.Transpose.FLIP_LEFT_RIGHT)


def vflip(img: AnyImage) -> AnyImage:
    """Exchange top and bottom."""
    return _flip(img, 0, Image.Transpose.FLIP_TOP_BOTTOM)


def _warp(img: AnyImage, matrix: Any, size: tuple[int, int], interpolation: str, fill: Any) -> AnyImage:
    """`matrix` takes a point (x, y, 1) of the result to its source. The first pixel's middle is (0.5, 0.5)."""
    kind = kind_of(img)
    if kind == "pil":
        method = Image.Transform.PERSPECTIVE if matrix[2, :2].any() else Image.Transform.AFFINE
        data = matrix.ravel()[: 8 if matrix[2, :2].any() else 6].tolist()
        return img.transform(size[::-1], method, data, _filter(interpolation), fillcolor=_colour(img, fill))
    y, x = np.ogrid[0.5 : size[0], 0.5 : size[1]]
    if kind == "array":
        across, down, depth = (a * x + b * y + c for a, b, c in matrix)
        return resampling.sample(img, down / depth - 0.5, across / depth - 0.5, interpolation, _colour(img, fill))
    batch, (height, width) = _as_batch(img), known_size(img)
    terms, rows, columns = (ops.to_tensor(part, DType.float64) for part in (matrix, y[..., None], x[..., None]))
    points = terms[:, 0] * columns + terms[:, 1] * rows + terms[:, 2]
    grid = points[..., :2] / points[..., 2:] / ops.to_tensor([width / 2, height / 2], DType.float64) - 1
    grid = core.broadcast(core.cast(grid, batch.dtype), (batch.sizes[0], *size, 2))
    moved, covered = (
        F.grid_sample(part, grid, interpolation, align_corners=False) for part in (batch, ops.ones_like(batch[:, :1]))
    )
    return _like_tensor(img, moved * covered + (1 - covered) * per_channel(fill or 0, batch.dtype))


def _shift(x: float, y: float) -> Array:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def _turn(degrees: float) -> Array:
    cos, sin = (round(function(math.radians(degrees)), 15) for function in (math.cos, math.sin))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def affine(
    img: AnyImage,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Sequence[float] | None = None,
) -> AnyImage:
    """Shear, scale and turn clockwise about `center`, then shift by (x, y). Angles are in degrees."""
    height, width = known_size(img)
    if not isinstance(angle, Real) or not isinstance(interpolation, str):
        raise located(DTypeError, f"angle must be a number and interpolation a name, not {angle!r}, {interpolation!r}")
    if scale <= 0:
        raise located(ArgumentError, f"scale must be positive, not {scale}")
    dx, dy = numbers(translate, "translate", 2)
    x, y = (width / 2, height / 2) if center is None else numbers(center, "center", 2)
    across, down = np.tan(
        np.radians([shear, 0] if isinstance(shear, Real) else (numbers(shear, "shear", 1, 2) * 2)[:2])
    )
    unshear = np.array([[1 + across * down, across, 0], [down, 1, 0], [0, 0, scale]]) / scale
    matrix = _shift(x, y) @ unshear @ _turn(-angle) @ _shift(-x - dx, -y - dy)
    return _warp(img, matrix, (height, width), interpolation, fill)


def rotate(
    img: AnyImage,
    angle: Any,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Any = 0,
) -> AnyImage:
    """Turn anticlockwise by degrees about `center`, an (x, y). With `expand`, the result is as large as it needs."""
    kind, (height, width) = kind_of(img), known_size(img)
    x, y = (width / 2, height / 2) if center is None else numbers(center, "center", 2)
    if kind == "pil":
        return img.rotate(angle, _filter(interpolation), expand, center and (x, y), fillcolor=_colour(img, fill))
    if isinstance(angle, Tensor) and not angle.is_eager:
        if expand:
            raise located(UnsupportedError, "expand needs an angle that is known when the Program is built")
        turns = [_shift(x, y) @ _turn(degrees) @ _shift(-x, -y) for degrees in (0, 90, 180)]
        level, quarter, half = (ops.to_tensor(turn, DType.float64) for turn in turns)
        radians, still = angle.astype("float64") * (math.pi / 180), (level + half) / 2
        turned = still + (level - still) * radians.cos() + (quarter - still) * radians.sin()
        return _warp(img, turned, (height, width), interpolation, fill)
    matrix, size = _shift(x, y) @ _turn(angle) @ _shift(-x, -y), np.array([width, height])
    if expand:
        corners = (matrix @ [[0, width, width, 0], [0, 0, height, height], [1, 1, 1, 1]])[:2]
        corners -= size[:, None] / 2 * (kind == "tensor")  # Paddle rounds a tensor's corners from its middle.
        size = (np.ceil(corners.max(1)) - np.floor(corners.min(1))).astype(int)
        matrix = matrix @ _shift((width - size[0]) / 2, (height - size[1]) / 2)
    return _warp(img, _from_pixel_numbers(img, matrix), as_pair(size[::-1]), interpolation, fill)


def _from_pixel_numbers(img: AnyImage, matrix: Array) -> Array:
    """For arrays, as in OpenCV, the first pixel's middle is (0, 0)."""
    return _shift(0.5, 0.5) @ matrix @ _shift(-0.5, -0.5) if kind_of(img) == "array" else matrix


def perspective(
    img: AnyImage,
    startpoints: Sequence[Sequence[float]],
    endpoints: Sequence[Sequence[float]],
    interpolation: str = "nearest",
    fill: Any = 0,
) -> AnyImage:
    """The projection that takes each of four (x, y) `startpoints` to its end point."""
    size, equations = known_size(img), []
    for (u, v), (x, y) in zip(numbers(startpoints, "startpoints", 4), numbers(endpoints, "endpoints", 4), strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    terms = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints))[0]
    return _warp(img, _from_pixel_numbers(img, np.append(terms, 1).reshape(3, 3)), size, interpolation, fill)
