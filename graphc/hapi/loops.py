"""What surrounds a Model's batches: loaders, callbacks, and putting the ranks' shares together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphc.hapi.callbacks import Callback, EarlyStopping, LRScheduler, ModelCheckpoint
from graphc.hapi.loggers import ProgBarLogger
from graphc.hapi.objective import listed
from graphc.io import DataLoader, Dataset, DistributedBatchSampler, IterableDataset
from graphc.tracing import core
from graphc.tracing.collectives import gathered
from graphc.tracing.tensor import Tensor
from graphc.tracing.world import rank_and_size


def loader_of(data: Any, batch_size: int, num_workers: int, shuffle: bool = False, drop_last: bool = False) -> Any:
    if isinstance(data, IterableDataset):
        return DataLoader(data, batch_size=batch_size, drop_last=drop_last, num_workers=num_workers)
    if not isinstance(data, Dataset):
        return data
    sampler = DistributedBatchSampler(data, batch_size, shuffle=shuffle, drop_last=drop_last)
    return DataLoader(data, batch_sampler=sampler, num_workers=num_workers)


def length_of(loader: Any, limit: int | None = None) -> int | None:
    try:
        return len(loader) if limit is None else min(len(loader), limit)
    except (TypeError, RuntimeError):
        return None


def fields_of(batch: Any) -> list[Any]:
    """As in Paddle, those of a dict come in the order of their keys."""
    if isinstance(batch, Mapping):
        batch = [batch[key] for key in sorted(batch)]
    return [field for part in batch for field in fields_of(part)] if isinstance(batch, list | tuple) else [batch]


class Shares:
    """One pass over a loader that may deal its batches out among the ranks, with repeats to fill the last."""

    def __init__(self, loader: Any = None) -> None:
        sampler = getattr(loader, "batch_sampler", None)
        is_dealt = isinstance(sampler, DistributedBatchSampler) and sampler.nranks == rank_and_size()[1]
        self.ranks = rank_and_size()[1] if is_dealt else 1
        self._left = len(loader.dataset) if self.ranks > 1 else 0

    def whole(self, parts: list[Tensor]) -> list[Tensor]:
        """The rows of all ranks, without the repeats."""
        if self.ranks == 1:
            return parts
        joined = [core.reshape(gathered(x, self.ranks), [self.ranks * len(x), *x.shape[1:]]) for x in parts]
        return [x[: self._left] for x in joined]

    def means(self, losses: list[Tensor]) -> list[Tensor]:
        return losses if self.ranks == 1 else [gathered(loss, self.ranks).mean(0) for loss in losses]

    def advance(self, batch_size: int) -> int:
        """Go past a batch, and return how many samples it had on all ranks together."""
        count = min(self._left, batch_size * self.ranks) if self.ranks > 1 else batch_size
        self._left -= count
        return count


class Audience:
    """The user's callbacks, and those of the standard ones whose kind they lack."""

    def __init__(
        self,
        given: Any,
        model: Any,
        params: dict[str, Any],
        log_freq: int,
        save_freq: int = 1,
        save_dir: str | None = None,
    ) -> None:
        def unless_given(*callbacks: Callback) -> list[Callback]:
            return [own for own in callbacks if not any(isinstance(other, type(own)) for other in listed(given))]

        first = unless_given(ProgBarLogger(log_freq, params["verbose"]))
        self.callbacks = first + listed(given) + unless_given(ModelCheckpoint(save_freq, save_dir), LRScheduler())
        for callback in self.callbacks:
            if isinstance(callback, EarlyStopping):
                callback.save_dir = save_dir
            callback.set_model(model)
            callback.set_params({"batch_size": None, "epochs": None, "steps": None} | params)

    def tell(self, event: str, *arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, f"on_{event}")(*arguments)
