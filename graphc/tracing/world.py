"""This process's place in an MPI job, and the ways in which a job ends when one of its ranks goes wrong.

Every collective, in Python or in compiled code, starts with a roll call in which the ranks compare what they are about
to do. A rank that exits answers one too. So ranks that are out of step get a message, where MPI alone would hang or
mix up their data.
"""

from __future__ import annotations

import atexit
import functools
import math
import os
import sys
import time
import traceback
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NoReturn, TypeVar

import numpy as np

from graphc.graph.errors import ArgumentError, located
from graphc.tracing.mode import Settings
from graphc.utils import threads

T = TypeVar("T")

SIGNATURE_FACTOR = 1_000_003
_LAUNCHER_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK")  # How mpiexec and schedulers tell MPI that there is a job.
# SLURM_NTASKS is not among them, since a batch script, which runs once, has it too.
_TASK_COUNTS = ("SLURM_STEP_NUM_TASKS", "PADDLE_TRAINERS_NUM", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_PARENTS_PLACE = "GRAPHC_RANK_AND_SIZE"  # For a process that a rank starts, which must not try to join.
_SECONDS_TO_FORWARD_OUTPUT = 0.2  # On an abort, mpiexec drops what it has not read from a rank yet.
_SECONDS_OF_GRACE = 2.0  # What a rank sent before it left may still be on its way.
_LEFT = 1  # The tag of the message by which a rank says that it exits. Those of users have larger ones.


def _announced_tasks() -> str | None:
    """The setting by which a launcher says that it started several processes."""
    counts = {variable: os.environ.get(variable, "") for variable in _TASK_COUNTS}
    return next((f"{name}={count}" for name, count in counts.items() if count.isdecimal() and int(count) > 1), None)


def is_launched() -> bool:
    """Whether this process may be one of several. Any other needs no MPI."""
    return bool(_announced_tasks()) or any(variable in os.environ for variable in _LAUNCHER_VARIABLES)


def signature(action: str, shape: Sequence[int] = ()) -> int:
    """What a rank answers in a roll call, as a uint64. Compiled code folds in its run-time sizes in the same way."""
    code = zlib.crc32(action.encode())
    for size in shape:
        code = (code * SIGNATURE_FACTOR + size) % 2**64
    return code


class Team:
    """Ranks that do collectives together. By itself it is a single rank, which has nobody to talk to."""

    rank, size = 0, 1
    comm: Any

    @functools.cached_property
    def mpi(self) -> Any:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # The second is mpi4py's, if it finds no MPI library.
            raise ImportError(
                "a job of several ranks needs mpi4py and an MPI library: in a clone of graphc, pip install '.[mpi]', "
                "and pip install mpich unless the machine has an MPI of its own"
            ) from error
        return MPI

    def require_size(self, ranks: int) -> None:
        if ranks != self.size:
            raise located(ArgumentError, f"the Program was built for {ranks} ranks, but this job has {self.size}")

    def _in_step(self, action: str, shape: Sequence[int] = ()) -> bool:
        code = np.array([signature(action, shape)], np.uint64).view(np.int64)
        extremes = np.concatenate([code, ~code])
        self._take_largest(extremes)
        return bool(extremes[0] == ~extremes[1])

    def _take_largest(self, numbers: Any) -> None:
        self.comm.Allreduce(self.mpi.IN_PLACE, numbers, self.mpi.MAX)

    def roll_call(self, action: str, shape: Sequence[int] = ()) -> None:
        """Wait for all ranks, and raise on each of them unless all are about to do this."""
        if self.size > 1 and not self._in_step(action, shape):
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
        return list(self.comm.allgather(item)) if self.size > 1 else [item]

    def deal(self, action: str, items: Sequence[T]) -> list[T]:
        """Hand each rank its item, and return the one that each has for this rank."""
        self.roll_call(action)
        return list(self.comm.alltoall(items) if self.size > 1 else items)


class World(Team):
    """All ranks of the job. `comm` is a communicator of graphc's own, so users may call mpi4py beside it."""

    def __init__(self) -> None:
        if is_launched() or "mpi4py.MPI" in sys.modules:
            self.rank, self.size = self.comm.rank, self.comm.size
        self._require_all_tasks()
        self._posted: list[Any] = []  # The requests of messages that may still be on their way.
        self._process, self._report = os.getpid(), sys.excepthook
        if self.size > 1:
            self.token: str = self.comm.bcast(os.urandom(8).hex())  # Tells this job's files from an earlier one's.
            sys.excepthook = self._end_on_exception
            atexit.register(self._leave)
            self._share_cores()
            os.environ[_PARENTS_PLACE] = f"{self.rank} {self.size}"

    @functools.cached_property
    def comm(self) -> Any:
        comm = self.mpi.COMM_WORLD.Dup()
        comm.Set_errhandler(self.mpi.ERRORS_ARE_FATAL)  # Compiled code does not look at return codes.
        return comm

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

    def wait_for(self, is_done: Callable[[], bool], ranks: Sequence[int], seconds: float = math.inf) -> None:
        """Wait for something that only these ranks have a part in, and end the job if it cannot come any more."""
        deadline, reason = time.monotonic() + seconds, f"the ranks {list(ranks)} have not all come in {seconds:g} s"
        while not is_done():
            gone = next((rank for rank in ranks if self.comm.Iprobe(rank, _LEFT)), None)
            if gone is not None and deadline > time.monotonic() + _SECONDS_OF_GRACE:
                deadline, reason = time.monotonic() + _SECONDS_OF_GRACE, f"it waits for rank {gone}, which has exited"
            if time.monotonic() > deadline:
                self.abort(reason)
            time.sleep(0)

    def post(self, item: object, rank: int, channel: int) -> None:
        """Send a copy of a Python object, without waiting for the receiver."""
        self._posted = [request for request in self._posted if not request.Test()]
        self._posted.append(self.comm.isend(item, rank, _LEFT + 1 + channel))

    def arrived(self, rank: int, channel: int) -> Any:
        """The next message that this rank has posted, whose `recv` gives the object, or None."""
        return self.comm.improbe(rank, _LEFT + 1 + channel)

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
        if not self._is_member():
            return
        action, others = "exit, at the end of its script or by sys.exit", set(range(self.size)) - {self.rank}
        notices = [self.comm.isend(None, rank, _LEFT) for rank in others]  # For those that wait in a subgroup.
        if not self._in_step(action):
            self.abort(*self.disagreement(action))
        for rank in others:
            self.comm.recv(source=rank, tag=_LEFT)
        deadline = time.monotonic() + _SECONDS_OF_GRACE
        while not self.mpi.Request.Testall(self._posted):
            if time.monotonic() > deadline:  # Every rank has come to its end, so none will take it.
                self.abort("a message that it has sent was never received")
        self.mpi.Request.waitall(notices)


class Subgroup(Team):
    """Some of the job's ranks, this one among them. The others may be doing anything, or have left."""

    def __init__(self, members: Sequence[int], seconds: float) -> None:
        self._members, self._seconds, job = members, seconds, join()
        self.rank, self.size = members.index(job.rank), len(members)
        self.comm = job.comm.Create_group(job.comm.group.Incl(members))

    def _take_largest(self, numbers: Any) -> None:
        request = self.comm.Iallreduce(self.mpi.IN_PLACE, numbers, self.mpi.MAX)
        join().wait_for(request.Test, self._members, self._seconds)


class _Audience(Settings):
    team: Team | None = None


_audience = _Audience()
_world: World | None = None


def join() -> World:
    """The job, which is joined on the first call. Without a launcher it has this process alone."""
    global _world
    _world = _world or World()
    return _world


def joined() -> World | None:
    return _world


def rank_and_size() -> tuple[int, int]:
    """Under a launcher, this joins the job."""
    if _world is None and _PARENTS_PLACE in os.environ:
        rank, size = os.environ[_PARENTS_PLACE].split()
        return int(rank), int(size)
    return (join().rank, join().size) if _world or is_launched() else (0, 1)


def among(team: Team) -> AbstractContextManager[None]:
    """Inside a `with` block, the collectives that NumPy does are those of this team."""
    return _audience.using(team=team)


def current_team() -> Team:
    return _audience.team or join()
