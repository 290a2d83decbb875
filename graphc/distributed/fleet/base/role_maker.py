"""Who a process is. Every one is a worker, and MPI knows its number."""

from __future__ import annotations

import enum
import os
from typing import Any

from graphc.distributed.environment import get_rank, get_world_size
from graphc.distributed.left_out import SERVERS
from graphc.graph.errors import ArgumentError, located
from graphc.utils.left_out import refuse


class Role(enum.IntEnum):
    """What a process does. Only workers can run."""

    WORKER = 1
    SERVER = 2
    HETER_WORKER = 3
    ALL = 4
    COORDINATOR = 5


class PaddleCloudRoleMaker:
    """The role that the launcher gave this process."""

    def __init__(self, is_collective: bool = False, **kwargs: Any) -> None:
        self._is_collective, self._settings = is_collective, kwargs

    def _worker_index(self) -> int:
        return get_rank()

    def _worker_num(self) -> int:
        return get_world_size()

    def _require_collective(self) -> None:
        if not self._is_collective and os.environ.get("PADDLE_PSERVERS_IP_PORT_LIST"):
            refuse("PADDLE_PSERVERS_IP_PORT_LIST", SERVERS)


class UserDefinedRoleMaker(PaddleCloudRoleMaker):
    """A role that the script states. Its `current_id` and `worker_num` must be those of the job."""

    def __init__(self, is_collective: bool = False, init_gloo: bool = False, **kwargs: Any) -> None:
        super().__init__(is_collective, **kwargs)

    def _require_collective(self) -> None:
        if self._settings.get("role", Role.WORKER) != Role.WORKER or self._settings.get("server_endpoints"):
            refuse("this role maker", SERVERS)
        for name, actual in {"current_id": get_rank(), "worker_num": get_world_size()}.items():
            if self._settings.get(name, actual) != actual:
                raise located(ArgumentError, f"{name} is {self._settings[name]}, but in this job it is {actual}")
