"""The tensor functions, under the module name that Paddle also gives them."""

# ruff: noqa: F403, F405

from __future__ import annotations

import sys
from types import ModuleType

from graphc.graph.dtypes import DTypeLike
from graphc.ops import linalg, manipulation, math, special, statistics
from graphc.ops.api import public
from graphc.ops.linalg import *
from graphc.ops.manipulation import *
from graphc.ops.math import *
from graphc.ops.special import *
from graphc.ops.statistics import *
from graphc.tracing.tensor import IntsLike, Operand, Tensor

__all__ = ["fill_constant"]
__all__ += linalg.__all__ + manipulation.__all__ + math.__all__ + special.__all__ + statistics.__all__


@public()
def fill_constant(
    shape: IntsLike, dtype: DTypeLike, value: Operand, force_cpu: bool = False, out: Tensor | None = None
) -> Tensor:
    """`full`, with its arguments in Paddle's older order."""
    return full(shape, value, dtype)


del linalg, manipulation, math  # As attributes, these are Paddle's modules of those names, which have more.


class _Callable(ModuleType):
    """In Paddle `tensor` is a function too: `as_tensor`."""

    __call__ = staticmethod(as_tensor)


sys.modules[__name__].__class__ = _Callable
