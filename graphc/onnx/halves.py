"""float16 between nodes.

On a CPU, ONNX Runtime computes a run of float16 nodes in float32 and rounds where the run ends. Models rely on that:
the squares in a norm and the scores in attention often exceed 65,504.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeAlias

from onnx import defs

from graphc.graph.dtypes import DType
from graphc.onnx.definitions import type_name
from graphc.onnx.operands import Value
from graphc.tracing import core
from graphc.tracing.bind import eagerly
from graphc.tracing.folding import is_small_constant
from graphc.tracing.tensor import Tensor

# These depend on the type or the bits of an operand, or hand it to a graph or a sequence that declares its type.
# fmt: off
_ROUNDING = {
    "BitCast", "DequantizeLinear", "EyeLike", "If", "IsInf", "Loop", "Optional", "OptionalGetElement", "Range", "Scan",
    "SequenceConstruct", "SequenceInsert", "SequenceMap", "SplitToSequence",
}
# These lose nothing in float16, so a table or a cache is not widened for them. The first operand decides.
_COPYING = {
    "Cast", "CastLike", "Compress", "DepthToSpace", "Dropout", "Expand", "Flatten", "Gather", "GatherElements",
    "GatherND", "Identity", "Pad", "Reshape", "ReverseSequence", "Scatter", "ScatterElements", "ScatterND", "Shape",
    "Size", "Slice", "SpaceToDepth", "Split", "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze",
}
# fmt: on


class Half(NamedTuple):
    """A float16 value, and the float32 one that it is rounded from. Whichever no node reads is dropped."""

    rounded: Tensor
    wide: Tensor
    is_cast: bool = False  # The model itself asks for the rounding, so only arithmetic skips it.


Operand: TypeAlias = Value | Half


def rounded(x: Operand) -> Value:
    return x.rounded if isinstance(x, Half) else x


def _cast(x: Tensor, dtype: DType) -> Tensor:
    with eagerly() if is_small_constant(x) else nullcontext():
        return core.cast(x, dtype)


def _wide(x: Tensor | Half) -> Tensor:
    if isinstance(x, Half):
        return x.wide
    return _cast(x, DType.float32) if x.dtype is DType.float16 else x


def _computes_wide(operator: str, inputs: Sequence[Operand | None]) -> bool:
    computed = [isinstance(x, Half) and not x.is_cast for x in inputs]
    if operator == "Concat":
        return any(computed)
    return computed[0] if operator in _COPYING else operator not in _ROUNDING


def convert(
    operator: str,
    schema: defs.OpSchema | None,
    inputs: Sequence[Operand | None],
    build: Callable[[list[Value | None]], list[Value]],
) -> list[Operand]:
    """The results of `build`, which is given float32 in place of float16 where the operator computes."""
    operands = [None if x is None else rounded(x) for x in inputs]
    widened = set()  # The specification's names for the types, which tell the results that are float16 too.
    if _computes_wide(operator, inputs):
        for position, x in enumerate(inputs[:1] if operator == "CastLike" else inputs):
            if isinstance(x, Half) or (isinstance(x, Tensor) and x.dtype is DType.float16):
                operands[position] = _wide(x)
                widened.add(type_name(schema, "inputs", position))
    results = build(operands)
    if operator in ("Cast", "CastLike"):
        (source, *_), (result,) = operands, results
        assert isinstance(source, Tensor) and isinstance(result, Tensor)
        if result.dtype is DType.float16 and source.dtype is not DType.float16:
            return [Half(result, _cast(source, DType.float32), is_cast=not widened)]
    return [
        Half(_cast(y, DType.float16), y)
        if isinstance(y, Tensor) and y.dtype.is_float and type_name(schema, "outputs", position) in widened
        else y
        for position, y in enumerate(results)
    ]
