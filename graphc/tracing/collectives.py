"""The collective primitives: their meaning in mpi4py, their derivatives, and their use on tensors of any dtype."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.nodes import OpKind
from graphc.tracing import core, world
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import VJP
from graphc.tracing.precision import working_dtype
from graphc.tracing.reference import REFERENCE
from graphc.tracing.tensor import Tensor


def action_of(kind: OpKind, dtype: DType, source: int | None = None) -> str:
    """How a collective announces itself in a roll call."""
    return kind.name + ("" if source is None else f" rank {source}") + f" of {dtype.label}"


def _ready(ranks: int, action: str, shape: tuple[int, ...] = ()) -> world.Team:
    job = world.current_team()
    job.require_size(ranks)
    job.roll_call(action, shape)
    return job


def _all_reduce(x: Array, *, ranks: int) -> Array:
    job, result = _ready(ranks, action_of(prim.all_reduce, DType[x.dtype.name]), x.shape), np.array(x, order="C")
    job.comm.Allreduce(job.mpi.IN_PLACE, result, job.mpi.SUM)
    return result


def _all_gather(x: Array, *, ranks: int) -> Array:
    job = _ready(ranks, action_of(prim.all_gather, DType[x.dtype.name]), x.shape)
    result = np.empty((ranks, *x.shape), x.dtype)
    result[job.rank] = x
    job.comm.Allgather(job.mpi.IN_PLACE, result)
    return result


def _broadcast_from(x: Array, *, source: int, ranks: int) -> Array:
    result = np.array(x, order="C")
    _ready(ranks, action_of(prim.broadcast_from, DType[x.dtype.name], source), x.shape).comm.Bcast(result, source)
    return result


def _barrier(*, ranks: int) -> list[Array]:
    _ready(ranks, prim.barrier.name)  # A roll call already waits for every rank.
    return []


REFERENCE.update(
    {
        prim.all_reduce: _all_reduce,
        prim.all_gather: _all_gather,
        prim.broadcast_from: _broadcast_from,
        prim.barrier: _barrier,
    }
)


def _own_rank() -> Tensor:
    return core.scalar(world.join().rank, DType.int64)


# These differentiate the sum of all ranks' losses, which is what averaging the parameters' gradients goes on to do.
VJP.update(
    {
        prim.all_reduce: lambda grad, out, x, ranks: [summed(grad, ranks)],
        prim.all_gather: lambda grad, out, x, ranks: [core.gather(summed(grad, ranks), _own_rank())],
        prim.broadcast_from: lambda grad, out, x, source, ranks: [
            select(_own_rank() == source, summed(grad, ranks), core.zeros_like(grad))
        ],
    }
)


def summable(x: Tensor) -> Tensor:
    """The same numbers in a dtype that MPI can add."""
    return core.cast(x, DType.int32 if x.dtype is DType.bool else working_dtype(x.dtype))


def _sent(x: Tensor, collective: Callable[[Tensor], Tensor]) -> Tensor:
    if not x.dtype.is_complex:
        return core.cast(collective(summable(x)), x.dtype)
    parts = [core.insert_axes(apply(part, x), [x.ndim]) for part in (prim.real, prim.imag)]
    pairs = collective(core.concat(parts, x.ndim))
    parts = [core.reshape(core.slice_axis(pairs, pairs.ndim - 1, k, 1), pairs.sizes[:-1]) for k in (0, 1)]
    return apply(prim.complex_, *parts)


def summed(x: Tensor, ranks: int) -> Tensor:
    return x if ranks == 1 else _sent(x, lambda message: apply(prim.all_reduce, message, ranks=ranks))


def gathered(x: Tensor, ranks: int) -> Tensor:
    if ranks == 1:
        return core.insert_axes(x, [0])
    return _sent(x, lambda message: apply(prim.all_gather, message, ranks=ranks))


def taken_from(x: Tensor, source: int, ranks: int) -> Tensor:
    if (source, ranks) == (0, 1):
        return x
    return _sent(x, lambda message: apply(prim.broadcast_from, message, source=source, ranks=ranks))
