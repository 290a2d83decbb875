"""Starting the ranks of a job on this machine, for `launch` and `spawn`."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from graphc.graph.errors import ArgumentError, located
from graphc.tracing import world


def count_devices(devices: str | None) -> int | None:
    """A script that names two GPUs gets two ranks."""
    return len(devices.split(",")) if devices else None


def command(count: int, devices: str | None, entry: Callable[..., None], module: str, *arguments: str) -> list[str]:
    """What makes each of `count` ranks join, and then call `entry`, a function of `module`, with these arguments."""
    if count < 1:
        raise located(ArgumentError, f"a job needs at least one process, not {count}")
    steps = [
        *[f"import os; os.environ['FLAGS_selected_gpus'] = {devices!r}"] * bool(devices),
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r})",
        *["import graphc.as_paddle"] * ("graphc.as_paddle" in sys.modules),
        f"import {__name__} as starting, {module} as module",
        f"starting.join(); module.{entry.__name__}(*sys.argv[1:])",
    ]
    rank = [sys.executable, "-u", "-c", "; ".join(steps), *arguments]
    return rank if count == 1 else [_mpiexec(), "-n", str(count), *rank]


def _mpiexec() -> str:
    """The environment's own comes first, since it belongs to the MPI that mpi4py loads."""
    found = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if found is None:
        raise FileNotFoundError("a job of several ranks needs mpiexec: pip install mpi4py mpich")
    return found


def join() -> None:
    """Before any of the user's code, so that its first failure already ends the job. Scripts read these variables."""
    job = world.join()
    for name in ("TRAINER_ID", "GLOBAL_RANK", "LOCAL_RANK", "RANK_IN_NODE"):
        os.environ[f"PADDLE_{name}"] = str(job.rank)
    for name in ("TRAINERS_NUM", "GLOBAL_SIZE", "LOCAL_SIZE"):
        os.environ[f"PADDLE_{name}"] = str(job.size)
