"""The MobileNets, whose convolutions mix either places or channels. `scale` multiplies the numbers of channels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

from graphc import nn
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import Classifier, chain
from graphc.vision.models.weights import Loaded, Model, named, with_weights
from graphc.vision.ops import ConvNormActivation


def _in_eights(channels: float) -> int:
    """The nearest multiple of 8 that is at most a tenth less."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * channels)


class _Inverted(nn.Sequential):
    """Layers in turn, added to their input if they keep its shape."""

    def __init__(self, keeps_shape: bool, **layers: nn.Layer) -> None:
        super().__init__(*layers.items())
        self.use_res_connect = keeps_shape

    def forward(self, input: Tensor) -> Any:
        y = super().forward(input)
        return input + y if self.use_res_connect else y


class MobileNetV1(Classifier):
    """Thirteen pairs of a depthwise and a pointwise convolution. `scale` multiplies the numbers of channels."""

    _BODY, _POOL, _HEAD = ("conv1",), "pool2d_avg", ("fc",)

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.scale, channels = scale, int(32 * scale)
        self.conv1 = ConvNormActivation(3, channels, 3, 2)
        widths = {"2_1": 64, "2_2": 128, "3_1": 128, "3_2": 256, "4_1": 256, "4_2": 512}
        widths |= {f"5_{number}": 512 for number in range(1, 6)} | {"5_6": 1024, "6": 1024}
        for name, width in widths.items():
            stride = 2 if name in ("2_2", "3_2", "4_2", "5_6") else 1
            depthwise = ConvNormActivation(channels, channels, 3, stride, groups=channels)
            pointwise = ConvNormActivation(channels, channels := int(width * scale), 1)
            self._add(f"conv{name}", chain(_depthwise_conv=depthwise, _pointwise_conv=pointwise))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.fc = nn.Linear(channels, num_classes)


class MobileNetV2(Classifier):
    """Residual blocks that are six times as wide inside. `scale` multiplies the numbers of channels."""

    _BODY, _POOL, _HEAD = ("features",), "pool2d_avg", ("classifier",)
    # Channels, blocks and the first one's stride.
    _STAGES = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        conv = functools.partial(ConvNormActivation, activation_layer=nn.ReLU6)
        channels, self.last_channel = _in_eights(32 * scale), _in_eights(1280 * max(1.0, scale))
        layers: list[nn.Layer] = [conv(3, channels, 3, 2)]
        for width, count, first_stride in self._STAGES:
            for stride in [first_stride] + [1] * (count - 1):
                out, wide = _in_eights(width * scale), channels * (6 if len(layers) > 1 else 1)
                block = nn.Sequential(
                    *([conv(channels, wide, 1)] if wide != channels else []),
                    conv(wide, wide, 3, stride, groups=wide),
                    nn.Conv2D(wide, out, 1, bias_attr=False),
                    nn.BatchNorm2D(out),
                )
                layers.append(_Inverted(stride == 1 and out == channels, conv=block))
                channels = out
        self.features = nn.Sequential(*layers, conv(channels, self.last_channel, 1))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(self.last_channel, num_classes))


