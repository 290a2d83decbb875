"""What a `Model` minimizes. `to_static` follows this module's Python."""

from __future__ import annotations

from typing import Any

from graphc.nn.layer.layers import Layer
from graphc.tracing.tensor import Tensor

Results = tuple[list[Any], list[Tensor]]  # The network's outputs, and the losses.


def listed(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]


def outputs_and_losses(network: Layer, loss: Any, inputs: list[Tensor], labels: list[Tensor]) -> Results:
    outputs = listed(network(*inputs))
    return outputs, [] if loss is None else listed(loss(*outputs, *labels))
