"""Collectives on tensors. In eager mode they happen at once; in a Program, in their order on every run."""

from __future__ import annotations

import enum

from graphc.distributed.environment import Group, require_whole_job
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.ops.api import as_int
from graphc.tracing import core, world
from graphc.tracing.bind import bind, rebind
from graphc.tracing.collectives import gathered, summable, summed, taken_from
from graphc.tracing.mode import mode, using
from graphc.tracing.tensor import Tensor


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the ranks' tensors."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


# These gather and then reduce: MPI's own lose NaNs, and would multiply a complex number's parts one by one.
_COMBINERS = {ReduceOp.MAX: "max", ReduceOp.MIN: "min", ReduceOp.PROD: "mul"}


class Task:
    """What a collective returns. Whatever `sync_op` says, there is nothing left to wait for."""

    def wait(self) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def _ranks(tensor: Tensor, group: Group | None) -> int:
    require_whole_job(group)
    if not isinstance(tensor, Tensor) or hasattr(tensor, "components"):
        raise located(DTypeError, f"tensor must be a dense Tensor, not {type(tensor).__name__}")
    return world.join().size


def _assign(tensor: Tensor, result: Tensor) -> Task:
    is_leaf = tensor.is_eager and tensor.value.producer is None and not tensor.stop_gradient
    with using(grad_enabled=mode.grad_enabled and not is_leaf):
        rebind(tensor, core.detach(result) if is_leaf else result)
    return Task()


def all_reduce(tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by the elementwise sum, or another `ReduceOp`, of all ranks' tensors."""
    ranks = _ranks(tensor, group)
    if op not in list(ReduceOp):
        raise located(ArgumentError, f"op must be a ReduceOp, not {op!r}")
    if op == ReduceOp.AVG and not tensor.dtype.is_inexact:
        raise located(DTypeError, f"ReduceOp.AVG needs floating-point or complex numbers, not {tensor.dtype.name}")
    if op in _COMBINERS:
        result = core.reduce(gathered(summable(tensor), ranks), _COMBINERS[ReduceOp(op)], [0])
    else:
        result = summed(summable(tensor), ranks)
    return _assign(tensor, core.cast(result / ranks if op == ReduceOp.AVG else result, tensor.dtype))


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by that of rank `src`."""
    ranks = _ranks(tensor, group)
    return _assign(tensor, taken_from(tensor, as_int(src, "src"), ranks))


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True) -> Task:
    """Put each rank's `tensor` into `tensor_list`, which is empty or has one tensor for each rank to assign to."""
    ranks = _ranks(tensor, group)
    if not isinstance(tensor_list, list) or not all(isinstance(item, Tensor) for item in tensor_list):
        raise located(DTypeError, "tensor_list must be a list, and hold only Tensors")
    if len(tensor_list) not in (0, ranks):
        raise located(ArgumentError, f"tensor_list must be empty or have {ranks} tensors, not {len(tensor_list)}")
    stack = gathered(tensor, ranks)
    parts = [core.reshape(core.slice_axis(stack, 0, rank, 1), tensor.sizes) for rank in range(ranks)]
    for target, part in zip(tensor_list, parts, strict=False):
        _assign(target, part)
    tensor_list += parts[len(tensor_list) :]
    return Task()


def barrier(group: Group | None = None) -> None:
    """Wait until every rank has come this far. In static mode too it waits at once, and records nothing."""
    require_whole_job(group)
    with using(static=None):
        bind(prim.barrier, ranks=world.join().size)
