"""Products of several matrices, and a product with what usually follows it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.ops.api import public
from graphc.ops.linalg.products import matmul
from graphc.ops.manipulation.arguments import as_tensors
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum
from graphc.tracing.bind import apply
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

_UNKNOWN_SIDE = 256  # What a size of -1 is taken to be, in choosing the order.


def _cheapest_cuts(sides: Sequence[int]) -> dict[tuple[int, int], int]:
    """For the matrices from i up to j, where their last product joins them. Matrix i is sides[i] x sides[i + 1]."""
    costs, cuts = {(i, i + 1): 0 for i in range(len(sides) - 1)}, {}
    for width in range(2, len(sides)):
        for i, j in zip(range(len(sides)), range(width, len(sides)), strict=False):
            options = ((costs[i, k] + costs[k, j] + sides[i] * sides[k] * sides[j], k) for k in range(i + 1, j))
            costs[i, j], cuts[i, j] = min(options)
    return cuts


@public(method=True)
def multi_dot(x: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in the order of the least work. The first and last may be vectors."""
    factors = as_tensors(x)
    ranks = [factor.ndim for factor in factors]
    if len(ranks) < 2 or not {ranks[0], ranks[-1]} <= {1, 2} or not set(ranks[1:-1]) <= {2}:
        raise located(ShapeError, f"takes two or more matrices, or vectors at the ends, not tensors of ranks {ranks}")
    sides = [factors[0].sizes[0] if ranks[0] == 2 else 1, *(factor.sizes[0] for factor in factors[1:])]
    sides.append(factors[-1].sizes[1] if ranks[-1] == 2 else 1)
    cuts = _cheapest_cuts([side if isinstance(side, int) else _UNKNOWN_SIDE for side in sides])

    def joined(i: int, j: int) -> Tensor:
        return factors[i] if j == i + 1 else matmul(joined(i, cuts[i, j]), joined(cuts[i, j], j))

    return joined(0, len(factors))


@public()
def fp8_fp8_half_gemm_fused(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    bias: Tensor | None = None,
    scale: float = 1.0,
    output_dtype: DTypeLike = "float16",
    act: str = "identity",
) -> Tensor:
    """`act(scale * matmul(x, y) + bias)` in half precision, where `act` is "identity", "relu" or "gelu".

    There is no float8 dtype, so the operands may be of any floating-point one.
    """
    if not as_dtype(output_dtype).is_half:
        raise located(ArgumentError, f"output_dtype must be float16 or bfloat16, not {output_dtype}")
    if act not in ("identity", "relu", "gelu"):
        raise located(ArgumentError, f"act must be 'identity', 'relu' or 'gelu', not {act!r}")
    z = matmul(widen(floating(x)), widen(floating(y, "y")), transpose_x, transpose_y) * scale
    z = z if bias is None else z + widen(bias)
    if act == "gelu":
        z = z * 0.5 * (1 + apply(prim.erf, z * math.sqrt(0.5)))
    return core.cast(maximum(z, 0) if act == "relu" else z, as_dtype(output_dtype))
