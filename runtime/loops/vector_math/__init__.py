"""Elementary functions of float32 and float64 vectors, as inline loop IR. docs/accuracy.md gives their errors.

A lane's result depends on that lane alone, so a value has the same bits in a vector and in a scalar tail.
"""

from graphc.runtime.loops.vector_math.exponential import erf, exp, expm1, tanh
from graphc.runtime.loops.vector_math.logarithm import log, log1p, power
from graphc.runtime.loops.vector_math.trigonometric import atan2, cos, sin

__all__ = ["atan2", "cos", "erf", "exp", "expm1", "log", "log1p", "power", "sin", "tanh"]
