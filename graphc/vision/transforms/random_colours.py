"""Transforms that change pixels' values at random."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.ops import math as ops
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.tensor import Tensor
from graphc.vision.transforms import draws
from graphc.vision.transforms import functional as F
from graphc.vision.transforms.fixed import BaseTransform, Compose, Keys
from graphc.vision.transforms.kinds import AnyImage, known_size, per_channel


class _Jitter(BaseTransform):
    _adjust: ClassVar[Callable[..., AnyImage]]
    _NEUTRAL, _LEAST, _MOST = 1.0, 0.0, math.inf

    def __init__(self, value: Any, keys: Keys = None) -> None:
        super().__init__(keys)
        if isinstance(value, Real):
            below, above = draws.either_way(value, "value")
            value = max(self._NEUTRAL + below, self._LEAST), self._NEUTRAL + above
        elif np.shape(value) != (2,):
            raise located(DTypeError, f"value must be a number or two, not {value!r}")
        ends = draws.interval(value, "value", self._LEAST, self._MOST)
        self.value = None if ends == (self._NEUTRAL, self._NEUTRAL) else ends

    def _apply_image(self, img: AnyImage) -> AnyImage:
        if self.value is None:
            return img
        draws.refuse_recording(img, self)
        return type(self)._adjust(img, random.uniform(*self.value))


class BrightnessTransform(_Jitter):
    """`adjust_brightness` by a factor within `value`: a range, or the most distance from 1."""

    _adjust = F.adjust_brightness


class ContrastTransform(_Jitter):
    """`adjust_contrast` by a factor within `value`: a range, or the most distance from 1."""

    _adjust = F.adjust_contrast


class SaturationTransform(_Jitter):
    """`adjust_saturation` by a factor within `value`: a range, or the most distance from 1."""

    _adjust = F.adjust_saturation


class HueTransform(_Jitter):
    """`adjust_hue` by a factor within `value`: a range, or the most distance from 0."""

    _adjust = F.adjust_hue
    _NEUTRAL, _LEAST, _MOST = 0.0, -0.5, 0.5


class ColorJitter(BaseTransform):
    """The transforms of brightness, contrast, saturation and hue, in a random order."""

    def __init__(
        self, brightness: Any = 0, contrast: Any = 0, saturation: Any = 0, hue: Any = 0, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast, self.saturation, self.hue = brightness, contrast, saturation, hue

    def _get_param(self, *values: Any) -> Compose:
        kinds = (BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform)
        steps = [kind(value) for kind, value in zip(kinds, values, strict=True) if value is not None]
        random.shuffle(steps)
        return Compose(steps)

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return self._get_param(self.brightness, self.contrast, self.saturation, self.hue)(img)


class RandomErasing(BaseTransform):
    """With the probability `prob`, fill a rectangle with `value`: a number, one for each channel, or "random" noise.

    Its part of the area lies within `scale`, and its height to width within `ratio`.
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Any = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if isinstance(value, str) and value != "random":
            raise located(ArgumentError, f"value must be numbers or 'random', not {value!r}")
        self.prob, self.value, self.inplace = draws.fraction(prob, "prob"), value, inplace
        self.scale, self.ratio = draws.interval(scale, "scale", 0, 1), draws.interval(ratio, "ratio")

    def _patch(self, img: AnyImage, h: int, w: int) -> Any:
        is_noise = isinstance(self.value, str)
        if isinstance(img, Tensor):
            return (
                ops.randn([img.shape[-3], h, w]).astype(img.dtype) if is_noise else per_channel(self.value, img.dtype)
            )
        return np.random.normal(size=(h, w, *np.shape(img)[2:])) * 255 if is_noise else np.array(self.value)

    def _apply_image(self, img: AnyImage) -> AnyImage:
        height, width = known_size(img)
        if draws.is_recorded(img):
            sides = draws.recorded_rectangle((height - 1, width - 1), height * width, self.scale, self.ratio, (0, 0))
            is_erased = ops.rand([]) < self.prob
            for axis, side in enumerate(sides, img.ndim - 2):
                place = core.positions(img.sizes, axis) - draws.recorded_start(img.shape[axis] - side)
                is_erased = is_erased & (place >= 0) & (place < side)
            return select(is_erased, self._patch(img, height, width), img)
        for h, w in draws.rectangles(height * width, self.scale, self.ratio) if draws.happens(self.prob) else ():
            if h < height and w < width:
                patch = self._patch(img, h, w)
                top, left = np.random.randint(0, height - h + 1), np.random.randint(0, width - w + 1)
                return F.erase(img, top, left, h, w, patch, self.inplace)
        return img
