"""ShuffleNetV2, whose blocks compute two halves of the channels apart and then interleave them."""

from __future__ import annotations

from typing import Any

from graphc import nn
from graphc.graph.errors import UnsupportedError, located
from graphc.nn.functional.support import one_of
from graphc.ops.manipulation import stack
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import Classifier
from graphc.vision.models.weights import builder
from graphc.vision.ops import ConvNormActivation

# The channels of the three stages and of the last convolution, by scale.
_WIDTHS = {
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}


def _pointwise(inputs: int, outputs: int, activation: Any) -> nn.Layer:
    return ConvNormActivation(inputs, outputs, 1, activation_layer=activation)


def _depthwise(channels: int, stride: int) -> nn.Layer:
    return ConvNormActivation(channels, channels, 3, stride, groups=channels, activation_layer=None)


class _Block(nn.Layer):
    def __init__(self, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_pw, self._conv_dw = _pointwise(half, half, activation), _depthwise(half, 1)
        self._conv_linear = _pointwise(half, half, activation)

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, 1)
        return stack([kept, self._conv_linear(self._conv_dw(self._conv_pw(changed)))], 2).flatten(1, 2)


class _Halving(nn.Layer):
    def __init__(self, inputs: int, half: int, activation: Any) -> None:
        super().__init__()
        self._conv_dw_1, self._conv_linear_1 = _depthwise(inputs, 2), _pointwise(inputs, half, activation)
        self._conv_pw_2, self._conv_dw_2 = _pointwise(inputs, half, activation), _depthwise(half, 2)
        self._conv_linear_2 = _pointwise(half, half, activation)

    def forward(self, x: Tensor) -> Tensor:
        first = self._conv_linear_1(self._conv_dw_1(x))
        return stack([first, self._conv_linear_2(self._conv_dw_2(self._conv_pw_2(x)))], 2).flatten(1, 2)


class ShuffleNetV2(Classifier):
    """Sixteen blocks that shuffle channels. `scale` is 0.25, 0.33, 0.5, 1, 1.5 or 2, and `act` "relu" or "swish"."""

    _BODY, _POOL, _HEAD = ("_conv1", "_max_pool"), "_pool2d_avg", ("_fc",)

    def __init__(
        self, scale: float = 1.0, act: str | None = "relu", num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__(num_classes, with_pool)
        if scale not in _WIDTHS:
            raise located(UnsupportedError, f"scale must be one of {list(_WIDTHS)}, not {scale!r}")
        activation = None if act is None else nn.ReLU if one_of(act, ("relu", "swish"), "act") == "relu" else nn.Swish
        self.scale, channels, (*widths, last) = scale, 24, _WIDTHS[scale]
        self._conv1 = ConvNormActivation(3, channels, 3, 2, activation_layer=activation)
        self._max_pool = nn.MaxPool2D(3, 2, 1)
        for stage, width, count in zip((2, 3, 4), widths, (4, 8, 4), strict=True):
            self._add(f"{stage}_1", _Halving(channels, width // 2, activation))
            for number in range(2, count + 1):
                self._add(f"{stage}_{number}", _Block(width // 2, activation))
            channels = width
        self._add("_last_conv", _pointwise(channels, last, activation))
        if with_pool:
            self._pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self._fc = nn.Linear(last, num_classes)


shufflenet_v2_x0_25 = builder("shufflenet_v2_x0_25", ShuffleNetV2, scale=0.25)
shufflenet_v2_x0_33 = builder("shufflenet_v2_x0_33", ShuffleNetV2, scale=0.33)
shufflenet_v2_x0_5 = builder("shufflenet_v2_x0_5", ShuffleNetV2, scale=0.5)
shufflenet_v2_x1_0 = builder("shufflenet_v2_x1_0", ShuffleNetV2, scale=1.0)
shufflenet_v2_x1_5 = builder("shufflenet_v2_x1_5", ShuffleNetV2, scale=1.5)
shufflenet_v2_x2_0 = builder("shufflenet_v2_x2_0", ShuffleNetV2, scale=2.0)
shufflenet_v2_swish = builder("shufflenet_v2_swish", ShuffleNetV2, scale=1.0, act="swish")
