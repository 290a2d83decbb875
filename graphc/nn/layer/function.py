"""The base of the layers that only remember the arguments of one function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc.nn.layer.layers import Layer
from graphc.tracing.tensor import Tensor


def named(result: Tensor, name: str | None) -> Tensor:
    """Give a layer's result the `name` that the layer was made with, if any."""
    if name is not None:
        result.name = name
    return result


class FunctionLayer(Layer):
    """Calls `function(*inputs, **settings)`. Each setting is an attribute, which may be changed later."""

    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        super().__init__()
        # Not through __setattr__: a tensor among the settings is no member of the model.
        vars(self).update(settings, _function=function, _setting_names=tuple(settings))

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._setting_names}

    def _apply(self, *inputs: Any, **more: Any) -> Tensor:
        result: Tensor = self._function(*inputs, **self._settings(), **more)
        return result

    def _forward_one(self, x: Any) -> Tensor:
        return self._apply(x)

    forward: Callable[..., Tensor] = _forward_one

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._settings().items() if value is not None)
