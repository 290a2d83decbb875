"""The order in which samples are taken, and their grouping into batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from graphc.graph.errors import ArgumentError, located
from graphc.io.datasets import IterableDataset
from graphc.ops.math import randperm
from graphc.tracing.bind import eagerly

Key = TypeVar("Key")


def require_positive(number: object, what: str) -> None:
    if not isinstance(number, int | np.integer) or number <= 0:
        raise located(ArgumentError, f"{what} must be a positive integer, not {number!r}")


def in_groups(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    supply = iter(items)
    while len(group := list(itertools.islice(supply, size))) == size:
        yield group
    if group and not drop_last:
        yield group


class Sampler(Generic[Key]):
    """The base of samplers. A subclass defines `__iter__`, which yields indices."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Key]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in random order, or those that `generator` yields. As in Paddle, `numpy.random.seed` fixes the order."""

    def __init__(
        self,
        data_source: Any,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        self.replacement, self._num_samples, self.generator = replacement, num_samples, generator
        require_positive(self.num_samples, "the number of samples")
        if not replacement and self.num_samples > len(data_source):
            raise located(ArgumentError, f"{num_samples} samples out of {len(data_source)} need replacement=True")

    @property
    def num_samples(self) -> int:
        """How many indices one pass yields."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, len(self))
        order: list[int] = np.random.choice(len(self.data_source), len(self), replace=self.replacement).tolist()
        return iter(order)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """These indices, in random order. As in Paddle, `seed` fixes it."""

    def __init__(self, indices: Sequence[int]) -> None:
        require_positive(len(indices), "the number of indices")
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        with eagerly():
            order = randperm(len(self)).array.tolist()
        return map(self.indices.__getitem__, order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, drawn in proportion to `weights` by `numpy.random`. A matrix gives that many per row."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        require_positive(num_samples, "num_samples")
        if not isinstance(replacement, bool):
            raise located(ArgumentError, f"replacement must be a bool, not {replacement!r}")
        self.weights, self.num_samples, self.replacement = weights, num_samples, replacement

    def __iter__(self) -> Iterator[int]:
        rows = np.atleast_2d(np.asarray(self.weights, np.float64))
        if rows.ndim > 2 or not (np.isfinite(rows) & (rows >= 0)).all():
            raise located(ArgumentError, "weights must be a vector or a matrix of finite numbers, none negative")
        needed, found = 1 if self.replacement else self.num_samples, np.count_nonzero(rows, axis=1).min()
        if found < needed:
            raise located(ArgumentError, f"at least {needed} of the weights must be positive, but {found} are")
        for row in rows:
            yield from np.random.choice(len(row), self.num_samples, self.replacement, row / row.sum()).tolist()

    def __len__(self) -> int:
        return self.num_samples * len(np.atleast_2d(self.weights))


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices: those of `sampler`, or those of `dataset`, shuffled or in order."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or (shuffle and dataset is None):
            raise located(ArgumentError, "give either a dataset, which may be shuffled, or a sampler")
        if isinstance(dataset, IterableDataset):
            raise located(ArgumentError, "an IterableDataset has no indices to sample")
        require_positive(batch_size, "batch_size")
        self.sampler = (RandomSampler if shuffle else SequenceSampler)(dataset) if sampler is None else sampler
        self.shuffle, self.batch_size, self.drop_last = shuffle, batch_size, drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_groups(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size
