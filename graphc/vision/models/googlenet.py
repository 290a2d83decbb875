"""GoogLeNet, whose blocks join the channels of four branches."""

from __future__ import annotations

from typing import Any

from graphc import nn
from graphc.nn import functional as F
from graphc.ops.manipulation import concat
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import Classifier, chain, dropout, uniform
from graphc.vision.models.weights import builder


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Layer:
    return chain(_conv=nn.Conv2D(inputs, outputs, kernel, stride, kernel // 2, bias_attr=False))


class _Inception(nn.Layer):
    def __init__(self, inputs: int, one: int, into3: int, three: int, into5: int, five: int, pooled: int) -> None:
        super().__init__()
        self._conv1 = _conv(inputs, one)
        self._conv3r, self._conv3 = _conv(inputs, into3), _conv(into3, three, 3)
        self._conv5r, self._conv5 = _conv(inputs, into5), _conv(into5, five, 5)
        self._pool, self._convprj = nn.MaxPool2D(3, 1, 1), _conv(inputs, pooled)

    def forward(self, x: Tensor) -> Tensor:
        wide = self._conv3(self._conv3r(x)), self._conv5(self._conv5r(x))
        return F.relu(concat([self._conv1(x), *wide, self._convprj(self._pool(x))], 1))


class GoogLeNet(Classifier):
    """Nine inception blocks, for images of 224 by 224 pixels. It gives its result and those of two earlier heads."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self._conv, self._pool = _conv(3, 64, 7, 2), nn.MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = _conv(64, 64), _conv(64, 192, 3)
        self._ince3a = _Inception(192, 64, 96, 128, 16, 32, 32)
        self._ince3b = _Inception(256, 128, 128, 192, 32, 96, 64)
        self._ince4a = _Inception(480, 192, 96, 208, 16, 48, 64)
        self._ince4b = _Inception(512, 160, 112, 224, 24, 64, 64)
        self._ince4c = _Inception(512, 128, 128, 256, 24, 64, 64)
        self._ince4d = _Inception(512, 112, 144, 288, 32, 64, 64)
        self._ince4e = _Inception(528, 256, 160, 320, 32, 128, 128)
        self._ince5a = _Inception(832, 256, 160, 320, 32, 128, 128)
        self._ince5b = _Inception(832, 384, 192, 384, 48, 128, 128)
        if with_pool:
            self._pool_5, self._pool_o1, self._pool_o2 = nn.AdaptiveAvgPool2D(1), nn.AvgPool2D(5, 3), nn.AvgPool2D(5, 3)
        if num_classes > 0:
            hidden, last = uniform(2048 / 3), uniform(1024 / 3)
            self._drop, self._fc_out = dropout(0.4), nn.Linear(1024, num_classes, last)
            self._conv_o1, self._fc_o1 = _conv(512, 128), nn.Linear(1152, 1024, hidden)
            self._drop_o1, self._out1 = dropout(0.7), nn.Linear(1024, num_classes, last)
            self._conv_o2, self._fc_o2 = _conv(528, 128), nn.Linear(1152, 1024, hidden)
            self._drop_o2, self._out2 = dropout(0.7), nn.Linear(1024, num_classes, last)

    def forward(self, inputs: Tensor) -> Any:
        x = self._through(("_conv", "_pool", "_conv_1", "_conv_2", "_pool", "_ince3a", "_ince3b", "_pool"), inputs)
        early = self._ince4a(x)
        later = self._through(("_ince4b", "_ince4c", "_ince4d"), early)
        x = self._through(("_ince4e", "_pool", "_ince5a", "_ince5b"), later)
        if self.with_pool:
            x, early, later = self._pool_5(x), self._pool_o1(early), self._pool_o2(later)
        if self.num_classes > 0:
            x = self._fc_out(self._drop(x).flatten(1))
            early = self._out1(self._drop_o1(F.relu(self._fc_o1(self._conv_o1(early).flatten(1)))))
            later = self._out2(self._drop_o2(self._fc_o2(self._conv_o2(later).flatten(1))))
        return x, early, later


googlenet = builder("googlenet", GoogLeNet)
