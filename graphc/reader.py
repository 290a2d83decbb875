"""Readers: functions of no arguments that return an iterator over samples."""

from __future__ import annotations

import collections
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

from graphc.graph.errors import ArgumentError, located

__all__ = ["batch", "buffered", "cache", "chain", "compose", "firstn", "map_readers", "shuffle", "xmap_readers"]

Reader: TypeAlias = Callable[[], Iterable[Any]]


def batch(reader: Reader, batch_size: int, drop_last: bool = False) -> Reader:
    """A reader of lists of `batch_size` samples."""
    if int(batch_size) <= 0:
        raise located(ArgumentError, f"batch_size must be positive, not {batch_size}")

    def batches() -> Iterator[list[Any]]:
        samples = iter(reader())
        while len(part := list(itertools.islice(samples, int(batch_size)))) >= (int(batch_size) if drop_last else 1):
            yield part

    return batches


def shuffle(reader: Reader, buf_size: int) -> Reader:
    """Shuffle each run of `buf_size` samples, with Python's generator."""

    def shuffled() -> Iterator[Any]:
        for part in batch(reader, max(buf_size, 1))():
            random.shuffle(part)
            yield from part

    return shuffled


def cache(reader: Reader) -> Reader:
    """Read all samples now, and give them from memory."""
    return functools.partial(iter, tuple(reader()))


def chain(*readers: Reader) -> Reader:
    """The samples of each reader in turn."""
    return lambda: itertools.chain.from_iterable(reader() for reader in readers)


class ComposeNotAligned(ArgumentError):
    """One of the readers of `compose` has ended before another."""


def compose(*readers: Reader, check_alignment: bool = True) -> Reader:
    """One flat tuple of a sample from each reader. Without `check_alignment` it ends with the shortest."""

    def samples() -> Iterator[tuple[Any, ...]]:
        end = object()
        for parts in itertools.zip_longest(*(reader() for reader in readers), fillvalue=end):
            if any(part is end for part in parts):
                if check_alignment:
                    raise located(ComposeNotAligned, "the readers have different numbers of samples")
                return
            yield tuple(item for part in parts for item in (part if isinstance(part, tuple) else [part]))

    return samples


def firstn(reader: Reader, n: int) -> Reader:
    """The first `n` samples."""
    return lambda: itertools.islice(reader(), n)


def map_readers(func: Callable[..., Any], *readers: Reader) -> Reader:
    """`func` of a sample from each reader."""
    return lambda: map(func, *(reader() for reader in readers))


def _ahead(function: Callable[[Any], Any], items: Iterable[Any], threads: int, count: int) -> Iterator[Any]:
    pool, due = ThreadPoolExecutor(threads), collections.deque[Future[Any]]()
    try:
        for item in items:
            due.append(pool.submit(function, item))
            if len(due) > count:
                yield due.popleft().result()
        yield from (future.result() for future in due)
    finally:
        pool.shutdown(cancel_futures=True)


def buffered(reader: Reader, size: int) -> Reader:
    """Read up to `size` samples ahead, in a thread."""

    def samples() -> Iterator[Any]:
        source, end = iter(reader()), object()
        return itertools.takewhile(
            lambda x: x is not end, _ahead(lambda _: next(source, end), itertools.count(), 1, size)
        )

    return samples


def xmap_readers(
    mapper: Callable[[Any], Any], reader: Reader, process_num: int, buffer_size: int, order: bool = False
) -> Reader:
    """`mapper` of each sample, in `process_num` threads. The order is always kept."""
    return lambda: _ahead(mapper, reader(), process_num, buffer_size)
