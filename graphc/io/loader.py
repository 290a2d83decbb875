"""`DataLoader`: from samples to batches of tensors."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.graph.dtypes import as_tensor_data
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.io.datasets import IterableDataset, TensorDataset
from graphc.io.generators import GeneratorLoader, named_fields
from graphc.io.samplers import BatchSampler, RandomSampler, SequenceSampler, in_groups, require_positive
from graphc.ops.api import checked_index
from graphc.tracing import core
from graphc.tracing.bind import eagerly, in_dynamic_mode
from graphc.tracing.mode import using
from graphc.tracing.placement import card_of_tensor, named_card, settled
from graphc.tracing.places import GPU_IS_USED, as_place, require_one_place
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack the samples field by field, through dicts and sequences. Strings stay a list."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, numbers.Number | np.generic):
        return np.array(batch)
    if isinstance(first, np.ndarray | Tensor):
        shapes = {tuple(sample.shape) for sample in batch}
        if len(shapes) > 1:
            raise located(
                ShapeError, f"the samples of a batch differ in shape: {sorted(shapes)}", "hint: pass a collate_fn"
            )
        if all(isinstance(sample, Tensor) and card_of_tensor(sample) for sample in batch):
            with eagerly(), using(grad_enabled=False):
                return core.stack(*batch, axis=0)
        stacked = np.stack([sample.array if isinstance(sample, Tensor) else sample for sample in batch])
        return Tensor(EagerValue(stacked)) if isinstance(first, Tensor) else stacked
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise located(DTypeError, f"a sample holds a {type(first).__name__}, which cannot be stacked")
    if any(len(sample) != len(first) for sample in batch):
        raise located(ShapeError, "the samples of a batch differ in their number of fields")
    return [default_collate_fn(field) for field in zip(*batch, strict=True)]


def _as_tensors(batch: Any, is_borrowed: bool) -> Any:
    if isinstance(batch, np.ndarray) and batch.dtype.kind not in "OSU":
        array = np.array(batch, order="C", copy=is_borrowed or None)
        return Tensor(EagerValue(as_tensor_data(array)))
    if isinstance(batch, Mapping):
        return {key: _as_tensors(field, is_borrowed) for key, field in batch.items()}
    return [_as_tensors(field, is_borrowed) for field in batch] if isinstance(batch, list | tuple) else batch


def _rows(source: Any, indices: list[int]) -> Any:
    if isinstance(source, Tensor | np.ndarray):
        if isinstance(source, Tensor) and card_of_tensor(source) is not None:
            with eagerly(), using(grad_enabled=False):
                return core.gather(source, checked_index(core.constant(np.array(indices, np.int64)), source.sizes[0]))
        return (source.array if isinstance(source, Tensor) else source)[indices]
    return default_collate_fn([source[index] for index in indices])


class DataLoader:
    """Iterates over a data set in batches of eager tensors, which can also be fed to an Executor.

    `num_workers` forked processes, each with its own copy of the data set, load `prefetch_factor` batches each ahead;
    the order does not depend on their number. Their random generators are seeded anew for each epoch. With
    `return_list=False`, a batch is a list of one feed: a dict keyed by the names of `feed_list`. The arguments that
    tune Paddle's device buffers have no counterpart here, and no effect on the batches.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Tensor] | None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        named = [as_place(place) for place in (places if isinstance(places, list | tuple) else [places]) if place]
        self._place = named[0] if named else None
        if not isinstance(num_workers, int | np.integer):
            raise located(ArgumentError, f"num_workers must be an integer, not {num_workers!r}")
        if num_workers < 0 or timeout < 0:
            raise located(ArgumentError, f"num_workers={num_workers} and timeout={timeout} must not be negative")
        require_positive(prefetch_factor, "prefetch_factor")
        if not return_list and feed_list is None and not in_dynamic_mode():
            raise located(ArgumentError, "return_list=False needs a feed_list to name the fields")
        if return_list and len(named) > 1 and not in_dynamic_mode():  # Paddle would give a list for each.
            require_one_place(named)
        if batch_sampler is not None and (batch_size not in (1, None) or shuffle or drop_last):
            raise located(ArgumentError, "a batch_sampler leaves no room for batch_size, shuffle or drop_last")
        self.auto_collate_batch = batch_size is not None or batch_sampler is not None
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            require_positive(batch_size, "batch_size")
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise located(ArgumentError, "an IterableDataset takes neither shuffle nor a batch_sampler")
        elif batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        self.dataset, self.batch_sampler, self.batch_size = dataset, batch_sampler, batch_size
        self.shuffle, self.drop_last, self.collate_fn = shuffle, drop_last, collate_fn
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.use_shared_memory, self.persistent_workers = use_shared_memory, persistent_workers
        self.feed_list, self.places, self.return_list = feed_list, places, return_list
        self.use_buffer_reader, self.reader_buffer_size = use_buffer_reader, reader_buffer_size

    @staticmethod
    def from_generator(
        feed_list: Sequence[Tensor] | None = None,
        capacity: int | None = None,
        use_double_buffer: bool = True,
        iterable: bool = True,
        return_list: bool = False,
        use_multiprocess: bool = False,
        drop_last: bool = True,
    ) -> GeneratorLoader:
        """A loader of Paddle 1, for `set_batch_generator`, `set_sample_list_generator` or `set_sample_generator`.

        Unless it is `iterable`, each run of the current Program takes a batch from it, between `start` and `reset`.
        """
        return GeneratorLoader(feed_list, iterable, return_list)

    def _keys(self) -> Any:
        """A list of indices for each batch, or with `batch_size=None` one index."""
        if self.batch_sampler is not None:
            return self.batch_sampler
        return (RandomSampler if self.shuffle else SequenceSampler)(self.dataset)

    def __len__(self) -> int:
        return len(self.dataset if isinstance(self.dataset, IterableDataset) else self._keys())

    def _collate(self, samples: Any) -> Any:
        if self.collate_fn is not None:
            return self.collate_fn(samples)
        return default_collate_fn(samples) if self.auto_collate_batch else samples

    def _deliver(self, collated: Any) -> Any:
        # A data set or a collate_fn may reuse its arrays, whereas stacking makes new ones.
        batch = _as_tensors(collated, is_borrowed=self.collate_fn is not None or not self.auto_collate_batch)
        if self.return_list or self.feed_list is None:
            return batch
        fields = batch if isinstance(batch, list) else list(batch.values()) if isinstance(batch, dict) else [batch]
        return [named_fields(fields, self.feed_list)]

    def _load(self, key: Any) -> Any:
        try:
            return self._batch_at(key)
        except StopIteration as error:  # Whatever iterates over the batches would take it for their end.
            message = f"DataLoader: the data set or collate_fn raised StopIteration for the indices {key}"
            raise RuntimeError(message) from error

    def _batch_at(self, key: Any) -> Any:
        dataset = self.dataset
        if not self.auto_collate_batch:
            return self._deliver(self._collate(dataset[key]))
        if type(dataset) is TensorDataset and self.collate_fn is None:  # One gather, not one for each sample.
            return self._deliver([_rows(tensor, list(key)) for tensor in dataset.tensors])
        return self._deliver(self._collate([dataset[index] for index in key]))

    def _stream(self, dataset: Iterable[Any]) -> Iterator[Any]:
        for samples in dataset if self.batch_size is None else in_groups(dataset, self.batch_size, self.drop_last):
            yield self._deliver(self._collate(samples))

    def _batches(self, keys: Iterable[Any]) -> Iterator[Any]:
        return self._stream(self.dataset) if isinstance(self.dataset, IterableDataset) else map(self._load, keys)

    def __iter__(self) -> Iterator[Any]:
        keys = itertools.repeat(None) if isinstance(self.dataset, IterableDataset) else iter(self._keys())
        if not self.num_workers:
            return _Epoch(self, self._batches(keys))
        from graphc.io import serving, workers  # They import multiprocessing, which would slow graphc's start.

        job = serving.Job(self.dataset, self.num_workers, self.worker_init_fn, self._batches)
        depth = int(self.prefetch_factor)
        settings = workers.Settings(depth, self.timeout, self.use_shared_memory, self.persistent_workers)
        return _Epoch(self, workers.prefetched(self, job, keys, settings))

    __call__ = __iter__


class _Epoch(Iterator[Any]):
    def __init__(self, loader: DataLoader, batches: Iterator[Any]) -> None:
        self._loader, self._batches = loader, batches

    def __next__(self) -> Any:
        with eagerly():  # A data set's own tensor ops must not be recorded, even while the consumer is in static mode.
            batch = next(self._batches)
        if in_dynamic_mode() and (self._loader._place or GPU_IS_USED):  # A Program's feeds go to its Executor's device.
            settled(batch, named_card(self._loader._place))
        return batch

    next = __next__

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return True
