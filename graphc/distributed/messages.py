"""Messages from one rank to another. Those of a group arrive in the order in which they were sent."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from graphc.distributed.communication import Task, dense, is_outside, overwrite, position_in
from graphc.graph.errors import ArgumentError, ShapeError, UnsupportedError, located
from graphc.tracing import core, world
from graphc.tracing.bind import in_dynamic_mode
from graphc.tracing.groups import Group, as_group
from graphc.tracing.tensor import Tensor


class _Receipt(Task):
    """A message that is due. `deliver` gets it when it is waited for, or when a later one of its sender is."""

    def __init__(self, source: int, group: Group | None, deliver: Callable[[Any], object]) -> None:
        self._source, self._channel, self._deliver = source, _channel(group, source, "src"), deliver
        self._queue = _due.setdefault((source, self._channel), [])
        self._queue.append(self)

    def is_completed(self) -> bool:
        while self in self._queue and (message := world.join().arrived(self._source, self._channel)):
            self._queue.pop(0)._deliver(message.recv())
        return self not in self._queue

    def wait(self) -> bool:
        world.join().wait_for(self.is_completed, [self._source])
        return True


_due: dict[tuple[int, int], list[_Receipt]] = {}


def _channel(group: Group | None, peer: int, what: str) -> int:
    if not in_dynamic_mode():
        raise located(UnsupportedError, "a message between two ranks needs eager mode")
    if position_in(group, peer, what) == as_group(group).rank:
        raise located(ArgumentError, f"{what} must be another rank than this one, {peer}")
    return as_group(group).id


def send_object_list(
    object_list: list[Any], dst: int | None = None, group: Group | None = None, dst_in_group: int | None = None
) -> None:
    """Send picklable objects to rank `dst`, or to the group's rank at the position `dst_in_group`."""
    if not is_outside(group):
        peer = _peer(group, dst, dst_in_group, "dst")
        world.join().post(list(object_list), peer, _channel(group, peer, "dst"))


def recv_object_list(
    object_list: list[Any], src: int | None = None, group: Group | None = None, src_in_group: int | None = None
) -> None:
    """Replace the items of `object_list` by those that rank `src` sends."""

    def deliver(items: Any) -> None:
        object_list[:] = items

    if not is_outside(group):
        _Receipt(_peer(group, src, src_in_group, "src"), group, deliver).wait()


def _peer(group: Group | None, rank: int | None, position: int | None, what: str) -> int:
    if rank is not None and position is not None:
        raise located(ArgumentError, f"pass {what} or {what}_in_group, not both")
    return rank or 0 if position is None else as_group(group).ranks[position]


def send(tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Send a copy of `tensor` to rank `dst`. It does not wait for that rank."""
    if not is_outside(group):
        channel = _channel(group, dst, "dst")
        world.join().post(dense(tensor).host_array, dst, channel)
    return Task()


def recv(tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor` by the next that rank `src` sends: now, or without `sync_op` by the end of the task's `wait`."""

    def deliver(array: Any) -> None:
        found = core.constant(array) if hasattr(array, "dtype") else None
        if found is None or found.dtype is not tensor.dtype or found.count != tensor.count:
            sent = "objects" if found is None else found.type
            raise located(ShapeError, f"rank {src} has sent {sent}, which does not fit {tensor.type}")
        overwrite(tensor, core.reshape(found, tensor.sizes))

    dense(tensor)
    task = Task() if is_outside(group) else _Receipt(src, group, deliver)
    if sync_op:
        task.wait()
    return task


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task:
    """The same as `send`."""
    return send(tensor, dst, group)


def irecv(tensor: Tensor, src: int | None = None, group: Group | None = None) -> Task:
    """`recv`, which is done once the task's `wait` has returned."""
    return recv(tensor, src or 0, group, sync_op=False)


@dataclasses.dataclass
class P2POp:
    """An `isend` or an `irecv` for `batch_isend_irecv`."""

    op: Callable[[Tensor, int, Group | None], Task]
    tensor: Tensor
    peer: int
    group: Group | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Start each, and give their tasks."""
    return [each.op(each.tensor, each.peer, each.group) for each in p2p_op_list]
