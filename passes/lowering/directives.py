"""Ops that a back end's last passes over the Graph use to tell lowering what its kernels need."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.types import Constraints, TensorType
from graphc.tracing import core
from graphc.tracing.composite import routine
from graphc.tracing.tensor import Tensor


def _contract_type(
    sizes: Constraints, x: TensorType, y: TensorType, *, batch: int, depth: int, dtype: DType
) -> list[TensorType]:
    wide = [TensorType(dtype, operand.shape) for operand in (x, y)]
    return list(prim.contract.infer(sizes, wide, {"batch": batch, "depth": depth}, ()))


@routine("narrow_contract", _contract_type)
def narrow_contract(x: Tensor, y: Tensor, *, batch: int, depth: int, dtype: DType) -> Tensor:
    """A `contract` whose operands stay narrow in memory."""
    return core.contract(core.cast(x, dtype), core.cast(y, dtype), batch, depth)


@routine("row_major", lambda sizes, x: [x], dense=[0])
def in_row_major(x: Tensor) -> Tensor:
    """`x`, stored in the order of its axes."""
    return x
