"""GoogLeNet and InceptionV3, whose blocks join the channels of several branches."""

from __future__ import annotations

from typing import Any

from graphc import nn
from graphc.nn import functional as F
from graphc.ops.manipulation import concat
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import Classifier, chain, dropout, uniform
from graphc.vision.models.weights import builder
from graphc.vision.ops import ConvNormActivation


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


_HALVING = 3, 2, 0  # A kernel, a stride and a padding.
_WIDE, _TALL = (1, 7), (7, 1)


class _Mixed(nn.Layer):
    """Branches of convolutions, each given as (channels, kernel, ...), and one that pools.

    With `pooled` channels the block keeps the size, and without it halves it. A list of two steps is a fork.
    """

    def __init__(self, inputs: int, pooled: int | None, **branches: list[Any]) -> None:
        super().__init__()
        self._branches: list[list[list[str]]] = []
        for stem, steps in branches.items():
            channels, names = inputs, []
            for number, step in enumerate(steps, 1):
                name = stem if len(steps) == 1 else f"{stem}_{number}"
                forks = {f"{name}a": step[0], f"{name}b": step[1]} if isinstance(step, list) else {name: step}
                for key, arguments in forks.items():
                    self.add_sublayer(key, ConvNormActivation(channels, *arguments))
                channels = step[0]
                names.append(list(forks))
            self._branches.append(names)
        self.branch_pool = nn.AvgPool2D(3, 1, 1, exclusive=False) if pooled else nn.MaxPool2D(3, 2)
        self._branches.append([["branch_pool"]])
        if pooled:
            self.branch_pool_conv = ConvNormActivation(inputs, pooled, 1)
            self._branches[-1].append(["branch_pool_conv"])

    def forward(self, x: Tensor) -> Tensor:
        results = []
        for branch in self._branches:
            ends = [x]
            for names in branch:
                ends = [getattr(self, name)(ends[0]) for name in names]
            results += ends
        return concat(results, 1)


def _mixed_blocks() -> list[nn.Layer]:
    blocks: list[nn.Layer] = [
        _Mixed(
            inputs, pooled, branch1x1=[(64, 1)], branch5x5=[(48, 1), (64, 5)], branch3x3dbl=[(64, 1), (96, 3), (96, 3)]
        )
        for inputs, pooled in ((192, 32), (256, 64), (288, 64))
    ]
    blocks.append(_Mixed(288, None, branch3x3=[(384, *_HALVING)], branch3x3dbl=[(64, 1), (96, 3), (96, *_HALVING)]))
    for n in (128, 160, 160, 192):
        once, twice = [(n, 1), (n, _WIDE), (192, _TALL)], [(n, 1), (n, _TALL), (n, _WIDE), (n, _TALL), (192, _WIDE)]
        blocks.append(_Mixed(768, 192, branch1x1=[(192, 1)], branch7x7=once, branch7x7dbl=twice))
    seven = [(192, 1), (192, _WIDE), (192, _TALL), (192, *_HALVING)]
    blocks.append(_Mixed(768, None, branch3x3=[(192, 1), (320, *_HALVING)], branch7x7x3=seven))
    fork = [(384, (1, 3)), (384, (3, 1))]
    return blocks + [
        _Mixed(inputs, 192, branch1x1=[(320, 1)], branch3x3=[(384, 1), fork], branch3x3dbl=[(448, 1), (384, 3), fork])
        for inputs in (1280, 2048)
    ]


class _Stem(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.conv_1a_3x3, self.conv_2a_3x3 = ConvNormActivation(3, 32, *_HALVING), ConvNormActivation(32, 32, padding=0)
        self.conv_2b_3x3, self.max_pool = ConvNormActivation(32, 64), nn.MaxPool2D(3, 2)
        self.conv_3b_1x1, self.conv_4a_3x3 = ConvNormActivation(64, 80, 1), ConvNormActivation(80, 192, padding=0)

    def forward(self, x: Tensor) -> Any:
        x = self.max_pool(self.conv_2b_3x3(self.conv_2a_3x3(self.conv_1a_3x3(x))))
        return self.max_pool(self.conv_4a_3x3(self.conv_3b_1x1(x)))


class InceptionV3(Classifier):
    """Eleven inception blocks with factorised convolutions, for images of 299 by 299 pixels."""

    _BODY, _POOL, _HEAD = ("inception_stem", "inception_block_list"), "avg_pool", ("dropout", "fc")

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.inception_stem, self.inception_block_list = _Stem(), nn.Sequential(*_mixed_blocks())
        if with_pool:
            self.avg_pool = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.dropout, self.fc = dropout(0.2), nn.Linear(2048, num_classes, uniform(2048))


googlenet = builder("googlenet", GoogLeNet)
inception_v3 = builder("inception_v3", InceptionV3)
