"""Casts to and from the 8-bit floats, in integer primitives. So kernels only ever move their bytes."""

from __future__ import annotations

import numpy as np

from graphc.graph.dtypes import DType
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.tensor import Tensor

_MANTISSA, _EXPONENT, _BIAS = 23, 0x7F800000, 127  # Of float32.
_NAN = 0x7F


def converted(x: Tensor, dtype: DType) -> Tensor:
    """A cast that the user has asked for. Any other refuses these dtypes, so that no op mistakes them for integers."""
    if x.dtype is dtype or not (x.dtype.is_float8 or dtype.is_float8):
        return core.cast(x, dtype)
    x = _decoded(x) if x.dtype.is_float8 else x
    return _encoded(core.cast(x, DType.float32), dtype) if dtype.is_float8 else core.cast(x, dtype)


def _decoded(x: Tensor) -> Tensor:
    """As float32, which holds each exactly."""
    numbers = np.arange(256, dtype=np.uint8).view(x.dtype.numpy).astype(np.float32)
    return core.gather(core.constant(numbers), core.cast(core.bitcast(x, DType.uint8), DType.int32))


def _encoded(x: Tensor, dtype: DType) -> Tensor:
    """The nearest to each float32, with ties to even. As in Paddle, what is too large becomes the largest number."""
    import ml_dtypes  # On first use, to keep `import graphc` short.

    info, x = ml_dtypes.finfo(dtype.numpy), core.detach(x)  # type: ignore[no-untyped-call]
    dropped, smallest_normal = _MANTISSA - info.nmant, (_BIAS + info.minexp) << _MANTISSA
    magnitude = minimum(abs(x), float(info.max))
    exponent = maximum(core.bitcast(magnitude, DType.int32) & _EXPONENT, smallest_normal)
    # The last bit of `anchor` is worth as much as that of the result, so the addition does the rounding.
    anchor = exponent + (dropped << _MANTISSA)
    steps = core.bitcast(magnitude + core.bitcast(anchor, DType.float32), DType.int32) - anchor
    bits = select(x == x, ((exponent - smallest_normal) >> dropped) + steps, _NAN)
    sign = (core.bitcast(x, DType.int32) >> 24) & 0x80
    return core.bitcast(core.cast(bits | sign, DType.uint8), dtype)
