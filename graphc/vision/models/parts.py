"""What the models are put together from."""

from __future__ import annotations

from typing import Any

from graphc import nn
from graphc.framework.parameter import ParamAttr
from graphc.tracing.tensor import Tensor


def chain(**layers: nn.Layer) -> nn.Sequential:
    """The layers in turn, under these names."""
    return nn.Sequential(*layers.items())


def uniform(fan_in: float) -> ParamAttr:
    return ParamAttr(initializer=nn.initializer.Uniform(-(fan_in**-0.5), fan_in**-0.5))


def dropout(p: float) -> nn.Dropout:
    return nn.Dropout(p, mode="downscale_in_infer")


class Classifier(nn.Layer):
    """Runs the sublayers that `_BODY` names, then `_POOL` if `with_pool`, and `_HEAD` if there are classes.

    They are looked up in each call, since users replace them.
    """

    _BODY: tuple[str, ...]
    _POOL: str
    _HEAD: tuple[str, ...]

    def __init__(self, num_classes: int, with_pool: bool) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool

    def _add(self, name: str, layer: nn.Layer) -> None:
        """Append a layer to the body."""
        self.add_sublayer(name, layer)
        self._BODY = (*self._BODY, name)

    def _through(self, names: tuple[str, ...], x: Any) -> Any:
        for name in names:
            x = getattr(self, name)(x)
        return x

    def forward(self, x: Tensor) -> Any:
        x = self._through((*self._BODY, self._POOL) if self.with_pool else self._BODY, x)
        return self._through(self._HEAD, x.flatten(1)) if self.num_classes > 0 else x
