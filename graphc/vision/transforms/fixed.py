"""The base of transforms, and those that draw no random numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Real
from types import GenericAlias
from typing import Any, TypeAlias

import numpy as np

from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.tracing.tensor import Tensor
from graphc.vision.transforms import functional as F
from graphc.vision.transforms.geometry import as_pair, numbers
from graphc.vision.transforms.kinds import AnyImage

Keys: TypeAlias = "Sequence[str] | None"
Sizes: TypeAlias = "int | Sequence[int]"


class Compose:
    """Apply each of `transforms` to what the one before gave."""

    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return "\n    ".join([f"{type(self).__name__}(", *map(str, self.transforms)]) + "\n)"


class BaseTransform:
    """The base of transforms of an image, or of a tuple whose first items are what `keys` names.

    A call sets `params` to `_get_params(inputs)`, and gives each such item to the method `_apply_<key>`. A subclass
    defines those that it needs, for "image", "boxes", "mask", "coords" or keys of its own.
    """

    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(self, keys: Keys = None) -> None:
        if not isinstance(keys, Sequence | None):
            raise located(ArgumentError, f"keys must be a sequence of names, not {keys!r}")
        self.keys = ("image",) if keys is None else keys
        self.params: Any = None
        for key in self.keys:
            if self._get_apply(key) is None:
                raise located(UnsupportedError, f"{type(self).__name__} has no method _apply_{key} for the key {key!r}")

    def __call__(self, inputs: Any) -> Any:
        inputs = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(inputs)
        changed = [self._get_apply(key)(item) for key, item in zip(self.keys, inputs, strict=False)]
        outputs = (*changed, *inputs[len(changed) :])
        return outputs[0] if len(outputs) == 1 else outputs

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def _get_apply(self, key: str) -> Any:
        return getattr(self, f"_apply_{key}", None)

    def _apply_image(self, img: AnyImage) -> AnyImage:
        raise NotImplementedError(f"{type(self).__name__} lacks the _apply_ method for one of the keys {self.keys}")

    _apply_boxes = _apply_mask = _apply_coords = _apply_image


class ToTensor(BaseTransform):
    """`to_tensor` as a transform."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return F.to_tensor(img, self.data_format)


class Resize(BaseTransform):
    """`resize` as a transform."""

    def __init__(self, size: Sizes, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return F.resize(img, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """`center_crop` as a transform."""

    def __init__(self, size: Sizes, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = as_pair(size)

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return F.center_crop(img, self.size)


class Normalize(BaseTransform):
    """`normalize` as a transform. One number stands for three channels."""

    def __init__(
        self, mean: Any = 0.0, std: Any = 1.0, data_format: str = "CHW", to_rgb: bool = False, keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([values] * 3 if isinstance(values, Real) else values for values in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)


class Transpose(BaseTransform):
    """Reorder the axes, by default from HWC to CHW. A Pillow image gives an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return (img if isinstance(img, Tensor) else np.atleast_3d(img)).transpose(self.order)


class Pad(BaseTransform):
    """`pad` as a transform."""

    def __init__(self, padding: Sizes, fill: Any = 0, padding_mode: str = "constant", keys: Keys = None) -> None:
        super().__init__(keys)
        self.padding = tuple(numbers(padding, "padding", 2, 4)) if isinstance(padding, Sequence) else padding
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """`to_grayscale` as a transform."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, img: AnyImage) -> AnyImage:
        return F.to_grayscale(img, self.num_output_channels)
