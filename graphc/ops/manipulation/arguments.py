"""Reading the arguments that these ops share, and the other call forms that Paddle accepts for some of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Expr, Size, is_nonnegative
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.symbolic import as_size, symbolic_elements
from graphc.tracing.tensor import Tensor, attach

# An integer that may be negative: a Size where it follows from shapes and constants, else a 0-d int64 tensor.
Integer: TypeAlias = "Size | Tensor"
Op: TypeAlias = Callable[..., Any]


def as_integers(numbers: Any) -> list[Integer]:
    """One integer, a sequence of them, or an integer tensor."""
    if isinstance(numbers, list | tuple | range) or (isinstance(numbers, np.ndarray) and numbers.ndim):
        return [as_integer(number) for number in numbers]
    if not isinstance(numbers, Tensor):
        return [as_size(numbers)]
    if not numbers.dtype.is_integer:
        raise located(DTypeError, f"expected integers, not a {numbers.dtype.label} tensor")

    def computed(position: int) -> Tensor:
        element = core.slice_axis(core.reshape(numbers, [numbers.count]), 0, position, 1)
        return core.detach(core.cast(core.reshape(element, ()), DType.int64))

    return [computed(i) if known is None else known for i, known in enumerate(symbolic_elements(numbers))]


def as_integer(number: Any) -> Integer:
    if not isinstance(number, Tensor):
        return as_size(number)
    if isinstance(number.count, int) and number.count != 1:
        raise located(ShapeError, f"expected one integer, not {number.type}")
    return as_integers(number if number.count == 1 else core.reshape(number, ()))[0]  # The run checks a free count.


def as_operand(number: Integer) -> Tensor:
    return number if isinstance(number, Tensor) else core.scalar(number, DType.int64)


def as_tensors(tensors: Any) -> list[Tensor]:
    if not isinstance(tensors, list | tuple) or not all(isinstance(x, Tensor) for x in tensors):
        found = [type(x).__name__ for x in tensors] if isinstance(tensors, list | tuple) else type(tensors).__name__
        raise located(DTypeError, f"expected a list of Tensors, not {found}")
    if not tensors:
        raise located(ArgumentError, "needs at least one tensor")
    return list(tensors)


def as_fill(value: Any, dtype: DType) -> Tensor:
    """What is written into a tensor of `dtype`: a tensor, a number, an array or nested lists."""
    if isinstance(value, Tensor):
        return core.cast(value, dtype)
    if isinstance(value, int | float | complex | Expr):
        return core.scalar(value, dtype)
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        return core.concat([core.insert_axes(as_fill(item, dtype), [0]) for item in value], 0)
    array = np.asarray(value)
    return core.cast(core.constant(array.astype(as_dtype(array.dtype).numpy)), dtype)


def as_index_dtype(dtype: DTypeLike) -> DType:
    if dtype is None or as_dtype(dtype) not in (DType.int32, DType.int64):
        raise located(ArgumentError if dtype is None else DTypeError, f"dtype must be int32 or int64, not {dtype}")
    return as_dtype(dtype)


def cast_counts(x: Tensor, largest: Size, dtype: DType) -> Tensor:
    """Positions or counts in `dtype`, which must hold every whole number up to the `largest` that there can be."""
    if dtype.is_inexact:
        limit = 2 ** {DType.float16: 11, DType.bfloat16: 8, DType.float32: 24, DType.float64: 53}[dtype.real]
    else:
        limit = 1 if dtype is DType.bool else core.integer_range(dtype)[1]
    if limit < 2**63 - 1 and not is_nonnegative(limit - largest):
        message = f"the result may be as large as {{}}, but {dtype.label} counts only to {limit}"
        if isinstance(largest, int):
            raise located(ArgumentError, message.format(largest))
        x = core.check(x, as_operand(largest) > limit, "value", message, largest)
    return core.cast(x, dtype)


def length_to_hold(ids: Tensor) -> Size:
    """One more than the largest of these int64, and at least 0."""
    largest = core.reduce(ids, "max")
    largest = core.check(largest, largest == 2**63 - 1, "value", "no tensor is long enough for the index {}", largest)
    return as_size(maximum(largest, -1) + 1)


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.ndim else core.reshape(x, [1])


def flat(x: Tensor) -> Tensor:
    return core.reshape(x, [x.count])


def with_shape(x: Tensor, shape: Sequence[Size], what: str) -> Tensor:
    """`x`, which must have this shape. Sizes that are not known yet are compared when the Program runs."""
    pairs = [(size, wanted) for size, wanted in zip(x.sizes, shape, strict=False) if size != wanted]
    if x.ndim != len(shape) or any(isinstance(size - wanted, int) for size, wanted in pairs):
        raise located(ShapeError, f"{what} must have the shape {list(shape)}, not {list(x.sizes)}")
    for size, wanted in pairs:
        x = core.check(x, as_operand(size) != wanted, "shape", what + " has a size of {} instead of {}", size, wanted)
    return core.reshape(x, shape)


def call_form(adapt: Op) -> Callable[[Op], Op]:
    """Route the calls of a public op, and of its Tensor method, through `adapt(op, *args, **kwargs)`."""

    def decorate(op: Op) -> Op:
        @functools.wraps(op)
        def _call(*args: Any, **kwargs: Any) -> Any:
            return adapt(op, *args, **kwargs)

        vars(_call)["adapter"] = adapt  # For docs/generate_stubs.py, which lists the form that each adapter reads.
        attach(op.__name__, _call)
        return _call

    return decorate


def _spread_integers(op: Op, *args: Any, **kwargs: Any) -> Any:
    """`x.reshape(2, 3)` means `x.reshape([2, 3])`."""
    spread = len(args) > 2 and all(isinstance(arg, int | np.integer | Tensor) for arg in args[1:])
    return op(args[0], list(args[1:]), **kwargs) if spread else op(*args, **kwargs)


spread_integers: Callable[[Op], Op] = call_form(_spread_integers)


def is_dim_first(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call has the form `op(input, dim, index, ...)`."""
    return isinstance(args[1], int) if len(args) > 1 else "dim" in kwargs
