"""Data sets, and loading them in batches."""

from graphc.io.datasets import Dataset, IterableDataset, Subset, TensorDataset, random_split
from graphc.io.distributed import DistributedBatchSampler
from graphc.io.loader import DataLoader
from graphc.io.samplers import BatchSampler, RandomSampler, Sampler, SequenceSampler
from graphc.io.worker_info import get_worker_info

# fmt: off
__all__ = [
    "BatchSampler", "DataLoader", "Dataset", "DistributedBatchSampler", "IterableDataset", "RandomSampler", "Sampler",
    "SequenceSampler", "Subset", "TensorDataset", "get_worker_info", "random_split",
]
