"""The life of a worker process."""

from __future__ import annotations

import contextlib
import gc
import mmap
import os
import queue
import random
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphc.io import worker_info
from graphc.io.channel import Channel, SharedMemory, encode
from graphc.io.failures import Failure
from graphc.tracing import random_bits
from graphc.tracing.bind import eagerly
from graphc.tracing.places import CPUPlace, choose_place

_SECONDS_BETWEEN_CHECKS = 0.1
# How to seed each global generator, and how to read its state.
_GENERATORS: list[tuple[Callable[[Any], object], Callable[[], object]]] = [
    (random_bits.seed, lambda: int(random_bits.generator.array)),
    (random.seed, random.getstate),
    (np.random.seed, lambda: repr(np.random.get_state(legacy=False))),
]


class Job(NamedTuple):
    """What the workers inherit through the fork, so none of it is pickled."""

    dataset: Any
    num_workers: int
    initialize: Callable[[int], object] | None
    batches: Callable[[Iterator[Any]], Iterator[Any]]  # An epoch's batches, which takes at most one key for each.


class Request(NamedTuple):
    key: Any
    epoch_seed: int | None  # Set in the first request of an epoch.


class Exhausted:
    """The answer of a worker whose stream has ended."""


class _Worker:
    def __init__(self, job: Job, number: int) -> None:
        self._job, self._number = job, number
        self._initialize, self._generators = job.initialize, _GENERATORS
        self._key: Any = None
        self._batches: Iterator[Any] = iter(())

    def answer(self, request: Request) -> Any:
        if request.epoch_seed is not None:
            self._begin_epoch(request.epoch_seed)
        self._key = request.key
        return next(self._batches, Exhausted())

    def _begin_epoch(self, epoch_seed: int) -> None:
        # Python's and NumPy's are seeded as in Paddle, so that augmentations draw the same numbers.
        own, entropy = epoch_seed + self._number, [self._number, epoch_seed % 2**32, epoch_seed >> 32, 0]
        seeds = [own, own, np.random.SeedSequence(entropy).generate_state(4)]
        worker_info.current[0] = worker_info.WorkerInfo(
            self._number, self._job.num_workers, self._job.dataset, own % 2**32
        )
        for generator, seed in zip(_GENERATORS, seeds, strict=True):
            if generator in self._generators:
                generator[0](seed)
        if self._initialize is not None:
            before = [state() for _, state in _GENERATORS]
            self._initialize(self._number)
            # It runs once, so seeding a persistent worker again would undo a seed that it has set.
            self._generators = [entry for entry, old in zip(_GENERATORS, before, strict=True) if entry[1]() == old]
            self._initialize = None
        self._batches = self._job.batches(self._keys())

    def _keys(self) -> Iterator[Any]:
        while True:
            yield self._key


def _end_with(parent: int) -> None:
    """The channel cannot tell: the parent's other forks hold its end open, and the data set may be stuck."""
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_CHECKS)
    os._exit(1)


def _send_all(channel: Channel, answers: queue.SimpleQueue[bytes]) -> None:
    """A thread of its own, so that an answer that overfills the socket does not hold up the next batch."""
    with contextlib.suppress(ConnectionError):
        while True:
            channel.send(answers.get())


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It may be None or closed.
            stream.flush()


def serve(
    job: Job, number: int, end: socket.socket, shared: SharedMemory | None, dismissed: mmap.mmap, parent: int
) -> None:
    """Answer each request with a batch, `Exhausted` or a `Failure`, until the loop hangs up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the loop's to handle.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent's handler might write a checkpoint.
    gc.freeze()  # The parent's garbage may own threads, as an ONNX Runtime session does, and wait for them forever.
    choose_place(CPUPlace())  # No forked process can use a GPU. The loop moves each batch there.
    end.setblocking(True)
    channel, worker = Channel(end, None, lambda: None), _Worker(job, number)
    answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    threading.Thread(target=_send_all, args=[channel, answers], daemon=True).start()
    with eagerly(), contextlib.suppress(ConnectionError):
        while not dismissed[0]:
            request = channel.receive()
            try:
                answer = encode(worker.answer(request), shared)
            except Exception as error:
                answer = encode(Failure(error, number), shared)
            _flush_output()
            answers.put(answer)
