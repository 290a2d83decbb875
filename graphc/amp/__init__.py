"""Mixed precision: casts around ops, and loss scaling."""

from graphc.amp.casting import (
    auto_cast,
    autocast,
    get_autocast_dtype,
    is_autocast_enabled,
    is_bfloat16_supported,
    is_float16_supported,
)
from graphc.amp.decorating import decorate
from graphc.amp.scaling import GradScaler

get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype

# fmt: off
__all__ = [
    "GradScaler", "auto_cast", "autocast", "decorate", "get_autocast_cpu_dtype", "get_autocast_dtype",
    "get_autocast_gpu_dtype", "is_autocast_enabled", "is_bfloat16_supported", "is_float16_supported",
]