class _Gate(nn.Layer):
    """Squeeze and excitation: a factor for each channel, from the means of all."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = _in_eights(channels // 4)
        self.avgpool = nn.AdaptiveAvgPool2D(1)
        self.fc1, self.fc2 = nn.Conv2D(channels, narrow, 1), nn.Conv2D(narrow, channels, 1)
        self.activation, self.scale_activation = nn.ReLU(), nn.Hardsigmoid()

    def forward(self, x: Tensor) -> Any:
        return x * self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(x)))))


class _MobileNetV3(Classifier):
    _BODY, _POOL, _HEAD = ("conv", "blocks", "lastconv"), "avgpool", ("classifier",)
    _BLOCKS: tuple[tuple[int, int, int, int, bool], ...]  # Kernel, channels inside and after, stride, and gate.
    _RELUS: int  # So many blocks have ReLU, and the rest Hardswish.
    _HIDDEN: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        norm = functools.partial(nn.BatchNorm2D, epsilon=0.001, momentum=0.99)
        conv = functools.partial(ConvNormActivation, norm_layer=norm, activation_layer=nn.Hardswish)
        self.scale, self.last_channel, channels = scale, _in_eights(self._HIDDEN * scale), _in_eights(16 * scale)
        self.conv, blocks = conv(3, channels, 3, 2), []
        for number, (kernel, inside, after, stride, is_gated) in enumerate(self._BLOCKS):
            wide, out = _in_eights(inside * scale), _in_eights(after * scale)
            activated = functools.partial(conv, activation_layer=nn.ReLU if number < self._RELUS else nn.Hardswish)
            layers: dict[str, nn.Layer] = {"expand_conv": activated(channels, wide, 1)} if wide != channels else {}
            layers["bottleneck_conv"] = activated(wide, wide, kernel, stride, groups=wide)
            if is_gated:
                layers["mid_se"] = _Gate(wide)
            layers["linear_conv"] = conv(wide, out, 1, activation_layer=None)
            blocks.append(_Inverted(stride == 1 and out == channels, **layers))
            channels = out
        self.blocks, self.lastconv_out_channels = nn.Sequential(*blocks), 6 * channels
        self.lastconv = conv(channels, 6 * channels, 1)
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            hidden = nn.Linear(6 * channels, self.last_channel), nn.Hardswish(), nn.Dropout(0.2)
            self.classifier = nn.Sequential(*hidden, nn.Linear(self.last_channel, num_classes))


class MobileNetV3Small(_MobileNetV3):
    """Eleven blocks like those of `MobileNetV2`, most with a gate on their channels."""

    _RELUS, _HIDDEN = 3, 1024
    # fmt: off
    _BLOCKS = (
        (3, 16, 16, 2, True), (3, 72, 24, 2, False), (3, 88, 24, 1, False), (5, 96, 40, 2, True),
        (5, 240, 40, 1, True), (5, 240, 40, 1, True), (5, 120, 48, 1, True), (5, 144, 48, 1, True),
        (5, 288, 96, 2, True), (5, 576, 96, 1, True), (5, 576, 96, 1, True),
    )
    # fmt: on


class MobileNetV3Large(_MobileNetV3):
    """Fifteen blocks like those of `MobileNetV2`, some with a gate on their channels."""

    _RELUS, _HIDDEN = 6, 1280
    # fmt: off
    _BLOCKS = (
        (3, 16, 16, 1, False), (3, 64, 24, 2, False), (3, 72, 24, 1, False), (5, 72, 40, 2, True),
        (5, 120, 40, 1, True), (5, 120, 40, 1, True), (3, 240, 80, 2, False), (3, 200, 80, 1, False),
        (3, 184, 80, 1, False), (3, 184, 80, 1, False), (3, 480, 112, 1, True), (3, 672, 112, 1, True),
        (5, 672, 160, 2, True), (5, 960, 160, 1, True), (5, 960, 160, 1, True),
    )
    # fmt: on


class _ScaledBuilder(Protocol[Model]):
    def __call__(self, pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Model: ...


def _scaled(name: str, kind: Callable[..., Loaded]) -> _ScaledBuilder[Loaded]:
    def build(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Loaded:
        return with_weights(kind(scale, **kwargs), f"{name}_x{float(scale)}", pretrained)

    return named(build, name, f"`{kind.__name__}(scale, **kwargs)`.")


mobilenet_v1 = _scaled("mobilenet_v1", MobileNetV1)
mobilenet_v2 = _scaled("mobilenet_v2", MobileNetV2)
mobilenet_v3_small = _scaled("mobilenet_v3_small", MobileNetV3Small)
mobilenet_v3_large = _scaled("mobilenet_v3_large", MobileNetV3Large)
