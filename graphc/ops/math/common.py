"""What the math ops share: the options of functions that make tensors, working precision, and Tensor members."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.sizes import Expr
from graphc.ops.api import public
from graphc.tracing import core
from graphc.tracing.bind import snapshot
from graphc.tracing.mode import mode
from graphc.tracing.placement import named_card, on_card, settled
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor, UnknownSize, attach
from graphc.utils.signatures import DeferredSignature

Members = TypeVar("Members", bound=type[Tensor])

_OPTIONS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
    for name, default in {"device": None, "requires_grad": False, "pin_memory": False}.items()
]


def require_unpinned(pin_memory: bool) -> None:
    if pin_memory:
        raise located(UnsupportedError, "pin_memory=True is not supported: copies to a GPU go through its driver's own")


def factory(*, loose_sizes: bool = False, **aliases: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """`public` for a function that makes a tensor: it also gains `device`, `requires_grad` and `pin_memory`.

    With `loose_sizes`, the shape may be spelled out, as in `zeros(2, 3)`.
    """

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        op = public(aliases=aliases)(function)

        def _call(
            *args: Any, device: object = None, requires_grad: bool = False, pin_memory: bool = False, **kwargs: Any
        ) -> Tensor:
            if device is not None:
                with on_card(card := named_card(device)):
                    return settled(_call(*args, requires_grad=requires_grad, pin_memory=pin_memory, **kwargs), card)
            require_unpinned(pin_memory)
            if loose_sizes and args and all(isinstance(size, int | np.integer) for size in args):
                args = (args,)
            result = op(*args, **kwargs)
            if requires_grad:
                result.stop_gradient = False
            return result

        _call.__code__ = _call.__code__.replace(co_name=function.__name__)  # Errors name the op after its frame.
        made = functools.wraps(op)(_call)
        vars(made).update(__signature__=DeferredSignature(op, _OPTIONS), loose_sizes=loose_sizes)  # For the stubs.
        return made

    return decorate


def tensor_members(members: Members) -> Members:
    """Move the methods and properties of a subclass to `Tensor` itself."""
    for name, member in vars(members).items():
        if callable(member) or isinstance(member, property):
            attach(name, member)
    return members


def dtype_or(dtype: DTypeLike | None, fallback: DType | None = None) -> DType:
    """The dtype that was asked for, else `fallback`, else the default one."""
    return (fallback or mode.default_dtype) if dtype is None else as_dtype(dtype)


def formula_dtype(dtype: DType) -> DType:
    """The working dtype of a formula that also takes integers and bools."""
    return working_dtype(dtype) if dtype.is_inexact else DType.float32


def known(*scalars: Tensor) -> list[Any] | None:
    """The values of 0-d tensors as Python numbers, unless one of them is computed by a Program."""
    current = [snapshot(scalar) for scalar in scalars]
    return [scalar.array.item() for scalar in current] if all(scalar.is_eager for scalar in current) else None


def within_range(x: Tensor, first: Tensor | float, last: Tensor | float, dtype: DType) -> Tensor:
    """`x`, unless `dtype` is an integer type that the numbers from `first` to `last` would wrap around in."""
    if not dtype.is_integer or dtype.itemsize == 8:
        return x
    least, greatest = core.integer_range(dtype)
    outside = (first <= least - 1) | (first >= greatest + 1) | (last <= least - 1) | (last >= greatest + 1)
    message = f"the numbers from {{}} to {{}} do not fit in {dtype.label}"
    if isinstance(outside, Tensor):
        return core.check(x, outside, "value", message, *(as_scalar(end, x.dtype, "a bound") for end in (first, last)))
    if outside:
        raise located(ArgumentError, message.format(first, last))
    return x


def formula_operand(x: Tensor) -> Tensor:
    return core.cast(x, formula_dtype(x.dtype))


def as_scalar(number: Any, dtype: DType, what: str) -> Tensor:
    """A number or a one-element tensor as a 0-d tensor of `dtype`. It converts as `cast` does."""
    if isinstance(number, Tensor):
        if isinstance(number.count, int) and number.count != 1:
            raise located(ShapeError, f"{what} must have exactly one element, but it is {number.type}")
        return core.cast(core.reshape(number, ()), dtype)
    if isinstance(number, np.ndarray | np.generic) and number.size == 1:
        number = number.item()
    if not isinstance(number, int | float | complex | Expr):
        raise located(DTypeError, f"{what} must be a number or a Tensor, not {type(number).__name__}")
    if isinstance(number, complex) and not dtype.is_complex:
        raise located(ArgumentError, f"{what} is the complex number {number}, which does not fit in {dtype.label}")
    if dtype.kind == "u" and isinstance(number, int) and not isinstance(number, UnknownSize) and number < 0:
        number += 256**dtype.itemsize
    return core.scalar(number, dtype)
