"""The base of callbacks, and those that steer the training."""

from __future__ import annotations

import math
import os
from typing import Any, TypeAlias

from graphc.graph.errors import ArgumentError, located, warn_at_user
from graphc.optimizer import lr
from graphc.tracing.world import rank_and_size

Logs: TypeAlias = "dict[str, Any] | None"


def is_first_rank() -> bool:
    return rank_and_size()[0] == 0


def first_number(logged: Any) -> float:
    return float(logged[0] if isinstance(logged, list | tuple) else logged)


class Callback:
    """The base of callbacks. A subclass overrides the events that it wants, and reaches the Model as `self.model`.

    After a batch, `logs` has "step", "batch_size", the batch's "loss" as a list, and each metric so far. Setting
    `self.model.stop_training` ends `fit` after the epoch.
    """

    model: Any = None
    params: dict[str, Any]

    def __init__(self) -> None:
        self.params = {}

    def set_params(self, params: dict[str, Any]) -> None:
        """Receive "epochs", "steps", "verbose" and the names of the "metrics"."""
        self.params = params

    def set_model(self, model: Any) -> None:
        """Receive the Model."""
        self.model = model

    def on_train_begin(self, logs: Logs = None) -> None:
        """At the start of `fit`."""

    def on_train_end(self, logs: Logs = None) -> None:
        """At the end of `fit`."""

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        """Before an epoch's first batch."""

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        """After an epoch's last batch, and before its evaluation."""

    def on_eval_begin(self, logs: Logs = None) -> None:
        """At the start of an evaluation, with its "steps" and "metrics"."""

    def on_eval_end(self, logs: Logs = None) -> None:
        """At the end of an evaluation."""

    def on_predict_begin(self, logs: Logs = None) -> None:
        """At the start of `predict`, with its "steps"."""

    def on_predict_end(self, logs: Logs = None) -> None:
        """At the end of `predict`."""

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Before a batch of training."""

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        """After a batch of training."""

    def on_eval_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Before a batch of evaluation."""

    def on_eval_batch_end(self, step: int, logs: Logs = None) -> None:
        """After a batch of evaluation."""

    def on_predict_batch_begin(self, step: int, logs: Logs = None) -> None:
        """Before a batch of prediction."""

    def on_predict_batch_end(self, step: int, logs: Logs = None) -> None:
        """After a batch of prediction."""


class ModelCheckpoint(Callback):
    """Saves the Model as `save_dir/<epoch>` after every `save_freq` epochs from the first, and as `save_dir/final`."""

    def __init__(self, save_freq: int = 1, save_dir: str | None = None) -> None:
        super().__init__()
        self.save_freq, self.save_dir = save_freq, save_dir

    def _save(self, name: str) -> None:
        if self.save_dir and is_first_rank():
            path = os.path.join(self.save_dir, name)
            print(f"save checkpoint at {os.path.abspath(path)}")
            self.model.save(path)

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if epoch % self.save_freq == 0:
            self._save(str(epoch))

    def on_train_end(self, logs: Logs = None) -> None:
        self._save("final")


class LRScheduler(Callback):
    """Advances the optimizer's schedule after each batch or each epoch. By default `fit` does the former."""

    def __init__(self, by_step: bool = True, by_epoch: bool = False) -> None:
        if by_step and by_epoch:
            raise located(ArgumentError, "only one of by_step and by_epoch may be set")
        super().__init__()
        self.by_step, self.by_epoch = by_step, by_epoch

    def _advance(self) -> None:
        if isinstance(schedule := self.model._optimizer._learning_rate, lr.LRScheduler):
            schedule.step()

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        if self.by_epoch:
            self._advance()

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        if self.by_step:
            self._advance()


