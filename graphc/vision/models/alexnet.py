"""AlexNet."""

from __future__ import annotations

from typing import Any

from graphc import nn
from graphc.nn import functional as F
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import chain, dropout, uniform
from graphc.vision.models.weights import builder


class AlexNet(nn.Layer):
    """Five convolutions and three linear layers, for images of 224 by 224 pixels."""

    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__()

        def conv(inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> nn.Conv2D:
            attr = uniform(inputs * kernel**2)
            return nn.Conv2D(inputs, outputs, kernel, stride, padding, weight_attr=attr, bias_attr=attr)

        def pooled(layer: nn.Layer) -> nn.Layer:
            return chain(_conv=layer, relu=nn.ReLU(), _pool=nn.MaxPool2D(3, 2))

        self.num_classes = num_classes
        self._conv1, self._conv2 = pooled(conv(3, 64, 11, 4, 2)), pooled(conv(64, 192, 5, 1, 2))
        self._conv3, self._conv4 = conv(192, 384, 3, 1, 1), conv(384, 256, 3, 1, 1)
        self._conv5 = pooled(conv(256, 256, 3, 1, 1))
        if num_classes > 0:
            attr = uniform(9216)
            self._drop1, self._fc6 = dropout(0.5), nn.Linear(9216, 4096, attr, attr)
            self._drop2, self._fc7 = dropout(0.5), nn.Linear(4096, 4096, attr, attr)
            self._fc8 = nn.Linear(4096, num_classes, attr, attr)

    def forward(self, inputs: Tensor) -> Any:
        x = self._conv5(F.relu(self._conv4(F.relu(self._conv3(self._conv2(self._conv1(inputs)))))))
        if self.num_classes <= 0:
            return x
        x = F.relu(self._fc6(self._drop1(x.flatten(1))))
        return self._fc8(F.relu(self._fc7(self._drop2(x))))


alexnet = builder("alexnet", AlexNet)
