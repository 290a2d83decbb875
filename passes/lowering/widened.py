"""Finding the narrow numbers behind a cast, its views and its padding, so that a product can read those."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Literal, Op, Value
from graphc.passes.lowering.fields import VIEWS
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.tensor import Tensor

BYTES = (DType.int8, DType.uint8)
_NARROW = {DType.int32: BYTES, DType.float32: (*BYTES, DType.float16, DType.bfloat16)}


def _passes_on(op: Op) -> bool:
    """Whether the result has only elements of the first operand, and zeros."""
    if op.kind is prim.pad:
        fill = op.inputs[1]
        return isinstance(fill, Literal) and not any(fill.array.tobytes())
    return op.kind in VIEWS


def narrow_dtype(value: Value) -> DType | None:
    """That of the numbers which were widened to make this value."""
    while value.producer is not None and _passes_on(value.producer):
        value = value.producer.inputs[0]
    if value.producer is None or value.producer.kind is not prim.cast:
        return None
    source = value.producer.inputs[0].type.dtype
    return source if source in _NARROW.get(value.type.dtype, ()) else None


def narrowed(value: Value) -> Tensor:
    """The same views of those numbers."""
    op = value.producer
    assert op is not None
    if op.kind is prim.cast:
        return Tensor(op.inputs[0])
    source = narrowed(op.inputs[0])
    return apply(op.kind, source, *[core.scalar(0, source.dtype)] * (op.kind is prim.pad), **op.attrs)
