"""Printing a value of a Program while it runs."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from graphc.autograd.py_layer import PyLayer
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.graph.sizes import min_size
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.host_calls import Listed, Shown, show
from graphc.tracing.tensor import Tensor

__all__ = ["Print"]

Part = str | Shown | Listed


def Print(
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_layout: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """Return `input`, and write it to `sys.stdout` each time that a run gets here, whatever is fetched.

    `summarize` is the number of elements shown, or -1 for all. Unless `print_phase` is "forward", the gradient that
    comes back through the result is shown too, and with "backward" only that. A positive `first_n` is how often
    it prints.
    """
    if not isinstance(input, Tensor) or hasattr(input, "components"):
        raise located(DTypeError, f"input must be a dense Tensor, not {type(input).__name__}")
    if not isinstance(first_n, numbers.Integral):
        raise located(DTypeError, f"first_n must be an integer, not {first_n!r}")
    if not isinstance(message, str | None):
        raise located(DTypeError, f"message must be a string, not {type(message).__name__}")
    if not isinstance(summarize, numbers.Integral) or summarize < -1:
        raise located(ArgumentError, f"summarize must be a number of elements or -1, not {summarize!r}")
    phase = str(print_phase).lower()
    if phase not in ("forward", "backward", "both"):
        raise located(ArgumentError, f"print_phase must be 'forward', 'backward' or 'both', not {print_phase!r}")
    name = input.name if print_tensor_name else ""

    def report(x: Tensor, suffix: str) -> None:
        entries: list[tuple[object, list[Part]]] = [
            (print_tensor_name, [f"Variable: {name}{suffix}"]),
            (message, [f"  - message: {message}"]),
            (print_tensor_lod, ["  - lod: {}"]),
            (True, ["  - place: Place(cpu)"]),
            (print_tensor_shape, ["  - shape: [", *_shape(x), "]"]),
            (print_tensor_layout, ["  - layout: NCHW"]),
            (print_tensor_type, [f"  - dtype: {x.dtype.label}"]),
            (True, ["  - data: [", _first_elements(x, int(summarize)), "]"]),
        ]
        show([part for is_wanted, line in entries if is_wanted for part in (*line, "\n")], int(first_n))

    if phase != "backward":
        report(input, "")
    result = apply(prim.identity, input)
    return result if phase == "forward" else _WatchGradient.apply(result, lambda gradient: report(gradient, "@GRAD"))


def _shape(x: Tensor) -> list[str | Shown]:
    sizes = (str(size) if isinstance(size, int) else Shown(apply(prim.size, value=size), True) for size in x.sizes)
    return [part for size in sizes for part in (", ", size)][1:]


def _first_elements(x: Tensor, count: int) -> Listed:
    flat = core.reshape(x, [x.count])
    first = flat if count == -1 else core.slice_axis(flat, 0, 0, min_size(x.count, count))
    return Listed(first, "g" if x.dtype.is_inexact else "d")


class _WatchGradient(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: Tensor, watch: Callable[[Tensor], None]) -> Tensor:
        ctx.watch = watch
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        ctx.watch(gradient)
        return gradient
