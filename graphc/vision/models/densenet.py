"""DenseNet, in which each layer reads the channels of all that precede it in its block."""

from __future__ import annotations

from typing import Any

from graphc import nn
from graphc.graph.errors import ArgumentError, located
from graphc.ops.manipulation import concat
from graphc.tracing.tensor import Tensor
from graphc.vision.models import parts
from graphc.vision.models.weights import builder

# The layers of the last two blocks. The first two have 6 and 12.
_DEPTHS = {121: (24, 16), 161: (36, 24), 169: (32, 32), 201: (48, 32), 264: (64, 48)}


def _norm_then_conv(inputs: int, outputs: int, kernel: int) -> nn.Layer:
    norm = nn.BatchNorm(inputs, act="relu")
    return parts.chain(_batch_norm=norm, _conv=nn.Conv2D(inputs, outputs, kernel, padding=kernel // 2, bias_attr=False))


class _Growth(nn.Layer):
    def __init__(self, inputs: int, inside: int, added: int, dropout: float) -> None:
        super().__init__()
        self.bn_ac_func1, self.bn_ac_func2 = _norm_then_conv(inputs, inside, 1), _norm_then_conv(inside, added, 3)
        self.dropout_func = parts.dropout(dropout) if dropout else None

    def forward(self, x: Tensor) -> Any:
        y = self.bn_ac_func2(self.bn_ac_func1(x))
        return concat([x, y if self.dropout_func is None else self.dropout_func(y)], 1)


class DenseNet(parts.Classifier):
    """A densely connected network of 121, 161, 169, 201 or 264 `layers`, each `bn_size` times as wide inside."""

    _BODY, _POOL, _HEAD = ("conv1_func", "pool2d_max"), "pool2d_avg", ("out",)

    def __init__(
        self, layers: int = 121, bn_size: int = 4, dropout: float = 0.0, num_classes: int = 1000, with_pool: bool = True
    ) -> None:
        super().__init__(num_classes, with_pool)
        if layers not in _DEPTHS:
            raise located(ArgumentError, f"layers must be one of {list(_DEPTHS)}, not {layers!r}")
        channels, added = (96, 48) if layers == 161 else (64, 32)
        stem = nn.Conv2D(3, channels, 7, 2, 3, bias_attr=False)
        self.conv1_func = parts.chain(_conv=stem, _batch_norm=nn.BatchNorm(channels, act="relu"))
        self.pool2d_max = nn.MaxPool2D(3, 2, 1)
        for stage, count in enumerate((6, 12, *_DEPTHS[layers]), 2):
            block = {
                f"conv{stage}_{k + 1}": _Growth(channels + k * added, bn_size * added, added, dropout)
                for k in range(count)
            }
            self._add(f"db_conv_{stage}", parts.chain(**block))
            channels += count * added
            if stage < 5:
                halving = _norm_then_conv(channels, channels := channels // 2, 1)
                self._add(f"tr_conv{stage}_blk", parts.chain(conv_ac_func=halving, pool2d_avg=nn.AvgPool2D(2, 2)))
        self._add("batch_norm", nn.BatchNorm(channels, act="relu"))
        if with_pool:
            self.pool2d_avg = nn.AdaptiveAvgPool2D(1)
        if num_classes > 0:
            self.out = nn.Linear(channels, num_classes, parts.uniform(channels))


densenet121 = builder("densenet121", DenseNet, layers=121)
densenet161 = builder("densenet161", DenseNet, layers=161)
densenet169 = builder("densenet169", DenseNet, layers=169)
densenet201 = builder("densenet201", DenseNet, layers=201)
densenet264 = builder("densenet264", DenseNet, layers=264)
