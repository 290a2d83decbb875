"""The processes that load batches ahead of their use, as the loop sees them."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import mmap
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Iterator
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

import numpy as np

from graphc.graph.forking import around_fork
from graphc.io.channel import Channel, SharedMemory, encode
from graphc.io.failures import Failure
from graphc.io.serving import Exhausted, Job, Request, serve
from graphc.tracing.bind import eagerly
from graphc.tracing.random_bits import next_key

# A worker that is killed in the middle of a batch may leave half a file, or a shared lock held.
_SECONDS_TO_FINISH = 2.0


class Settings(NamedTuple):
    depth: int
    timeout: float
    shares_memory: bool
    is_persistent: bool


@contextlib.contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C inside a fork or a join would lose a process. Masking it is not enough, since any thread may take it."""
    if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
        yield
        return
    arrived: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            signal.raise_signal(signal.SIGINT)


def _start(process: BaseProcess) -> None:
    with warnings.catch_warnings():  # graphc's own threads and locks are made for a fork.
        warnings.filterwarnings("ignore", r".*multi-threaded, use of fork\(\)", DeprecationWarning)
        process.start()


def _dismiss(processes: list[BaseProcess], ends: list[socket.socket], dismissed: mmap.mmap) -> None:
    started = [process for process in processes if process.pid is not None]
    try:
        dismissed[0] = True
        for end in ends:
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)  # Closing is not enough, since later forks hold this end too.
        deadline = time.monotonic() + _SECONDS_TO_FINISH
        for process in started:
            process.join(max(deadline - time.monotonic(), 0))
    finally:
        for process in started:
            process.kill()
        for process in started:
            process.join()
            with contextlib.suppress(ValueError):  # With SIGCHLD ignored, it never counts as ended.
                process.close()


class _Pool:
    """Each worker answers its requests in order, and they are asked in turn, so nothing depends on timing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._processes: list[BaseProcess] = []
        self._ends: list[socket.socket] = []
        self._memories: list[SharedMemory | None] = []
        self._awaited: collections.deque[int] = collections.deque()
        self._dismissed = mmap.mmap(-1, 1)
        # It also runs when the pool is dropped and when Python exits, but never in a fork.
        self._finalize = Finalize(self, _dismiss, (self._processes, self._ends, self._dismissed), exitpriority=0)

    @_interrupt_deferred()
    def hire(self, job: Job) -> None:
        """Start the workers that it lacks."""
        for number in range(len(self._processes), job.num_workers):
            shared = SharedMemory(self.settings.depth) if self.settings.shares_memory else None
            ours, theirs = socket.socketpair()
            self._ends.append(ours)
            self._memories.append(shared)
            with theirs:
                ours.setblocking(False)
                arguments = job, number, theirs, shared, self._dismissed, os.getpid()
                process = multiprocessing.get_context("fork").Process(target=serve, args=arguments, daemon=True)
                self._processes.append(process)
                _start(process)

    @_interrupt_deferred()
    def close(self) -> None:
        self._finalize()
        self._memories.clear()

    def epoch(self, keys: Iterator[Any], seed: int) -> Iterator[Any]:
        """Ask for the first batches now, and give all of them."""
        while self._awaited:  # What an earlier loop left behind.
            self._answer(self._awaited.popleft())
        for turn, number in itertools.product(range(self.settings.depth), range(len(self._processes))):
            self._ask(number, keys, None if turn else seed)
        return self._batches(keys)

    def _batches(self, keys: Iterator[Any]) -> Iterator[Any]:
        while self._awaited:
            number = self._awaited.popleft()
            answer = self._answer(number)
            if isinstance(answer, Failure):
                raise answer.rebuilt()
            if not isinstance(answer, Exhausted):
                self._ask(number, keys, None)
                yield answer

    def _ask(self, number: int, keys: Iterator[Any], seed: int | None) -> None:
        for key in itertools.islice(keys, 1):
            with self._channel(number) as channel:
                channel.send(encode(Request(key, seed)))
            self._awaited.append(number)

    def _answer(self, number: int) -> Any:
        with self._channel(number) as channel:
            return channel.receive()

    @contextlib.contextmanager
    def _channel(self, number: int) -> Iterator[Channel]:
        """For one message. The wait for it ends with an error at the timeout, or once any worker has died."""
        deadline = time.monotonic() + (self.settings.timeout or math.inf)

        def check() -> None:
            self._require_alive()
            if time.monotonic() > deadline:
                self._processes[number].kill()
                raise TimeoutError(f"DataLoader: worker {number} gave no batch within timeout={self.settings.timeout}")

        try:
            yield Channel(self._ends[number], self._memories[number], check)
        except ConnectionError:
            self._processes[number].join(_SECONDS_TO_FINISH)
            self._require_alive()
            raise

    def _require_alive(self) -> None:
        for number, process in enumerate(self._processes):
            if (code := process.exitcode) is not None:
                how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
                hint = "the system may be out of memory" if code == -signal.SIGKILL else "try num_workers=0 to see why"
                raise RuntimeError(f"DataLoader: worker {number} (pid {process.pid}) {how}\n  hint: {hint}") from None


# Persistent workers between their loader's loops. A loop takes them out, so that a second one at once gets its own.
_RESTING: weakref.WeakKeyDictionary[object, _Pool] = weakref.WeakKeyDictionary()
around_fork(after_in_child=_RESTING.clear)


def _epoch_seed() -> int:
    """Paddle's draw once `numpy.random.seed` has been called, which drops the entropy that NumPy started from."""
    if np.random.get_bit_generator().seed_seq is None:  # type: ignore[attr-defined]
        return int(np.random.randint(sys.maxsize))
    with eagerly():
        return int(next_key().array)


def _loop(loader: object, job: Job, keys: Iterator[Any], settings: Settings) -> Iterator[Any]:
    seed = _epoch_seed()
    pool, is_sound = _RESTING.pop(loader, None) or _Pool(settings), False
    parent = os.getpid()
    try:
        pool.hire(job)
        batches = pool.epoch(keys, seed)
        with contextlib.suppress(GeneratorExit):
            yield None
            yield from batches
        is_sound = True
    finally:
        is_kept = is_sound and settings.is_persistent and os.getpid() == parent
        if not is_kept or _RESTING.setdefault(loader, pool) is not pool:
            pool.close()


def prefetched(loader: object, job: Job, keys: Iterator[Any], settings: Settings) -> Iterator[Any]:
    """One epoch's batches, from workers that start now and end with the iterator, or if persistent with `loader`."""
    loop = _loop(loader, job, keys, settings)
    next(loop)
    return loop
