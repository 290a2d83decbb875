"""For importers: shape arithmetic and small constants, which are settled while the Program is built."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.tracing import core
from graphc.tracing.symbolic import symbolic_elements
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

MAX_TRACKED = 64  # Elements of a tensor that may stand for a shape.
MAX_FOLDED = 1024  # Elements. Larger constants are left to the compiler, which may never need to store them.


def is_small_constant(x: Tensor) -> bool:
    return x.is_eager and x.array.size <= MAX_FOLDED


def known_elements(x: Tensor) -> list[Size] | None:
    """The elements of a small integer tensor, if all of them follow from shapes and constants."""
    if x.dtype.is_inexact or not isinstance(x.count, int) or x.count > MAX_TRACKED:
        return None
    elements = x.host_array.ravel().tolist() if x.is_eager else symbolic_elements(x)
    known = [element for element in elements if element is not None]
    return known if len(known) == len(elements) else None


def folded(x: Tensor) -> Tensor:
    """`x` as a constant, if it is shape arithmetic that depends on no run-time size."""
    elements = known_elements(x) if x.dtype in (DType.int32, DType.int64, DType.bool) else None
    limit = 2**31 if x.dtype is DType.int32 else 2**63
    if elements is None or not all(isinstance(element, int) and abs(element) < limit for element in elements):
        return x
    return Tensor(EagerValue(np.array(elements, x.dtype.numpy).reshape(x.shape))) if x.count else x


def size_vector(elements: Sequence[Size]) -> Tensor:
    if not elements:
        return core.full([0], 0, DType.int64)
    return core.concat([core.full([1], size, DType.int64) for size in elements], 0)
