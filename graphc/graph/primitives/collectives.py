"""Primitives that all ranks of a job do together. `ranks` is the size of the job that the op was built for."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError
from graphc.graph.nodes import primitive
from graphc.graph.types import Constraints, TensorType

LONGEST_MESSAGE = 2**31 - 1  # MPI counts elements, and ranks, in a C int.
SENDABLE = (*(dtype for dtype in DType if dtype.is_integer), DType.float32, DType.float64)


def _require_ranks(ranks: int) -> None:
    if not 1 <= ranks <= LONGEST_MESSAGE:
        raise ArgumentError(f"a job cannot have {ranks} ranks")


def _message(sizes: Constraints, x: TensorType, ranks: int) -> TensorType:
    _require_ranks(ranks)
    if x.dtype not in SENDABLE:
        raise DTypeError(f"ranks exchange integers, float32 and float64, not {x.dtype.label}")
    sizes.at_most(x.numel, LONGEST_MESSAGE, "a collective of {} elements is too large; the limit is {}")
    return x


@primitive("all_reduce", effectful=True)
def all_reduce(sizes: Constraints, x: TensorType, *, ranks: int) -> TensorType:
    """The sum of all ranks' tensors."""
    return _message(sizes, x, ranks)


@primitive("all_gather", effectful=True)
def all_gather(sizes: Constraints, x: TensorType, *, ranks: int) -> TensorType:
    """All ranks' tensors, stacked in the order of the ranks."""
    return TensorType(x.dtype, (ranks, *_message(sizes, x, ranks).shape))


@primitive("broadcast_from", effectful=True)
def broadcast_from(sizes: Constraints, x: TensorType, *, source: int, ranks: int) -> TensorType:
    """The tensor of rank `source`."""
    if not 0 <= source < ranks:
        raise ArgumentError(f"there is no rank {source} in a job of {ranks}")
    return _message(sizes, x, ranks)


@primitive("barrier", differentiable=False, effectful=True)
def barrier(sizes: Constraints, *, ranks: int) -> list[TensorType]:
    """Wait until all ranks have come this far."""
    _require_ranks(ranks)
    return []
