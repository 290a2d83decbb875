"""The converters of Paddle's ops, under the names and with the operands that they have in the newer format."""

from graphc.paddle_models.operators import (  # noqa: F401
    arrays,
    control,
    creation,
    detection,
    elementwise,
    networks,
    quantized,
    recurrent,
    reductions,
    sequences,
    shapes,
)
from graphc.paddle_models.operators.registry import CONVERTERS

__all__ = ["CONVERTERS"]
