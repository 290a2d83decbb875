"""Products of a function's Jacobian with a vector, from either side."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.autograd.tape import grad
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.ops.manipulation.arguments import with_shape
from graphc.tracing import core
from graphc.tracing.bind import apply, in_dynamic_mode, snapshot
from graphc.tracing.mode import mode, using
from graphc.tracing.placement import beside
from graphc.tracing.tape import OPAQUE, TapeEntry
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import steps_between
from graphc.utils.structures import extract, fill, leaves_like, outline


def vjp(function: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """`function(*xs)`, and `v` times its Jacobian, in the structure of `xs`.

    `xs` is a tensor or a sequence of arguments, which may be nested. `v` has the structure of the function's result,
    and is all ones by default.
    """
    call = _Call(function, xs)
    with using(grad_enabled=True):
        products = pulled_back(call.outputs, call.inputs, _vectors(v, call.returned, call.outputs, "the result"))
    return _finished(call.returned, call.outputs), _finished(xs, products)


def jvp(function: Callable[..., Any], xs: Any, v: Any = None) -> tuple[Any, Any]:
    """`function(*xs)`, and its Jacobian times `v`, in the structure of the function's result.

    `xs` is a tensor or a sequence of arguments, which may be nested. `v` has its structure, and is all ones by default.
    """
    call = _Call(function, xs)
    with using(grad_enabled=True):
        if in_dynamic_mode():
            _require_transposable(call)
        products = pushed_forward(call.outputs, call.inputs, _vectors(v, xs, call.inputs, "xs"))
    return _finished(call.returned, call.outputs), _finished(call.returned, products)


def pulled_back(ys: Sequence[Tensor], xs: Sequence[Tensor], seeds: Sequence[Tensor]) -> list[Tensor]:
    """The gradient for each of `xs`, which is zero where there is none."""
    found = grad(ys, xs, seeds, create_graph=True, allow_unused=True)
    return [core.zeros_like(x) if gradient is None else gradient for x, gradient in zip(xs, found, strict=True)]


def pushed_forward(ys: Sequence[Tensor], xs: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Tensor]:
    """How `ys` change as `xs` move along the `tangents`. A gradient is linear in its seeds, so its own gradient for
    them is its transpose, whatever their values."""
    seeds = [_source(core.zeros_like(y)) for y in ys]
    return pulled_back(pulled_back(ys, xs, seeds), seeds, tangents)


class _Call:
    """A function applied to tensors of its own, so that its other uses of `xs` count as constants."""

    def __init__(self, function: Callable[..., Any], xs: Any) -> None:
        if not callable(function):
            raise located(DTypeError, f"expected a function or a Layer, not {type(function).__name__}")
        given, arguments = extract(xs if isinstance(xs, list | tuple) else [xs], Tensor)
        if not any(x.dtype.is_inexact for x in given):
            raise located(DTypeError, "xs must hold a floating-point or complex Tensor")
        with using(grad_enabled=True):
            self.inputs = [_source(x) for x in given]
            self.returned = function(*fill(arguments, [snapshot(x) for x in self.inputs]))
        self.outputs = extract(self.returned, Tensor)[0]
        if not self.outputs:
            raise located(DTypeError, f"the function must return Tensors, not {type(self.returned).__name__}")


def _require_transposable(call: _Call) -> None:
    """A PyLayer whose `backward` leaves the tape, for NumPy say, would pass for one whose derivative is zero."""
    for step in steps_between([y.value for y in call.outputs], [x.value for x in call.inputs]):
        if isinstance(step, TapeEntry) and step.kind is OPAQUE:
            probes = [_source(beside(call.outputs, core.full(type.shape, 1, type.dtype))) for type in step.results]
            needs = [not value.stop_gradient for value in step.inputs]
            found = itertools.compress(step.attrs["backward"](probes, needs), needs)
            if any(g is not None and g.stop_gradient and g.host_array.any() for g in found):
                raise located(UnsupportedError, "a PyLayer's backward must be made of differentiable ops")


def _source(x: Tensor) -> Tensor:
    source = apply(prim.identity, x)
    source.stop_gradient = not x.dtype.is_inexact
    return source


def _vectors(v: Any, structure: Any, models: Sequence[Tensor], what: str) -> list[Tensor]:
    if v is None:
        return [beside(x, core.full(x.sizes, 1, x.dtype)) for x in models]
    structure, v = (item if isinstance(item, list | tuple) else [item] for item in (structure, v))
    wanted, found = outline(structure, Tensor), outline(v, Tensor)
    if extract(v, np.ndarray)[0]:
        raise located(DTypeError, "v must hold Tensors, not arrays")
    if wanted != found:
        raise located(ArgumentError, f"v must have the structure of {what}, {wanted}, but it is {found}")
    vectors = leaves_like(structure, v, Tensor)
    for vector, x in zip(vectors, models, strict=True):
        if vector.dtype is not x.dtype:
            raise located(DTypeError, f"v is {vector.type} where {what} is {x.type}")
    return [with_shape(vector, x.sizes, "v") for vector, x in zip(vectors, models, strict=True)]


def _finished(structure: Any, tensors: Sequence[Tensor]) -> Any:
    return fill(extract(structure, Tensor)[1], tensors if mode.grad_enabled else [core.detach(x) for x in tensors])
