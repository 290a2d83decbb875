"""ResNet, with its grouped (ResNeXt) and wide forms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc import nn
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.tracing.tensor import Tensor
from graphc.vision.models.parts import Classifier
from graphc.vision.models.weights import builder

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class BasicBlock(nn.Layer):
    """Two 3 by 3 convolutions, added to their input."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[..., nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise located(UnsupportedError, "BasicBlock has no groups, base_width or dilation; use BottleneckBlock")
        norm = norm_layer or nn.BatchNorm2D
        self.conv1, self.bn1 = nn.Conv2D(inplanes, planes, 3, stride, 1, bias_attr=False), norm(planes)
        self.relu = nn.ReLU()
        self.conv2, self.bn2 = nn.Conv2D(planes, planes, 3, 1, 1, bias_attr=False), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Any:
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BottleneckBlock(nn.Layer):
    """A 3 by 3 convolution between two of 1 by 1, added to their input."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[..., nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        norm, width, out = norm_layer or nn.BatchNorm2D, planes * base_width // 64 * groups, planes * self.expansion
        self.conv1, self.bn1 = nn.Conv2D(inplanes, width, 1, bias_attr=False), norm(width)
        self.conv2 = nn.Conv2D(width, width, 3, stride, dilation, dilation, groups, bias_attr=False)
        self.bn2 = norm(width)
        self.conv3, self.bn3 = nn.Conv2D(width, out, 1, bias_attr=False), norm(out)
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride

    def forward(self, x: Tensor) -> Any:
        y = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self.relu(self.bn3(self.conv3(y)) + (x if self.downsample is None else self.downsample(x)))


class ResNet(Classifier):
    """A residual network of `resnet.BasicBlock` or `resnet.BottleneckBlock`, with `groups` of `width` channels."""

    _BODY, _POOL, _HEAD = (
        ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3", "layer4"),
        "avgpool",
        ("fc",),
    )

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__(num_classes, with_pool)
        if depth not in _BLOCKS:
            raise located(ArgumentError, f"depth must be one of {list(_BLOCKS)}, not {depth!r}")
        self.groups, self.base_width, self.inplanes, self.dilation = groups, width, 64, 1
        self._norm_layer = nn.BatchNorm2D
        self.conv1, self.bn1 = nn.Conv2D(3, 64, 7, 2, 3, bias_attr=False), nn.BatchNorm2D(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2D(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            self._make_layer(block, 64 << stage, count, 2 if stage else 1) for stage, count in enumerate(_BLOCKS[depth])
        )
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False) -> nn.Sequential:
        norm, out, dilation, shortcut = self._norm_layer, planes * block.expansion, self.dilation, None
        if dilate:
            self.dilation, stride = dilation * stride, 1
        if stride != 1 or self.inplanes != out:
            shortcut = nn.Sequential(nn.Conv2D(self.inplanes, out, 1, stride, bias_attr=False), norm(out))
        first = block(self.inplanes, planes, stride, shortcut, self.groups, self.base_width, dilation, norm)
        self.inplanes, shared = out, {"groups": self.groups, "base_width": self.base_width, "norm_layer": norm}
        return nn.Sequential(first, *(block(out, planes, **shared) for _ in range(1, blocks)))


resnet18 = builder("resnet18", ResNet, block=BasicBlock, depth=18)
resnet34 = builder("resnet34", ResNet, block=BasicBlock, depth=34)
resnet50 = builder("resnet50", ResNet, block=BottleneckBlock, depth=50)
resnet101 = builder("resnet101", ResNet, block=BottleneckBlock, depth=101)
resnet152 = builder("resnet152", ResNet, block=BottleneckBlock, depth=152)
resnext50_32x4d = builder("resnext50_32x4d", ResNet, block=BottleneckBlock, depth=50, groups=32, width=4)
resnext50_64x4d = builder("resnext50_64x4d", ResNet, block=BottleneckBlock, depth=50, groups=64, width=4)
resnext101_32x4d = builder("resnext101_32x4d", ResNet, block=BottleneckBlock, depth=101, groups=32, width=4)
resnext101_64x4d = builder("resnext101_64x4d", ResNet, block=BottleneckBlock, depth=101, groups=64, width=4)
resnext152_32x4d = builder("resnext152_32x4d", ResNet, block=BottleneckBlock, depth=152, groups=32, width=4)
resnext152_64x4d = builder("resnext152_64x4d", ResNet, block=BottleneckBlock, depth=152, groups=64, width=4)
wide_resnet50_2 = builder("wide_resnet50_2", ResNet, block=BottleneckBlock, depth=50, width=128)
wide_resnet101_2 = builder("wide_resnet101_2", ResNet, block=BottleneckBlock, depth=101, width=128)
