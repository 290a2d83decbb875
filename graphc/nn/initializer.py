"""What parameters start as: pass one of these in a `ParamAttr`."""

from graphc.framework.initializers import (
    Assign,
    Constant,
    Initializer,
    KaimingNormal,
    KaimingUniform,
    Normal,
    TruncatedNormal,
    Uniform,
    XavierNormal,
    XavierUniform,
    calculate_gain,
)
from graphc.framework.parameter import set_global_initializer

# fmt: off
__all__ = [
    "Assign", "Constant", "Initializer", "KaimingNormal", "KaimingUniform", "Normal", "TruncatedNormal", "Uniform",
    "XavierNormal", "XavierUniform", "calculate_gain", "set_global_initializer",
]
