"""Dealing a data set out among the ranks of a job."""

from __future__ import annotations

from collections.abc import Iterator, Sized

import numpy as np

from graphc.graph.errors import ArgumentError, located
from graphc.io.samplers import BatchSampler, require_positive
from graphc.tracing.world import rank_and_size


class DistributedBatchSampler(BatchSampler):
    """This rank's share of each batch of `batch_size * num_replicas` indices. The defaults are the job's.

    The first samples are repeated until all ranks have equally many, so that all take the same number of steps. With
    `shuffle`, the order depends on the epoch alone, which each pass advances.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, batch_size=batch_size, drop_last=drop_last)
        self.dataset, self.shuffle, self.epoch = dataset, shuffle, 0
        self.nranks = rank_and_size()[1] if num_replicas is None else num_replicas
        self.local_rank = rank_and_size()[0] if rank is None else rank
        require_positive(self.nranks, "num_replicas")
        if not isinstance(self.local_rank, int | np.integer) or not 0 <= self.local_rank < self.nranks:
            raise located(ArgumentError, f"rank must be from 0 to {self.nranks - 1}, not {self.local_rank!r}")
        self.num_samples = -(-len(dataset) // self.nranks)
        self.total_size = self.num_samples * self.nranks

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass, as when training resumes."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        order, stride = np.resize(np.arange(len(self.dataset)), self.total_size), self.batch_size * self.nranks
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        for start in range(0, len(self) * stride, stride):
            yield order[start : start + stride].reshape(self.nranks, -1)[self.local_rank].tolist()

    def __len__(self) -> int:
        return (self.num_samples + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size
