"""This process's place in an MPI job, and the ways in which a job ends when one of its ranks goes wrong.

Every collective, in Python or in compiled code, starts with a roll call in which the ranks compare what they are about
to do. A rank that exits answers one too. So ranks that are out of step get a message, where MPI alone would hang or
mix up their data.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
import traceback
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import numpy as np

from graphc.graph.errors import ArgumentError, located
from graphc.utils import threads

T = TypeVar("T")

SIGNATURE_FACTOR = 1_000_003
_LAUNCHER_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK")  # How mpiexec and schedulers tell MPI that there is a job.
# SLURM_NTASKS is not among them, since a batch script, which runs once, has it too.
_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "PADDLE_TRAINERS_NUM", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_SECONDS_TO_FORWARD_OUTPUT = 0.2  # On an abort, mpiexec drops what it has not read from a rank yet.


def _announced_tasks() -> str | None:
    """The setting by which a launcher says that it started several processes."""
    counts = {variable: os.environ.get(variable, "") for variable in _TASK_COUNTS}
    return next((f"{name}={count}" for name, count in counts.items() if count.isdecimal() and int(count) > 1), None)


def signature(action: str, shape: Sequence[int] = ()) -> int:
    """What a rank answers in a roll call, as a uint64. Compiled code folds in its run-time sizes in the same way."""
    code = zlib.crc32(action.encode())
    for size in shape:
        code = (code * SIGNATURE_FACTOR + size) % 2**64
    return code


class World:
    """All ranks of the job. `comm` is a communicator of graphc's own, so users may call mpi4py beside it."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # The second is mpi4py's, if it finds no MPI library.
            raise ImportError(
                "graphc.distributed needs mpi4py and an MPI library: in a clone of graphc, pip install '.[mpi]', "
                "and pip install mpich unless the machine has an MPI of its own"
            ) from error
        self.mpi: Any = MPI
        self.comm: Any = MPI.COMM_WORLD.Dup()
        self.comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)  # Compiled code does not look at return codes.
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self._require_all_tasks()
        self.token: str = self.comm.bcast(os.urandom(8).hex())  # Tells this job's files from an earlier one's.
        self._process, self._report = os.getpid(), sys.excepthook
        if self.size > 1:
            sys.excepthook = self._end_on_exception
            atexit.register(self._leave)
            self._share_cores()

    def _require_all_tasks(self) -> None:
        if self.size == 1 and (announced := _announced_tasks()):
            raise located(
                ArgumentError,
                f"this is one of several tasks ({announced}), but MPI sees it as alone, so each would train by itself",
                "hint: start the job with mpiexec of mpi4py's MPI, or with srun --mpi=pmix or --mpi=pmi2",
                "hint: for tasks that are meant to be independent, unset that variable",
            )

    def _share_cores(self) -> None:
        """Each core is divided among the ranks that may run on it, whether or not the launcher has bound them."""
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
        machine = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        users = Counter(core for theirs in machine.allgather(cores) for core in theirs)
        machine.Free()
        share = threads.requested_threads() or max(1, threads.usable_cpus() // max(users[core] for core in cores))
        os.environ["GRAPHC_NUM_THREADS"] = str(share)
        threads.limit_blas(share, numpys_too=True)

    def require_size(self, ranks: int) -> None:
        if ranks != self.size:
            raise located(ArgumentError, f"the Program was built for {ranks} ranks, but this job has {self.size}")

    def _in_step(self, action: str, shape: Sequence[int] = ()) -> bool:
        code = np.array([signature(action, shape)], np.uint64).view(np.int64)
        extremes = np.concatenate([code, ~code])
        self.comm.Allreduce(self.mpi.IN_PLACE, extremes, self.mpi.MAX)
        return bool(extremes[0] == ~extremes[1])

    def roll_call(self, action: str, shape: Sequence[int] = ()) -> None:
        """Wait for all ranks, and raise on each of them unless all are about to do this."""
        if not self._in_step(action, shape):
            raise located(ArgumentError, *self.disagreement(action, shape))

    def disagreement(self, action: str, shape: Sequence[int] = ()) -> list[str]:
        """What the ranks were about to do. All of them call this after a roll call that failed."""
        first_ranks: dict[str, int] = {}
        for rank, theirs in enumerate(self.comm.allgather(f"{action}{list(shape) or ''}")):
            first_ranks.setdefault(theirs, rank)
        lines = [f"rank {rank}: {theirs}" for theirs, rank in first_ranks.items()]
        return ["the ranks are out of step; all must do the same collectives in the same order", *lines]

    def exchange(self, action: str, item: T) -> list[T]:
        """Every rank's Python object."""
        self.roll_call(action)
        return list(self.comm.allgather(item))

    def abort(self, *lines: str) -> NoReturn:
        """End every rank of the job."""
        with suppress(OSError, ValueError):  # A closed stream must not keep the job alive.
            sys.stderr.write(f"graphc: rank {self.rank} of {self.size} ends the job: " + "\n  ".join(lines) + "\n")
            sys.stderr.flush()
            sys.stdout.flush()
        time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
        self.mpi.COMM_WORLD.Abort(1)
        os._exit(1)  # MPI may return before the launcher has ended this process.

    def _is_member(self) -> bool:
        """A forked child inherits the hooks, but is no rank."""
        return os.getpid() == self._process and not self.mpi.Is_finalized()

    def _end_on_exception(self, kind: type[BaseException], error: BaseException, trace: Any) -> None:
        try:
            self._report(kind, error, trace)
        finally:
            if self._is_member():
                self.abort(traceback.format_exception_only(error)[0].partition("\n")[0])

    def _leave(self) -> None:
        action = "exit, at the end of its script or by sys.exit"
        if self._is_member() and not self._in_step(action):
            self.abort(*self.disagreement(action))


_world: World | None = None


def join() -> World:
    """The job, which is joined on the first call. Without a launcher it has this process alone."""
    global _world
    _world = _world or World()
    return _world


def joined() -> World | None:
    return _world


def rank_and_size() -> tuple[int, int]:
    """A process that no launcher started needs no MPI to know these."""
    if _world is None and not (_announced_tasks() or any(variable in os.environ for variable in _LAUNCHER_VARIABLES)):
        return 0, 1
    return join().rank, join().size
