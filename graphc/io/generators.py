"""Loaders of Paddle 1, which turn a Python generator's batches into the feeds of given placeholders."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Self, TypeAlias

import numpy as np

from graphc.framework.defaults import default_main_program
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, located
from graphc.io.samplers import in_groups, require_positive
from graphc.tracing.bind import eagerly, in_dynamic_mode
from graphc.tracing.places import require_one_place
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

Reader: TypeAlias = Callable[[], Iterable[Any]]


class EOFException(Exception):
    """What `Executor.run` raises when a started loader has no batch left."""


def stacked(samples: Iterable[Sequence[Any]], placeholders: Sequence[Tensor]) -> list[Array]:
    """One array for each placeholder, in its dtype and shape."""
    listed, arrays = list(samples), []
    if lengths := {len(sample) for sample in listed} - {len(placeholders)}:
        raise located(ArgumentError, f"a sample has {min(lengths)} items for {len(placeholders)} placeholders")
    for position, x in enumerate(placeholders):
        array, shape = np.array([sample[position] for sample in listed], x.dtype.numpy), list(map(int, x.shape))
        arrays.append(array if array.ndim == x.ndim and -1 in shape[1:] else array.reshape(len(listed), *shape[1:]))
    return arrays


def named_fields(fields: Sequence[Any], placeholders: Sequence[Tensor]) -> dict[str, Any]:
    """A batch as a feed."""
    names = [x.name for x in placeholders]
    if len(fields) != len(names):
        raise located(ArgumentError, f"a batch has {len(fields)} fields for the feeds {names}")
    return dict(zip(names, fields, strict=True))


class GeneratorLoader:
    """Either iterable, or a part of the current Program: then each run takes a batch, between `start` and `reset`."""

    queue = SimpleNamespace(size=int)  # Scripts log how many batches wait. None is read ahead.

    def __init__(self, feed_list: Sequence[Tensor] | None, iterable: bool, return_list: bool) -> None:
        self._is_eager = in_dynamic_mode()
        if not feed_list and not self._is_eager:
            raise located(ArgumentError, "in static mode, a loader needs the placeholders as its feed_list")
        self.feed_list, self._return_list = list(feed_list or ()), return_list
        self.iterable = iterable or self._is_eager
        self._reader: Reader | None = None
        self._started: Iterator[Sequence[Any]] | None = None
        if not self.iterable:
            program = default_main_program()
            program.readers += (self._next_feed,)
            program.touch()

    def set_batch_generator(self, reader: Reader, places: Any = None) -> Self:
        """`reader()` gives batches, each with one array for each placeholder."""
        if places is not None:
            require_one_place(places)
        self._reader = reader
        return self

    def set_sample_list_generator(self, reader: Reader, places: Any = None) -> Self:
        """`reader()` gives lists of samples."""

        def collated(samples: Any) -> list[Array]:
            fields = zip(*samples, strict=True)
            return stacked(samples, self.feed_list) if self.feed_list else list(map(np.array, fields))

        return self.set_batch_generator(lambda: map(collated, reader()), places)

    def set_sample_generator(self, reader: Reader, batch_size: int, drop_last: bool = True, places: Any = None) -> Self:
        """`reader()` gives samples."""
        require_positive(batch_size, "batch_size")
        return self.set_sample_list_generator(lambda: in_groups(reader(), batch_size, drop_last), places)

    decorate_batch_generator = decorate_tensor_provider = set_batch_generator
    decorate_sample_list_generator = decorate_paddle_reader = set_sample_list_generator
    decorate_sample_generator = set_sample_generator

    def _batches(self) -> Iterator[Sequence[Any]]:
        if self._reader is None:
            raise located(ArgumentError, "the loader has no generator yet", "hint: call set_batch_generator")
        return _unrecorded(self._reader)

    def __iter__(self) -> Iterator[Any]:
        """In static mode, a batch is inside a list with one item for each place."""
        if not self.iterable:
            raise located(ArgumentError, "this loader is not iterable", "hint: call start(), and run without a feed")
        for batch in self._batches():
            if self._is_eager or self._return_list:
                tensors = [x if isinstance(x, Tensor) else Tensor(EagerValue(np.array(x))) for x in batch]
                yield tensors if self._is_eager else [tensors]
            else:
                yield [named_fields(batch, self.feed_list)]

    __call__ = __iter__

    def start(self) -> None:
        if self.iterable:
            raise located(ArgumentError, "an iterable loader is not started", "hint: iterate, or pass iterable=False")
        self._started = self._batches()

    def reset(self) -> None:
        self._started = None

    def _next_feed(self, fed: Iterable[str]) -> dict[str, Any]:
        if self._started is None or {x.name for x in self.feed_list} <= set(fed):
            return {}
        if (batch := next(self._started, None)) is None:
            raise EOFException("the loader has no more batches: call reset(), and start() for another epoch")
        return named_fields(batch, self.feed_list)


def _unrecorded(reader: Reader) -> Iterator[Sequence[Any]]:
    """A generator's own tensor ops must not go into the consumer's Program."""
    with eagerly():
        batches = iter(reader())
    while True:
        with eagerly():
            batch = next(batches, None)
        if batch is None:
            return
        yield list(batch)
