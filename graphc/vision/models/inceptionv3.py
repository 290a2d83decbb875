"""InceptionV3, whose branches factorise large convolutions."""

from __future__ import annotations

from typing import Any

from graphc import nn
from graphc.ops.manipulation import concat
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import Classifier, dropout, uniform
from graphc.vision.models.weights import builder
from graphc.vision.ops import ConvNormActivation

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


inception_v3 = builder("inception_v3", InceptionV3)
