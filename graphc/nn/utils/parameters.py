"""Functions of all of a model's parameters, or of their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.nn.layer.function import named
from graphc.ops.linalg.norms import vector_norm
from graphc.ops.manipulation import concat
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum
from graphc.tracing.bind import in_dynamic_mode, rebind
from graphc.tracing.mode import mode, using
from graphc.tracing.precision import widen, working_dtype
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows, coalesce, map_rows


def _with_gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """Those that have a gradient, in which no row of a sparse one is repeated any more."""
    if not in_dynamic_mode():
        raise located(UnsupportedError, "a Program's parameters have no `grad`", "hint: give the optimizer a grad_clip")
    found = [x for x in ([parameters] if isinstance(parameters, Tensor) else parameters) if x.grad is not None]
    for x in found:
        x.grad = coalesce(x.grad)
    return found


def _change_gradients(parameters: list[Tensor], function: Callable[[Tensor], Tensor]) -> None:
    with using(grad_enabled=False):
        for x in parameters:
            if as_rows(x.grad):
                x.grad = map_rows(x.grad, function)
            else:
                rebind(x.grad, function(x.grad))


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients in place so that their joint norm is at most `max_norm`, and return the norm they had."""
    parameters, order = _with_gradients(parameters), float(norm_type)
    if not order >= 0:
        raise located(ArgumentError, f"norm_type must not be negative, but it is {norm_type}")
    if not parameters:
        return core.full((), 0, mode.default_dtype)
    parts = [core.detach(rows[1] if (rows := as_rows(x.grad)) else x.grad) for x in parameters]
    total = vector_norm(
        core.stack(*(core.cast(vector_norm(widen(x), order), DType.float64) for x in parts), axis=0), order
    )
    if error_if_nonfinite and not math.isfinite(total):
        raise RuntimeError(f"the gradients cannot be clipped, since their norm is {float(total)}")
    scale = minimum(float(max_norm) / (total + 1e-6), 1)
    _change_gradients(parameters, lambda g: core.cast(widen(g) * core.cast(scale, working_dtype(g.dtype)), g.dtype))
    return core.cast(total, working_dtype(parts[0].dtype.real))


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients to [`-clip_value`, `clip_value`], in place."""
    if not (limit := float(clip_value)) >= 0:
        raise located(ArgumentError, f"clip_value must not be negative, but it is {clip_value}")
    _change_gradients(_with_gradients(parameters), lambda gradient: minimum(maximum(gradient, -limit), limit))


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """A new leaf that holds the elements of all parameters, one after another."""
    vector = named(concat([core.reshape(core.detach(x), [x.count]) for x in parameters]), name)
    vector.stop_gradient = False
    return vector


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor], name: str | None = None) -> None:
    """Copy the leading elements of `vec` into the parameters: the inverse of `parameters_to_vector`."""
    parameters, start = list(parameters), 0
    if vec.ndim != 1 or vec.size < sum(x.size for x in parameters):
        raise located(
            ShapeError, f"the parameters have {sum(x.size for x in parameters)} elements, but vec is {vec.type}"
        )
    for x in parameters:
        x.copy_(core.reshape(core.slice_axis(vec, 0, start, x.size), x.sizes))
        start += x.size
