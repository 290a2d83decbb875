"""Joining a job, asking for one's place in it, and making groups of its ranks."""

from __future__ import annotations

import datetime
import itertools
import os
from collections.abc import Sequence

from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.ops.api import as_int
from graphc.tracing import world
from graphc.tracing.groups import TEAMS, Group, as_group

_groups: dict[int, Group] = {}  # By id. The whole job is among them once it has been initialised.
_IDS = itertools.count(1)


def _refuse_nccl(nccl_config: object) -> None:
    if nccl_config is not None:
        raise located(UnsupportedError, "nccl_config is not supported")


def init_parallel_env(nccl_config: None = None) -> Group:
    """Join the MPI job that started this process; without one, be a job of one rank. A second call changes nothing.

    From then on an uncaught exception ends the whole job, and the ranks on a machine share its cores.
    """
    _refuse_nccl(nccl_config)
    world.join()
    return _groups.setdefault(0, as_group(None))


def is_available() -> bool:
    """True: a job of one rank needs nothing, and a larger one says what to install."""
    return True


def is_initialized() -> bool:
    """Whether `init_parallel_env` or `fleet.init` has been called, and `destroy_process_group` not since."""
    return 0 in _groups


def get_backend(group: Group | None = None) -> str:
    """The transport of every group, which is "MPI"."""
    as_group(group)
    return "MPI"


def get_rank(group: Group | None = None) -> int:
    """This process's number in the job or the group, from 0, or -1 outside it. Under a launcher, this joins the job."""
    return as_group(group).rank


def get_world_size(group: Group | None = None) -> int:
    """How many processes the job or the group has. Under a launcher, this joins the job."""
    return as_group(group).nranks


class ParallelEnv:
    """This process's `rank` (or `local_rank`) in the job, and the job's `world_size` (or `nranks`).

    Its `device_id` is 0. MPI needs no endpoints, so they are empty unless Paddle's variables name some.
    """

    device_id = dev_id = 0
    device_type = ""
    nrings = 1

    def __init__(self) -> None:
        self.rank, self.world_size = self.local_rank, self.nranks = world.rank_and_size()
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")


def new_group(
    ranks: Sequence[int] | None = None,
    backend: str | None = None,
    timeout: datetime.timedelta = datetime.timedelta(minutes=30),
    nccl_comm_init_option: int = 0,
    nccl_config: None = None,
) -> Group:
    """A group of these ranks, by default all, for the `group=` of collectives. Each of them must call it.

    A collective of a part of the job works in eager mode, and ends the job after waiting for `timeout`.
    """
    _refuse_nccl(nccl_config)
    job = world.join()
    members = sorted(as_int(rank, "a rank") for rank in (range(job.size) if ranks is None else ranks))
    if not members or len(set(members) & set(range(job.size))) < len(members):
        raise located(ArgumentError, f"a group needs distinct ranks from 0 to {job.size - 1}, not {members}")
    group = Group(members.index(job.rank) if job.rank in members else -1, next(_IDS), members)
    if group.is_member() and 1 < len(members) < job.size:
        TEAMS[group.id] = world.Subgroup(members, timeout.total_seconds())
    _groups[group.id] = group
    return group


def get_group(id: int = 0) -> Group | None:
    """The group that has this `id`, or None. The whole job has 0."""
    return as_group(None) if id == 0 else _groups.get(id)


def destroy_process_group(group: Group | None = None) -> None:
    """Make `get_group` forget one group, or all. The job itself lasts until its processes exit."""
    for id in list(_groups) if group is None else [as_group(group).id]:
        _groups.pop(id, None)
