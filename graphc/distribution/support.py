"""Reading parameters and values, and the small formulas that several distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import DTypeError, located
from graphc.ops.manipulation.repeating import broadcast_tensors
from graphc.ops.math.common import dtype_or
from graphc.ops.math.conversion import finfo, to_tensor
from graphc.ops.math.functions import log
from graphc.ops.math.sampling import uniform
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.precision import working_dtype
from graphc.tracing.tensor import Tensor

T = TypeVar("T")
Numbers: TypeAlias = Tensor | float | Array | Sequence[Any]
Sizes: TypeAlias = Sequence[int]

_NUMBERS = (Tensor, int, float, complex, list, tuple, np.ndarray, np.generic)


def instance(thing: object, kind: type[T], what: str) -> T:
    if not isinstance(thing, kind):
        raise located(DTypeError, f"{what} must be a {kind.__name__}, not {type(thing).__name__}")
    return thing


def as_tensor(numbers: Any, dtype: DType, what: str = "value") -> Tensor:
    if not isinstance(numbers, _NUMBERS):
        raise located(DTypeError, f"{what} must be a Tensor, an array or numbers, not {type(numbers).__name__}")
    return core.cast(numbers, dtype) if isinstance(numbers, Tensor) else to_tensor(numbers, dtype)


def parameters(**given: Any) -> list[Tensor]:
    """Tensors of the first floating-point dtype among the tensors, else the arrays, else of the default one.

    A tensor stays the object that it is, so that a distribution follows its training. The rest are broadcast.
    """
    tensors = [x for x in given.values() if isinstance(x, Tensor)]
    typed = tensors + [to_tensor(x) for x in given.values() if isinstance(x, np.ndarray)]
    dtype = [*[x.dtype for x in typed if x.dtype.is_float], dtype_or(None)][0]
    found = [as_tensor(x, dtype, name) for name, x in given.items()]
    return found if len(tensors) == len(found) else broadcast_tensors(found)


def common_shape(*tensors: Tensor) -> list[int]:
    return broadcast_tensors(tensors)[0].shape


def sum_last(x: Tensor, count: int) -> Tensor:
    """The sum over the last `count` axes."""
    return x.sum(list(range(-count, 0))) if count > 0 else x


def times_log(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, and 0 where both are 0."""
    return x * log(select((x == 0) & (y == 0), 1, y))


def inside_unit(probs: Tensor) -> Tensor:
    """Probabilities whose logits are finite."""
    eps = finfo(probs.dtype).eps
    return probs.clip(eps, 1 - eps)


def open_unit(shape: Sizes, like: Tensor) -> Tensor:
    """Uniform numbers that are neither 0 nor 1, in the dtype of `like` or, for half precision, in float32."""
    dtype = working_dtype(like.dtype)
    return maximum(uniform(shape, dtype), finfo(dtype).eps / 4)
