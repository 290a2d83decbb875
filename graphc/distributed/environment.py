"""Joining a job, and asking for one's place in it."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.errors import UnsupportedError, located
from graphc.tracing import world


class Group(NamedTuple):
    """All ranks of the job, which is the only group there is."""

    rank: int
    nranks: int

    @property
    def world_size(self) -> int:
        return self.nranks


def require_whole_job(group: object) -> None:
    if group is not None and not isinstance(group, Group):
        raise located(UnsupportedError, f"group must be None or what init_parallel_env returns, not {group!r}")


def init_parallel_env(nccl_config: None = None) -> Group:
    """Join the MPI job that started this process; without one, be a job of one rank. A second call changes nothing.

    From then on an uncaught exception ends the whole job, and the ranks on a machine share its cores.
    """
    if nccl_config is not None:
        raise located(UnsupportedError, "nccl_config is not supported")
    job = world.join()
    return Group(job.rank, job.size)


def is_initialized() -> bool:
    """Whether this process has joined a job."""
    return world.joined() is not None


def get_rank(group: Group | None = None) -> int:
    """This process's number in the job, from 0. Under a launcher, this joins the job if that has not happened yet."""
    require_whole_job(group)
    return world.rank_and_size()[0]


def get_world_size(group: Group | None = None) -> int:
    """How many processes the job has. Under a launcher, this joins the job if that has not happened yet."""
    require_whole_job(group)
    return world.rank_and_size()[1]
