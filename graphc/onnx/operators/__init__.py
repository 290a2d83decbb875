"""The converters, by topic. Importing a module registers its own."""

from graphc.onnx.operators import (  # noqa: F401
    control,
    creation,
    elementwise,
    indexing,
    normalization,
    recurrent,
    reductions,
    resampling,
    shapes,
    windows,
)
from graphc.onnx.operators.registry import CONVERTERS

__all__ = ["CONVERTERS"]
