"""`fleet.util`: collectives on arrays, which happen at once in either mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from graphc.distributed.communication import barrier
from graphc.distributed.left_out import SERVERS
from graphc.graph.errors import ArgumentError, located
from graphc.tracing import world
from graphc.utils.left_out import refuse

T = TypeVar("T")


def _require_workers(comm_world: str) -> None:
    if comm_world not in ("worker", "all"):
        refuse(f"comm_world={comm_world!r}", SERVERS)


class UtilBase:
    """The class of `fleet.util`."""

    def all_gather(self, input: T, comm_world: str = "worker") -> list[T]:
        """Every rank's number or array."""
        _require_workers(comm_world)
        return world.join().exchange("fleet.util.all_gather", input)

    def all_reduce(self, input: Any, mode: str = "sum", comm_world: str = "worker") -> Any:
        """The elementwise "sum", "min" or "max" of all ranks' arrays."""
        if mode not in ("sum", "min", "max"):
            raise located(ArgumentError, f"mode must be 'sum', 'min' or 'max', not {mode!r}")
        return getattr(np, mode)(self.all_gather(np.asarray(input), comm_world), axis=0)

    def barrier(self, comm_world: str = "worker") -> None:
        """Wait until every rank has come this far."""
        _require_workers(comm_world)
        barrier()

    def get_file_shard(self, files: Sequence[str]) -> list[str]:
        """This rank's run of the files. The first ranks get one more where they do not divide evenly."""
        rank, size = world.rank_and_size()
        return [files[position] for position in np.array_split(range(len(files)), size)[rank]]

    def print_on_rank(self, message: object, rank_id: int) -> None:
        """Print on one rank only."""
        if world.rank_and_size()[0] == rank_id:
            print(message)
