"""The groups of ranks that users name in collectives."""

from __future__ import annotations

from dataclasses import dataclass

from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.tracing import world

TEAMS: dict[int, world.Team] = {}  # By the id of a group of several ranks that has this one, and is not the whole job.


@dataclass
class Group:
    """Some ranks of the job, or all. `rank` is this process's position among them, or -1."""

    rank: int
    id: int
    ranks: list[int]

    @property
    def nranks(self) -> int:
        return len(self.ranks)

    world_size = nranks

    @property
    def process_group(self) -> Group:
        """Itself. In Paddle, it is a second object that `DataParallel` takes too."""
        return self

    def is_member(self) -> bool:
        return self.rank >= 0

    def get_group_rank(self, rank: int) -> int:
        """The position in the group of this rank of the job, or -1."""
        return self.ranks.index(rank) if rank in self.ranks else -1


def as_group(group: object) -> Group:
    """None is the whole job."""
    if group is None:
        rank, size = world.rank_and_size()
        return Group(rank, 0, list(range(size)))
    if not isinstance(group, Group):
        raise located(DTypeError, f"group must be None or what new_group returns, not {group!r}")
    return group


def team_of(group: object) -> world.Team:
    known = as_group(group)
    if not known.is_member():
        raise located(ArgumentError, f"rank {world.join().rank} is not in the group {known.ranks}")
    return world.Team() if known.nranks == 1 else TEAMS.get(known.id) or world.join()
