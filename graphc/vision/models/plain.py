"""Networks without shortcuts: LeNet, VGG and SqueezeNet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from graphc import nn
from graphc.nn import functional as F
from graphc.nn.functional.support import one_of
from graphc.ops.manipulation import concat
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import Classifier, chain, dropout
from graphc.vision.models.weights import builder, named, with_weights


class LeNet(nn.Layer):
    """Two convolutions and three linear layers, for grey images of 28 by 28 pixels."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        first = nn.Conv2D(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2, 2)
        self.features = nn.Sequential(*first, nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2, 2))
        if num_classes > 0:
            self.fc = nn.Sequential(nn.Linear(400, 120), nn.Linear(120, 84), nn.Linear(84, num_classes))

    def forward(self, inputs: Tensor) -> Any:
        x = self.features(inputs)
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


class VGG(Classifier):
    """Three linear layers after `features`, which give 512 channels."""

    _BODY, _POOL, _HEAD = ("features",), "avgpool", ("classifier",)

    def __init__(self, features: nn.Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.features = features
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((7, 7))
        if num_classes > 0:
            hidden = [part for size in (512 * 7 * 7, 4096) for part in (nn.Linear(size, 4096), nn.ReLU(), nn.Dropout())]
            self.classifier = nn.Sequential(*hidden, nn.Linear(4096, num_classes))


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> nn.Sequential:
    """A convolution for each number of channels, and a pooling for each "M"."""
    layers, channels = list[nn.Layer](), 3
    for step in cfg:
        if isinstance(step, str):
            layers.append(nn.MaxPool2D(2, 2))
        else:
            layers += [
                nn.Conv2D(channels, step, 3, padding=1),
                *([nn.BatchNorm2D(step)] if batch_norm else []),
                nn.ReLU(),
            ]
            channels = step
    return nn.Sequential(*layers)


class _VGGBuilder(Protocol):
    def __call__(self, pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG: ...


def _vgg(*counts: int) -> _VGGBuilder:
    name, stages = f"vgg{sum(counts) + 3}", zip((64, 128, 256, 512, 512), counts, strict=True)
    steps: list[Any] = [step for channels, count in stages for step in (*[channels] * count, "M")]

    def build(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        return with_weights(VGG(make_layers(steps, batch_norm), **kwargs), name + "_bn" * batch_norm, pretrained)

    return named(build, name, f"A `VGG` with {sum(counts)} convolutions.")


class _Fire(nn.Layer):
    def __init__(self, inputs: int, narrow: int) -> None:
        super().__init__()
        self._conv = chain(_conv=nn.Conv2D(inputs, narrow, 1), relu=nn.ReLU())
        self._conv_path1 = chain(_conv=nn.Conv2D(narrow, 4 * narrow, 1), relu=nn.ReLU())
        self._conv_path2 = chain(_conv=nn.Conv2D(narrow, 4 * narrow, 3, padding=1), relu=nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        x = self._conv(x)
        return concat([self._conv_path1(x), self._conv_path2(x)], 1)


class SqueezeNet(nn.Layer):
    """Eight blocks that narrow the channels and widen them again. `version` is "1.0" or "1.1"."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.version, self.num_classes, self.with_pool = (
            one_of(version, ("1.0", "1.1"), "version"),
            num_classes,
            with_pool,
        )
        channels, kernel, padding = (96, 7, 0) if version == "1.0" else (64, 3, 1)
        self._conv, self._pool = nn.Conv2D(3, channels, kernel, 2, padding), nn.MaxPool2D(3, 2)
        for number, narrow in enumerate((16, 16, 32, 32, 48, 48, 64, 64), 1):
            self.add_sublayer(f"_conv{number}", _Fire(channels, narrow))
            channels = 8 * narrow
        if num_classes > 0:
            self._drop, self._conv9 = dropout(0.5), nn.Conv2D(channels, num_classes, 1)
        self._avg_pool = nn.AdaptiveAvgPool2D(1)

    def forward(self, inputs: Tensor) -> Any:
        x = F.relu(self._conv(inputs))
        for number in range(1, 9):
            is_pooled = number in ((1, 4, 8) if self.version == "1.0" else (1, 3, 5))
            x = getattr(self, f"_conv{number}")(self._pool(x) if is_pooled else x)
        if self.num_classes > 0:
            x = self._conv9(self._drop(x))
        return self._avg_pool(F.relu(x)).flatten(1) if self.with_pool else x


vgg11, vgg13, vgg16, vgg19 = _vgg(1, 1, 2, 2, 2), _vgg(2, 2, 2, 2, 2), _vgg(2, 2, 3, 3, 3), _vgg(2, 2, 4, 4, 4)
squeezenet1_0 = builder("squeezenet1_0", SqueezeNet, version="1.0")
squeezenet1_1 = builder("squeezenet1_1", SqueezeNet, version="1.1")
