"""Eager mode under its older name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from graphc.autograd.toplevel import grad, no_grad
from graphc.device import set_device
from graphc.framework.defaults import disable_static as enable_dygraph
from graphc.framework.defaults import enable_static as disable_dygraph
from graphc.framework.defaults import statically
from graphc.graph.dtypes import DTypeLike
from graphc.nn import Layer, Sequential
from graphc.ops.math import to_tensor
from graphc.tracing.bind import in_dynamic_mode as enabled
from graphc.tracing.mode import using
from graphc.tracing.places import current_place
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "Layer", "Sequential", "disable_dygraph", "enable_dygraph", "enabled", "grad", "guard", "no_grad",
    "switch_to_static_graph", "to_variable",
]
# fmt: on


@contextmanager
def guard(place: object = None) -> Iterator[None]:
    """Be in eager mode inside a `with` block, and on that device if one is named."""
    before = current_place()
    set_device(place or before)
    try:
        with using(static=None):
            yield
    finally:
        set_device(before)


def switch_to_static_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function run in static mode."""
    return _statically()(function)


@contextmanager
def _statically() -> Iterator[None]:
    with statically():
        yield


def to_variable(
    value: Any, name: str | None = None, zero_copy: bool | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """`to_tensor`, but a tensor is left as it is."""
    result = value.astype(dtype or value.dtype) if isinstance(value, Tensor) else to_tensor(value, dtype)
    if name is not None:
        result.name = name
    return result
