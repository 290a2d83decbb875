"""Data sets: samples by index, or as a stream."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from graphc.graph.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, located
from graphc.ops.api import plain_index
from graphc.ops.math import randperm
from graphc.tracing.bind import eagerly
from graphc.tracing.random_bits import Generator

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """The base of data sets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__")


class _NotIndexed(TypeError, RuntimeError):
    """Paddle raises RuntimeError, and `list` takes only a TypeError to mean that there is no length."""


class IterableDataset(Dataset[Sample]):
    """The base of streams of samples. A subclass defines `__iter__`, which each worker of a DataLoader runs."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")

    def __getitem__(self, idx: int) -> Sample:
        raise _NotIndexed(f"{type(self).__name__} is a stream, and cannot be indexed")

    def __len__(self) -> int:
        raise _NotIndexed(f"{type(self).__name__} is a stream, and has no length")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is the tuple of row `i` of each tensor or array."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        lengths = [tensor.shape[0] for tensor in tensors]
        if len(set(lengths)) != 1:
            raise located(ShapeError, f"the tensors must have equally many rows, not {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return int(self.tensors[0].shape[0])


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: int) -> Sample:
        return self.dataset[self.indices[plain_index(idx)]]

    def __len__(self) -> int:
        return len(self.indices)


def _members(datasets: Iterable[Any], *, streams: bool) -> list[Any]:
    members = list(datasets)
    if not members:
        raise located(ArgumentError, "datasets must not be empty")
    for member in members:
        if isinstance(member, IterableDataset) != streams:
            wanted = "IterableDatasets" if streams else "data sets that have indices"
            raise located(DTypeError, f"expected {wanted}, not {type(member).__name__}")
    return members


class ComposeDataset(Dataset[tuple[Any, ...]]):
    """Data sets of one length, side by side: a sample has the fields of them all."""

    def __init__(self, datasets: Iterable[Dataset[Any]]) -> None:
        self.datasets = _members(datasets, streams=False)
        lengths = [len(dataset) for dataset in self.datasets]
        if len(set(lengths)) > 1:
            raise located(ShapeError, f"the data sets must have one length, not {lengths}")

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = (dataset[idx] for dataset in self.datasets)
        return tuple(field for part in samples for field in (part if isinstance(part, list | tuple) else [part]))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ConcatDataset(Dataset[Sample]):
    """Data sets one after another."""

    def __init__(self, datasets: Iterable[Dataset[Sample]]) -> None:
        self.datasets: list[Dataset[Sample]] = _members(datasets, streams=False)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Sample:
        if not -len(self) <= (index := int(idx)) < len(self):
            raise located(OutOfRangeError, f"index {index} is out of range for {len(self)} samples")
        index %= len(self)
        member = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[member][index - (self.cumulative_sizes[member - 1] if member else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Sample]):
    """Streams one after another."""

    def __init__(self, datasets: Iterable[IterableDataset[Sample]]) -> None:
        self.datasets = _members(datasets, streams=True)

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.datasets)


def random_split(
    dataset: Dataset[Sample], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Sample]]:
    """Disjoint random subsets of these lengths, or of these fractions of the whole.

    `seed` fixes the choice, as does a `generator`'s `manual_seed`: all Generators are one.
    """
    if not isinstance(generator, Generator | None):
        raise located(DTypeError, f"generator must be a graphc.Generator, not {type(generator).__name__}")
    counts = [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [int(fraction * len(dataset)) for fraction in lengths]
        for extra in range(len(dataset) - sum(counts)):
            counts[extra % len(counts)] += 1
    if sum(counts) != len(dataset) or any(count < 0 for count in counts):
        raise located(ArgumentError, f"the lengths {list(lengths)} do not divide up {len(dataset)} samples")
    with eagerly():
        order = randperm(len(dataset)).array.tolist()
    return [Subset(dataset, order[a:b]) for a, b in itertools.pairwise([0, *itertools.accumulate(counts)])]
