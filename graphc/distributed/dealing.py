"""Collectives on Python objects, and those in which each rank gets something else. They happen at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.distributed.communication import (
    ReduceOp,
    Task,
    all_reduce,
    dense,
    fill_list,
    is_outside,
    overwrite,
    position_in,
)
from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.ops.manipulation import split
from graphc.tracing import core
from graphc.tracing.bind import in_dynamic_mode, is_tracing
from graphc.tracing.groups import Group, as_group, team_of
from graphc.tracing.placement import beside
from graphc.tracing.tensor import Tensor
from graphc.tracing.world import Team


def _team(group: Group | None) -> Team:
    if is_tracing():  # `to_static` then runs the call eagerly.
        raise located(UnsupportedError, "this collective cannot be part of a compiled function")
    return team_of(group)


def _one_for_each(items: Sequence[Any] | None, group: Group | None) -> Sequence[Any]:
    count = as_group(group).nranks
    if items is None or len(items) != count:
        found = items if items is None else len(items)
        raise located(ArgumentError, f"the list must have one item for each of {count} ranks, not {found}")
    return items


def _scattered(action: str, items: Sequence[Any] | None, src: int, group: Group | None) -> Any:
    team, source = _team(group), position_in(group, src, "src")
    given = _one_for_each(items, group) if team.rank == source else [None] * team.size
    return team.deal(f"{action} from rank {src}", given)[source]


def _arrays(tensors: Sequence[Tensor] | None) -> list[Any]:
    if not in_dynamic_mode():
        raise located(UnsupportedError, "this collective needs eager mode", "hint: all_gather works in a Program")
    return [dense(tensor, "each item").host_array for tensor in tensors or ()]


def _received(array: Any) -> Tensor:
    return core.constant(array.copy())


def all_gather_object(object_list: list[Any], obj: Any, group: Group | None = None) -> None:
    """Append each rank's `obj`, which must be picklable, to `object_list`."""
    if not is_outside(group):
        object_list += _team(group).exchange("all_gather_object", obj)


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Replace the items of `object_list` by those of rank `src`."""
    if not is_outside(group):
        object_list[:] = _scattered("broadcast_object_list", [object_list] * as_group(group).nranks, src, group)


def scatter_object_list(
    out_object_list: list[Any], in_object_list: Sequence[Any] | None = None, src: int = 0, group: Group | None = None
) -> None:
    """Make `out_object_list` hold this rank's item of the `in_object_list` of rank `src`."""
    if not is_outside(group):
        out_object_list[:] = [_scattered("scatter_object_list", in_object_list, src, group)]


def scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Replace `tensor` by this rank's item of the `tensor_list` of rank `src`."""
    if is_outside(group):
        return Task()
    return overwrite(dense(tensor), _received(_scattered("scatter", _arrays(tensor_list), src, group)))


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """`all_gather`, but only the `gather_list` of rank `dst` is filled."""
    if is_outside(group):
        return Task()
    (array,), team, target = _arrays([tensor]), team_of(group), position_in(group, dst, "dst")
    arrays = team.deal(f"gather to rank {dst}", [array if rank == target else None for rank in range(team.size)])
    if team.rank != target or gather_list is None:
        return Task()
    return fill_list(gather_list, beside(tensor, list(map(_received, arrays))))


def alltoall(
    out_tensor_list: list[Tensor], in_tensor_list: Sequence[Tensor], group: Group | None = None, sync_op: bool = True
) -> Task:
    """Send each rank its item of `in_tensor_list`, and put what each sends to this one into `out_tensor_list`."""
    if is_outside(group):
        return Task()
    arrays = team_of(group).deal("alltoall", _one_for_each(_arrays(in_tensor_list), group))
    return fill_list(out_tensor_list, beside(in_tensor_list, list(map(_received, arrays))))


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """`alltoall` of the rows of `in_tensor`, in equal parts or of these sizes. Those that come replace `out_tensor`."""
    if is_outside(group):
        return Task()
    parts = list[Tensor]()
    alltoall(parts, split(dense(in_tensor, "in_tensor"), in_split_sizes or as_group(group).nranks), group)
    whole, sizes = core.concat(parts, 0), [part.sizes[0] for part in parts]
    if whole.type != dense(out_tensor, "out_tensor").type or list(out_split_sizes or sizes) != sizes:
        expected = f"{out_tensor.type}{f' in parts of {list(out_split_sizes)}' if out_split_sizes else ''}"
        raise located(ShapeError, f"the ranks have sent {whole.type} in parts of {sizes}, not {expected}")
    return overwrite(out_tensor, whole)


def reduce_scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor],
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task:
    """Replace `tensor` by the sum, or another `ReduceOp`, of this rank's item in all ranks' `tensor_list`."""
    if is_outside(group):
        return Task()
    stack = core.detach(core.stack(*map(dense, _one_for_each(tensor_list, group)), axis=0))
    all_reduce(stack, op, group)
    return overwrite(dense(tensor), core.unbind(stack, 0)[as_group(group).rank])
