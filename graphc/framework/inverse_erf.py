"""The inverse of the error function, which turns uniform numbers into truncated normal ones."""

from graphc.graph.dtypes import Array, DType
from graphc.ops.special.inverse_erf import erfinv as inverse_erf
from graphc.ops.special.inverse_erf import erfinv_of_array

__all__ = ["inverse_erf", "single_precision_inverse_erf"]


def single_precision_inverse_erf(y: Array) -> Array:
    return erfinv_of_array(y, DType.float32)
