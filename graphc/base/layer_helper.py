"""What Paddle's layer functions make their parameters with."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from graphc.framework.initializers import Initializer
from graphc.framework.parameter import Attr, new_parameter
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.static.nn.owner import activated
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor
from graphc.utils import unique_name

__all__ = ["LayerHelper"]


class LayerHelper:
    """Holds a function's arguments. It has no `append_op`: ops are added by calling them."""

    def __init__(self, layer_type: str, **kwargs: Any) -> None:
        self.layer_type, self.kwargs = layer_type, kwargs
        self.param_attr, self.bias_attr = kwargs.get("param_attr"), kwargs.get("bias_attr")

    @functools.cached_property
    def name(self) -> str:
        return self.kwargs.get("name") or unique_name.generate(self.layer_type)

    def input_dtype(self, input_param_name: str = "input") -> DType:
        given = self.kwargs[input_param_name]
        return as_dtype((given[0] if isinstance(given, list | tuple) else given).dtype)

    def create_parameter(
        self,
        attr: Attr,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Tensor | None:
        element = mode.default_dtype if dtype is None else as_dtype(dtype)
        return None if attr is False else new_parameter(self.name, shape, element, attr, is_bias, default_initializer)

    def append_activation(self, input_var: Tensor) -> Tensor:
        return activated(input_var, self.kwargs.get("act"))
