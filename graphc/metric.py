"""Measures of a classifier: `accuracy` is an op, and the classes accumulate over batches on the host."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.ops.api import as_int, public
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import rebind
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


@composite("label_rank")
def _label_rank(scores: Tensor, label: Tensor) -> Tensor:
    """[..., 1]: how many classes come before the label's, found without sorting, or -1 if it is no class.

    A tie goes to the lower class. A NaN, on either side, counts against the label.
    """
    last, label = [scores.ndim - 1], core.cast(label, DType.int64)
    classes = core.positions(scores.sizes, last[0])
    own = core.reduce(select(classes == label, scores, 0), "add", last, keepdim=True)
    ahead = select(classes < label, ~(scores < own), ~(scores <= own))
    rank = core.reduce(core.cast(ahead, DType.int64), "add", last, keepdim=True)
    return select((label >= 0) & (label < scores.sizes[-1]) & (own == own), rank, -1)


def _rank(scores: Tensor, label: Tensor) -> Tensor:
    if not label.dtype.is_integer:
        raise located(DTypeError, f"the labels must be integers, not {label.dtype.label}")
    column = core.insert_axes(label, [label.ndim]) if label.ndim == scores.ndim - 1 else label
    if not scores.ndim or column.ndim != scores.ndim or column.shape[-1] not in (1, -1):
        raise located(ShapeError, f"the scores {scores.type} need one label for each row, not {label.type}")
    return _label_rank(scores, core.reshape(column, (*scores.sizes[:-1], 1)))


@public()
def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The fraction of rows whose label is among the `k` highest scores. `correct` and `total` receive the counts."""
    rank = _rank(input, label)
    hits = core.reduce(core.cast((rank >= 0) & (rank < as_int(k, "k")), DType.int64), "add")
    rows = core.full((), rank.count, DType.int64)
    for target, count in ((correct, hits), (total, rows)):
        if target is not None:
            rebind(target, core.reshape(core.cast(count, target.dtype), target.sizes))
    return hits / select(rows == 0, 1, rows)


class Metric(abc.ABC):
    """The base of metrics: `update(*compute(...))` for each batch, then `accumulate()`."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forget every batch."""

    @abc.abstractmethod
    def update(self, *args: Any) -> Any:
        """Take a batch into account."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """The value over all batches so far."""

    @abc.abstractmethod
    def name(self) -> Any:
        """The name to report the value under."""

    def compute(self, *args: Any) -> Any:
        """The part of the work that is done on tensors, before `update`. By default there is none."""
        return args


class Accuracy(Metric):
    """Top-k accuracy. With several `topk`, each result is a list."""

    total: list[float]
    count: list[int]

    def __init__(self, topk: Sequence[int] = (1,), name: str | None = None) -> None:
        self.topk, self.maxk, prefix = tuple(topk), max(topk), name or "acc"
        self._name = [prefix] if self.maxk == 1 else [f"{prefix}_top{k}" for k in topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """[..., max(topk)]: 1 where the class ranked there is the label, which is an index or a one-hot row."""
        is_one_hot = label.ndim == pred.ndim and label.shape[-1] != 1
        rank = _rank(pred, label.argmax(-1) if is_one_hot else core.cast(label, DType.int64))
        return core.cast(rank == core.iota(self.maxk), DType.float32)

    def update(self, correct: Any, *args: Any) -> Any:
        """Count what `compute` returned, and return this batch's accuracy."""
        rows = np.asarray(correct)
        rows = rows.reshape(-1, rows.shape[-1])
        hits = [float(rows[:, :k].sum(dtype=np.float64)) for k in self.topk]
        self.total = [before + new for before, new in zip(self.total, hits, strict=True)]
        self.count = [before + len(rows) for before in self.count]
        return self._fractions(hits, len(rows))

    def _fractions(self, hits: list[float], rows: int) -> Any:
        fractions = [count / max(rows, 1) for count in hits]
        return fractions[0] if len(fractions) == 1 else fractions

    def reset(self) -> None:
        self.total, self.count = [0.0] * len(self.topk), [0] * len(self.topk)

    def accumulate(self) -> Any:
        return self._fractions(self.total, self.count[0])

    def name(self) -> list[str]:
        return self._name


