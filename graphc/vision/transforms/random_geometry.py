"""Transforms that move pixels at random."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from graphc.graph.errors import ShapeError, located
from graphc.nn.functional.support import take
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.vision.transforms import draws
from graphc.vision.transforms import functional as F
from graphc.vision.transforms.fixed import BaseTransform, Keys, Sizes
from graphc.vision.transforms.geometry import as_pair, numbers
from graphc.vision.transforms.kinds import AnyImage, known_size


class _RandomFlip(BaseTransform):
    _flip: ClassVar[Callable[..., AnyImage]]

    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = draws.fraction(prob, "prob")

    def _apply_image(self, img: AnyImage) -> AnyImage:
        flip = type(self)._flip
        if draws.is_recorded(img):
            return select(ops.rand([]) < self.prob, flip(img), img)
        return flip(img) if draws.happens(self.prob) else img


class RandomHorizontalFlip(_RandomFlip):
    """`hflip`, with the probability `prob`."""

    _flip = F.hflip


class RandomVerticalFlip(_RandomFlip):
    """`vflip`, with the probability `prob`."""

    _flip = F.vflip


class RandomCrop(BaseTransform):
    """A rectangle of `size` at a random place, after `padding`. `pad_if_needed` also pads a side that is too short."""

    def __init__(
        self,
        size: Sizes,
        padding: Sizes | None = None,
        pad_if_needed: bool = False,
        fill: Any = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.padding, self.pad_if_needed = as_pair(size), padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _get_param(self, img: AnyImage, output_size: Sequence[int]) -> tuple[int, int, int, int]:
        (height, width), (h, w) = known_size(img), output_size
        if (h, w) == (height, width):
            return 0, 0, h, w
        return random.randint(0, height - h), random.randint(0, width - w), h, w

    def _apply_image(self, img: AnyImage) -> AnyImage:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        spare = [old - new for old, new in zip(known_size(img), self.size, strict=True)]
        if min(spare) < 0:
            if not self.pad_if_needed:
                raise located(ShapeError, f"cannot crop {self.size} from an image of {known_size(img)} pixels")
            img = F.pad(img, [max(-extra, 0) for extra in spare[::-1]], self.fill, self.padding_mode)
        if not draws.is_recorded(img):
            return F.crop(img, *self._get_param(img, self.size))
        for axis, extra, size in zip((-2, -1), spare, self.size, strict=True):
            img = take(img, img.ndim + axis, draws.recorded_start(abs(extra)) + core.iota(size))
        return img


class RandomResizedCrop(BaseTransform):
    """A random rectangle, resized. Its part of the area lies within `scale`, and its width to height within `ratio`."""

    def __init__(
        self,
        size: Sizes,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = as_pair(size), interpolation
        self.scale, self.ratio = draws.interval(scale, "scale"), draws.interval(ratio, "ratio")

    def _dynamic_get_param(self, image: AnyImage) -> tuple[Any, Any, Any, Any]:
        height, width = known_size(image)
        widest, tallest = min(width, round(height * self.ratio[1])), min(height, round(width / self.ratio[0]))
        if draws.is_recorded(image):
            sides = draws.recorded_rectangle((width, height), height * width, self.scale, self.ratio, (widest, tallest))
            return draws.recorded_start(height - sides[1]), draws.recorded_start(width - sides[0]), sides[1], sides[0]
        for w, h in draws.rectangles(height * width, self.scale, self.ratio):
            if 0 < w <= width and 0 < h <= height:
                return random.randint(0, height - h), random.randint(0, width - w), h, w
        return (height - tallest) // 2, (width - widest) // 2, tallest, widest

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return F.resize(F.crop(img, *self._dynamic_get_param(img)), self.size, self.interpolation)


class RandomRotation(BaseTransform):
    """`rotate` by an angle within `degrees`: a range, or the most either way."""

    def __init__(
        self,
        degrees: Any,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = draws.either_way(degrees, "degrees", 2)
        self.interpolation, self.expand, self.center, self.fill = interpolation, expand, center, fill

    def _get_param(self, degrees: Sequence[float]) -> float:
        return random.uniform(*degrees)

    def _apply_image(self, img: AnyImage) -> AnyImage:
        low, high = self.degrees
        angle = ops.uniform([], "float64", low, high) if draws.is_recorded(img) else self._get_param(self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(BaseTransform):
    """`affine` with arguments within these ranges. `translate` has the most parts of the width and the height."""

    def __init__(
        self,
        degrees: Any,
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: Any = None,
        interpolation: str = "nearest",
        fill: Any = 0,
        center: Sequence[float] | None = None,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = draws.either_way(degrees, "degrees", 2)
        self.translate = translate and [
            draws.fraction(part, "translate") for part in numbers(translate, "translate", 2)
        ]
        self.scale = None if scale is None else draws.interval(scale, "scale")
        self.shear = None if shear is None else draws.either_way(shear, "shear", 2, 4)
        self.center = None if center is None else numbers(center, "center", 2)
        self.interpolation, self.fill = interpolation, fill

    def _apply_image(self, img: AnyImage) -> AnyImage:
        draws.refuse_recording(img, self)
        angle, shift, shear = random.uniform(*self.degrees), [0, 0], [0.0, 0.0]
        for axis, (part, size) in enumerate(zip(self.translate or (), known_size(img)[::-1], strict=False)):
            shift[axis] = int(random.uniform(-part * size, part * size))
        scale = random.uniform(*self.scale) if self.scale else 1.0
        for axis in range(len(ends := self.shear or []) // 2):
            shear[axis] = random.uniform(ends[2 * axis], ends[2 * axis + 1])
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


class RandomPerspective(BaseTransform):
    """With the probability `prob`, move each corner inwards by up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        prob: float = 0.5,
        distortion_scale: float = 0.5,
        interpolation: str = "nearest",
        fill: Any = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.prob = draws.fraction(prob, "prob")
        self.distortion_scale = draws.fraction(distortion_scale, "distortion_scale")
        self.interpolation, self.fill = interpolation, fill

    def get_params(self, width: int, height: int, distortion_scale: float) -> tuple[list[list[int]], list[list[int]]]:
        """The corners, and where they go."""

        def near(end: int, size: int) -> int:
            reach = int(distortion_scale * (size // 2)) + 1
            return int(random.uniform(size - reach, size) if end else random.uniform(0, reach))

        corners = [[0, 0], [width - 1, 0], [width - 1, height - 1], [0, height - 1]]
        return corners, [[near(x, width), near(y, height)] for x, y in corners]

    def _apply_image(self, img: AnyImage) -> AnyImage:
        draws.refuse_recording(img, self)
        height, width = known_size(img)
        if not draws.happens(self.prob):
            return img
        return F.perspective(img, *self.get_params(width, height, self.distortion_scale), self.interpolation, self.fill)
