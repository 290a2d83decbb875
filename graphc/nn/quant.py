"""Functions as layers, by which models mark the places that Paddle's tools may quantize."""

from __future__ import annotations

from typing import Any

from graphc import tensor
from graphc.nn.layer.function import FunctionLayer

# fmt: off
__all__ = ["add", "concat", "divide", "flatten", "matmul", "multiply", "reshape", "subtract", "transpose"]
# fmt: on


class FloatFunctionalLayer(FunctionLayer):
    """Calls the function that its class is named after."""

    def __init__(self) -> None:
        super().__init__(getattr(tensor, next(kind.__name__ for kind in type(self).__mro__ if kind in _LAYERS)))

    def forward(self, *inputs: Any, **arguments: Any) -> Any:
        return self._apply(*inputs, **arguments)


_LAYERS = [type(name, (FloatFunctionalLayer,), {"__module__": __name__}) for name in __all__]
add, concat, divide, flatten, matmul, multiply, reshape, subtract, transpose = _LAYERS
