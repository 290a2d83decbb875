"""Floating-point operands, and computing on half precision in float32."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, located
from graphc.tracing import core
from graphc.tracing.tape import NotSaved
from graphc.tracing.tensor import Tensor

P = ParamSpec("P")
R = TypeVar("R")


def working_dtype(dtype: DType) -> DType:
    """What several steps compute in, so that half precision rounds only once."""
    return DType.float32 if dtype.is_half else dtype


def widen(x: Tensor) -> Tensor:
    return core.cast(x, working_dtype(x.dtype))


def divide_by_counts(x: Tensor, counts: Tensor) -> Tensor:
    """`x / counts` in the dtype of `x`, which need not hold these integers."""
    return core.cast(widen(x) / core.cast(counts, working_dtype(x.dtype)), x.dtype)


def widened(function: Callable[P, R]) -> Callable[P, R]:
    """Run a composite or a VJP rule on float32 in place of half precision, so that only its result is rounded.

    A Tensor result gets the dtype of the first operand. Gradients are cast by the caller of the rule.
    """

    @functools.wraps(function)
    def _call(*operands: Any, **attrs: Any) -> Any:
        wide = (x if isinstance(x.value, NotSaved) else widen(x) for x in operands)
        result = cast(Callable[..., Any], function)(*wide, **attrs)
        return core.cast(result, operands[0].dtype) if isinstance(result, Tensor) else result

    return _call


def floating(x: Any, what: str = "x", *, or_complex: bool = False) -> Tensor:
    """`x`, which must be a floating-point tensor."""
    if not isinstance(x, Tensor):
        raise located(DTypeError, f"{what} must be a Tensor, not {type(x).__name__}")
    if not (x.dtype.is_inexact if or_complex else x.dtype.is_float):
        raise located(DTypeError, f"{what} must be a floating-point tensor, not {x.dtype.label}")
    return x
