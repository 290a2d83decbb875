"""The converters, by topic. Importing a module registers its own."""

from graphc.onnx.operators import (  # noqa: F401
    control,
    creation,
    detection,
    elementwise,
    fused,
    fused_attention,
    fused_decoding,
    indexing,
    normalization,
    quantized,
    quantized_blocks,
    recurrent,
    reductions,
    resampling,
    sampling,
    sequences,
    shapes,
    signals,
    softmax,
    windows,
)
from graphc.onnx.operators.registry import CONVERTERS

__all__ = ["CONVERTERS"]
