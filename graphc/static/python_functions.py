"""Calling Python from a Program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphc.autograd.py_layer import PyLayer
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located, user_location
from graphc.graph.primitives.host import PythonFunction
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.static.input_spec import InputSpec
from graphc.tracing.bind import bind
from graphc.tracing.mode import mode
from graphc.tracing.tensor import Tensor

__all__ = ["py_func"]

Like: TypeAlias = Tensor | InputSpec


def py_func(
    func: Callable[..., Any],
    x: Tensor | Sequence[Tensor] | None,
    out: Like | Sequence[Like] | None,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Tensor | Sequence[Tensor] | None = None,
) -> Any:
    """Call `func` on the arrays of `x` each time that a run gets here, whatever is fetched, and return its results.

    `out` only gives their types. A -1 in an InputSpec is the size of that axis of the first input.
    `backward_func(*x, *results, *their_gradients)` gives a gradient, or None, for each of `x`. It does not get what
    is in `skip_vars_in_backward_input`. Without it the results are constants. If one raises, the run changes nothing.
    """
    inputs, likes, skipped = (
        _listed(x, "x"),
        _listed(out, "out"),
        _listed(skip_vars_in_backward_input, "what is skipped"),
    )
    if not callable(func) or not (backward_func is None or callable(backward_func)):
        raise located(
            DTypeError, f"func and backward_func must be functions, not {func!r:.80} and {backward_func!r:.80}"
        )
    if not all(isinstance(item, Tensor) for item in inputs):
        raise located(DTypeError, "x must hold Tensors, not an InputSpec")
    if not all(any(item is other for other in (*inputs, *likes)) for item in skipped):
        raise located(ArgumentError, "skip_vars_in_backward_input may only hold members of x and out")
    if backward_func is not None and not likes:
        raise located(ArgumentError, "backward_func is given, but func has no results that could have a gradient")
    types, where = [_type_of(like, inputs) for like in likes], user_location()
    is_passed = [not any(item is other for other in skipped) for item in (*inputs, *likes)]

    class py_func(PyLayer):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> list[Tensor]:
            results = _call(PythonFunction(func, where), inputs, types)
            ctx.save_for_backward(
                *(item for item, passed in zip((*inputs, *results), is_passed, strict=True) if passed)
            )
            return results

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> list[Tensor]:
            assert backward_func is not None
            function = PythonFunction(backward_func, where, gives_gradients=True)
            return _call(function, [*ctx.saved_tensor(), *gradients], input_types)

    input_types = [item.type for item in inputs]
    results = _call(PythonFunction(func, where), inputs, types) if backward_func is None else py_func.apply(*inputs)
    return results if isinstance(out, list | tuple) else results[0] if results else None


def _call(function: PythonFunction, operands: Sequence[Tensor], types: Sequence[TensorType]) -> list[Tensor]:
    return bind(prim.host_call, *operands, function="python", arguments=(), types=tuple(types), target=function)


def _listed(given: Any, what: str) -> list[Any]:
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(item, Like) and not hasattr(item, "components") for item in items):
        raise located(DTypeError, f"{what} must hold dense Tensors, not {[type(item).__name__ for item in items]}")
    return items


def _type_of(like: Like, inputs: Sequence[Tensor]) -> TensorType:
    if isinstance(like, Tensor):
        return like.type
    first = inputs[0].sizes if inputs else ()
    if -1 in like.shape[len(first) :]:
        raise located(ShapeError, f"out has the shape {list(like.shape)}, but the first input has no axis for each -1")
    sizes: list[Size] = [first[axis] if size == -1 else size for axis, size in enumerate(like.shape)]
    return TensorType(like.dtype or mode.default_dtype, tuple(sizes))