class _Watching(Callback):
    """Follows one logged value from evaluation to evaluation."""

    def __init__(self, monitor: str, mode: str, min_delta: float, patience: int, verbose: int) -> None:
        super().__init__()
        if mode not in ("auto", "min", "max"):
            warn_at_user(f"mode must be 'auto', 'min' or 'max', so {mode!r} counts as 'auto'")
        self.monitor, self.min_delta, self.patience, self.verbose = monitor, abs(min_delta), patience, verbose
        self._sign = 1 if mode == "max" or (mode != "min" and "acc" in monitor) else -1
        self._worst = -self._sign * math.inf

    def _measured(self, logs: Logs) -> float | None:
        if logs and self.monitor in logs:
            return first_number(logs[self.monitor])
        warn_at_user(f"{type(self).__name__} monitors {self.monitor!r}, but the evaluation has {list(logs or ())}")
        return None

    def _improves(self, measured: float, best: float) -> bool:
        return self._sign * (measured - best) > self.min_delta


class EarlyStopping(_Watching):
    """Ends `fit` when `patience` evaluations in a row have not improved `monitor` by more than `min_delta`.

    `mode` is "min", "max", or "auto", which maximises a name that has "acc". The first must beat `baseline`. With
    `save_best_model`, the best so far is `best_model` in the `save_dir` of `fit`.
    """

    def __init__(
        self,
        monitor: str = "loss",
        mode: str = "auto",
        patience: int = 0,
        verbose: int = 1,
        min_delta: float = 0,
        baseline: float | None = None,
        save_best_model: bool = True,
    ) -> None:
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.baseline, self.save_best_model = baseline, save_best_model
        self.save_dir: str | None = None
        EarlyStopping.on_train_begin(self)

    def on_train_begin(self, logs: Logs = None) -> None:
        self.wait_epoch = self.stopped_epoch = 0
        self.best_value = self._worst if self.baseline is None else self.baseline

    def on_eval_end(self, logs: Logs = None) -> None:
        if (measured := self._measured(logs)) is None:
            return
        self.stopped_epoch += 1
        if self._improves(measured, self.best_value):
            self.best_value, self.wait_epoch = measured, 0
            if self.save_best_model and self.save_dir is not None:
                self.model.save(os.path.join(self.save_dir, "best_model"))
            return
        self.wait_epoch += 1
        if self.wait_epoch >= self.patience:
            self.model.stop_training = True
            if self.verbose and is_first_rank():
                print(f"Epoch {self.stopped_epoch}: Early stopping.")


class ReduceLROnPlateau(_Watching):
    """Multiplies the learning rate by `factor`, down to `min_lr`, where `EarlyStopping` would stop.

    It then rests for `cooldown` evaluations. The rate must be a number and no schedule.
    """

    def __init__(
        self,
        monitor: str = "loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 1,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0,
    ) -> None:
        if not factor < 1:
            raise located(ArgumentError, f"factor must be below 1, not {factor}")
        super().__init__(monitor, mode, min_delta, patience, verbose)
        self.factor, self.cooldown, self.min_lr = factor, cooldown, min_lr
        ReduceLROnPlateau.on_train_begin(self)

    def on_train_begin(self, logs: Logs = None) -> None:
        self.best, self.wait, self.cooldown_counter, self.epoch = self._worst, 0, 0, 0

    def on_eval_end(self, logs: Logs = None) -> None:
        optimizer = self.model._optimizer
        if (measured := self._measured(logs)) is None:
            return
        if optimizer is None or isinstance(optimizer._learning_rate, lr.LRScheduler):
            return warn_at_user("ReduceLROnPlateau needs an optimizer whose learning rate is a number")
        self.epoch, self.cooldown_counter = self.epoch + 1, max(self.cooldown_counter - 1, 0)
        if self._improves(measured, self.best):
            self.best, self.wait = measured, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and optimizer.get_lr() > self.min_lr:
                optimizer.set_lr(max(optimizer.get_lr() * self.factor, self.min_lr))
                self.cooldown_counter, self.wait = self.cooldown, 0
                if self.verbose and is_first_rank():
                    print(f"Epoch {self.epoch}: ReduceLROnPlateau reducing learning rate to {optimizer.get_lr()}.")
