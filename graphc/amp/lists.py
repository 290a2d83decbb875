"""Which ops compute in half precision, and which in float32."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, located
from graphc.nn import functional as F
from graphc.tracing.casts import Casts

Names: TypeAlias = "Iterable[str] | None"

# The functions that each of Paddle's op names stands for, where that is not just the function of that name.
_FUNCTIONS = {
    "conv2d": "conv1d conv2d",
    "elementwise_div": "divide",
    "elementwise_max": "maximum",
    "elementwise_min": "minimum",
    "elementwise_mul": "multiply",
    "elementwise_sub": "subtract",
    "flash_attn": "scaled_dot_product_attention",
    "flatten_contiguous_range": "flatten",
    "huber_loss": "huber_loss smooth_l1_loss",
    "interp": "interpolate upsample",
    "lookup_table": "embedding",
    "matmul": "bmm linear matmul mm",
    "mul": "matmul",
    "pnorm": "norm vector_norm",
    "pool2d": "adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d max_pool2d",
    "sigmoid_cross_entropy_with_logits": "binary_cross_entropy_with_logits",
    "softmax_with_cross_entropy": "cross_entropy softmax_with_cross_entropy",
    "sync_batch_norm": "batch_norm",
}
_DECORATION = re.compile(r"^(elementwise|reduce)_|_v2$|^\w+_(?=interp)|(?<=reshape)2|(?<=transpose)2")

_WHITE = "conv2d einsum flash_attn matmul"
_ALWAYS_BLACK = "interp lookup_table scatter"
# These overflow, or add up many numbers. So does every loss.
_BLACK = """
    acos asin atanh binary_cross_entropy binary_cross_entropy_with_logits cosh cross_entropy cumprod cumsum dist erfinv
    exp expm1 group_norm kl_div layer_norm log log10 log2 log_softmax margin_cross_entropy mean pnorm pow prod
    reciprocal renorm rsqrt sinh softmax softmax_with_cross_entropy softplus square square_error_cost sum tan tanhshrink
"""


def is_switched_on() -> bool:
    """`GRAPHC_AMP=0` makes all of amp do nothing, as in eager mode on Paddle's CPU build."""
    return os.environ.get("GRAPHC_AMP") != "0"


def half_dtype(dtype: DTypeLike) -> DType:
    found = as_dtype(dtype.lower() if isinstance(dtype, str) else dtype)
    if not found.is_half:
        raise located(ArgumentError, f"dtype must be float16 or bfloat16, not {found.label}")
    return found


def known_level(level: str) -> str:
    if str(level).upper() not in ("O0", "OD", "O1", "O2"):
        raise located(ArgumentError, f"level must be 'O0', 'OD', 'O1' or 'O2', not {level!r}")
    return level.upper()


def _functions(names: Names) -> frozenset[str]:
    def spelled_out(name: str) -> str:
        bare = _DECORATION.sub("", name)
        return _FUNCTIONS.get(name) or _FUNCTIONS.get(bare, bare)

    listed = names.split() if isinstance(names, str) else names or ()
    return frozenset(function for name in listed for function in spelled_out(name).split())


def casts_for(level: str, dtype: DTypeLike, white: Names, black: Names, promotes: bool) -> Casts | None:
    """A custom list overrides the level's own."""
    level, half = known_level(level), half_dtype(dtype)
    white, black = _functions(white), _functions(black)
    if white & black:
        raise located(ArgumentError, f"the custom white and black lists both have {sorted(white & black)}")
    if level == "O0" or not is_switched_on():
        return None
    usual = _functions(_ALWAYS_BLACK)
    if level == "O1":
        usual |= _functions(_BLACK) | {name for name in F.__all__ if name.endswith("_loss")}
    others = DType.float32 if level == "OD" else half if level == "O2" and not promotes else None
    return Casts(half, (_functions(_WHITE) | white) - black, (usual | black) - white, others)