class _OfBinaryDecisions(Metric):
    def __init__(self, name: str) -> None:
        self._name = name
        self.reset()

    def reset(self) -> None:
        self.tp = self.fp = self.fn = 0

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch: N probabilities of the positive class, and N zeros and ones."""
        preds, positive = np.asarray(preds), np.asarray(labels).reshape(-1) == 1
        if preds.size != positive.size:
            raise located(ShapeError, f"preds must have {positive.size} probabilities, not {list(preds.shape)}")
        chosen = self._rounded(preds.reshape(-1)) == 1
        self.tp += int((chosen & positive).sum())
        self.fp += int((chosen & ~positive).sum())
        self.fn += int((~chosen & positive).sum())

    def _rounded(self, preds: Any) -> Any:
        return np.rint(preds)

    def name(self) -> str:
        return self._name


class Precision(_OfBinaryDecisions):
    """Of the samples with a probability of at least 0.5, the fraction that are positive."""

    def __init__(self, name: str = "precision") -> None:
        super().__init__(name)

    def _rounded(self, preds: Any) -> Any:
        return np.floor(preds + 0.5)

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fp, 1)


class Recall(_OfBinaryDecisions):
    """Of the positive samples, the fraction that have a probability above 0.5."""

    def __init__(self, name: str = "recall") -> None:
        super().__init__(name)

    def accumulate(self) -> float:
        return self.tp / max(self.tp + self.fn, 1)


class Auc(Metric):
    """The area under the "ROC" or "PR" curve. Probabilities are rounded down to `num_thresholds` steps."""

    def __init__(self, curve: str = "ROC", num_thresholds: int = 4095, name: str = "auc") -> None:
        if curve not in ("ROC", "PR"):
            raise located(UnsupportedError, f"curve={curve!r} is not supported, only 'ROC' and 'PR'")
        self._curve, self._num_thresholds, self._name = curve, num_thresholds, name
        self.reset()

    def update(self, preds: Any, labels: Any) -> None:
        """Count a batch: `preds` is [N, 2] with the positive class second, and `labels` has N zeros and ones."""
        preds, positive = np.asarray(preds), np.asarray(labels).reshape(-1) != 0
        if preds.ndim != 2 or preds.shape[1] < 2 or len(preds) != len(positive):
            raise located(ShapeError, f"preds must be [{len(positive)}, 2], not {list(preds.shape)}")
        if not ((preds[:, 1] >= 0) & (preds[:, 1] <= 1)).all():
            raise located(ArgumentError, "preds must be probabilities, between 0 and 1")
        steps = (preds[:, 1] * self._num_thresholds).astype(np.int64)
        self._stat_pos += np.bincount(steps[positive], minlength=len(self._stat_pos))
        self._stat_neg += np.bincount(steps[~positive], minlength=len(self._stat_neg))

    def accumulate(self) -> float:
        if self._curve == "PR":  # The mean, over the positive samples, of the precision at their thresholds.
            positive, either = self._stat_pos[::-1], (self._stat_pos + self._stat_neg)[::-1]
            return float(positive @ (positive.cumsum() / either.cumsum().clip(1)) / max(positive.sum(), 1))
        pairs = self._stat_pos.sum() * self._stat_neg.sum()
        beaten = np.cumsum(self._stat_neg) - self._stat_neg / 2  # A tie counts as half.
        return float(self._stat_pos @ beaten / pairs) if pairs else 0.0

    def reset(self) -> None:
        self._stat_pos, self._stat_neg = np.zeros(self._num_thresholds + 1), np.zeros(self._num_thresholds + 1)

    def name(self) -> str:
        return self._name
