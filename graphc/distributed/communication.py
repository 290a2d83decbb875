"""Collectives on tensors. In eager mode they happen at once; in a Program, in their order on every run."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from graphc.autograd.replicas import talking_to
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.ops.api import as_int
from graphc.tracing import core, world
from graphc.tracing.bind import acts_eagerly, apply, bind, eager_rules, in_dynamic_mode, rebind, snapshot
from graphc.tracing.collectives import gathered, summable, summed, taken_from
from graphc.tracing.groups import Group, as_group, team_of
from graphc.tracing.mode import using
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


def dense(tensor: object, what: str = "tensor") -> Tensor:
    if not isinstance(tensor, Tensor) or hasattr(tensor, "components"):
        raise located(DTypeError, f"{what} must be a dense Tensor, not {type(tensor).__name__}")
    return tensor


def is_outside(group: Group | None) -> bool:
    """As in Paddle, a rank may call a collective of a group that it is not in, and then does nothing."""
    return not as_group(group).is_member()


def position_in(group: Group | None, rank: int, what: str) -> int:
    known = as_group(group)
    if (position := known.get_group_rank(as_int(rank, what))) < 0:
        raise located(ArgumentError, f"{what} must be one of the ranks {known.ranks}, not {rank}")
    return position


@contextmanager
def _among(group: Group | None) -> Iterator[int]:
    """Gives the number of ranks. No gradient passes between them."""
    team = team_of(group)
    if isinstance(team, world.Subgroup) and not in_dynamic_mode():
        raise located(UnsupportedError, "a collective of a part of the job needs eager mode")
    with talking_to(team) if in_dynamic_mode() else using(grad_enabled=False):
        yield team.size


def overwrite(tensor: Tensor, result: Tensor) -> Task:
    """Give `tensor` other elements. Its gradient goes where it went before."""
    if acts_eagerly() or result.type != tensor.type:
        with using(grad_enabled=False):
            rebind(tensor, result)
    else:
        rebind(tensor, apply(prim.assign, result, tensor))
    return Task()


def fill_list(targets: list[Tensor], parts: Sequence[Tensor]) -> Task:
    """`targets` is empty, or has a tensor to assign to for each of the `parts`."""
    if not isinstance(targets, list) or not all(isinstance(item, Tensor) for item in targets):
        raise located(DTypeError, "the results need a list that is empty or holds only Tensors")
    if len(targets) not in (0, len(parts)):
        raise located(ArgumentError, f"the list must be empty or have {len(parts)} tensors, not {len(targets)}")
    if not targets and eager_rules():  # A trace passes a copy of the list, so the call must run eagerly.
        raise located(
            UnsupportedError, "a compiled function cannot fill an empty list", "hint: give it a tensor for each rank"
        )
    for target, part in zip(targets, parts, strict=False):
        overwrite(target, part)
    targets += parts[len(targets) :]
    return Task()


def _combined(tensor: Tensor, op: int, ranks: int) -> Tensor:
    if op not in list(ReduceOp):
        raise located(ArgumentError, f"op must be a ReduceOp, not {op!r}")
    if op == ReduceOp.AVG and not tensor.dtype.is_inexact:
        raise located(DTypeError, f"ReduceOp.AVG needs floating-point or complex numbers, not {tensor.dtype.label}")
    # One rank may have a 0-d tensor where another has one of shape [1].
    message = summable(core.reshape(tensor, ()) if tensor.count == 1 else tensor)
    if op in _COMBINERS:
        result = core.reduce(gathered(message, ranks), _COMBINERS[ReduceOp(op)], [0])
    else:
        result = summed(message, ranks)
    return core.reshape(core.cast(result / ranks if op == ReduceOp.AVG else result, tensor.dtype), tensor.sizes)


def all_reduce(tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by the elementwise sum, or another `ReduceOp`, of all ranks' tensors."""
    if is_outside(group):
        return Task()
    with _among(group) as ranks:
        result = _combined(dense(tensor), op, ranks)
    return overwrite(tensor, result)


def reduce(tensor: Tensor, dst: int, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True) -> Task:
    """`all_reduce`, but only the `tensor` of rank `dst` changes."""
    is_destination = position_in(group, dst, "dst") == as_group(group).rank
    return all_reduce(tensor if is_destination else snapshot(dense(tensor)), op, group)


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by that of rank `src`."""
    if is_outside(group):
        return Task()
    with _among(group) as ranks:
        result = taken_from(dense(tensor), position_in(group, src, "src"), ranks)
    return overwrite(tensor, result)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True) -> Task:
    """Put each rank's `tensor` into `tensor_list`, which is empty or has one tensor for each rank to assign to."""
    if is_outside(group):
        return Task()
    with _among(group) as ranks:
        parts = core.unbind(gathered(dense(tensor), ranks), 0)
    return fill_list(tensor_list, parts)


def barrier(group: Group | None = None) -> None:
    """Wait until every rank has come this far. In static mode too it waits at once, and records nothing."""
    if not is_outside(group):
        with using(static=None), _among(group) as ranks:
            if ranks > 1:
                bind(prim.barrier, ranks=ranks)


def wait(tensor: Tensor, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Return at once, since every collective has finished when it returns."""
    dense(tensor)
