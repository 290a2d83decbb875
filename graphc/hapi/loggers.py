"""The callbacks that report progress. In a job, only the first rank does."""

from __future__ import annotations

import functools
import importlib
import numbers
import time
from collections.abc import Sequence
from typing import Any

from graphc.hapi.callbacks import Callback, Logs, first_number, is_first_rank
from graphc.hapi.progressbar import ProgressBar


class _Progress:
    """One pass over the data."""

    def __init__(self, steps: int | None, names: Sequence[str], log_freq: int, verbose: int) -> None:
        self._names, self._log_freq, self._verbose = names, log_freq, verbose
        self._done = self._reported = self.samples = 0
        self._start = self._latest = time.perf_counter()
        self._reading = 0.0
        self._bar = ProgressBar(steps, verbose=verbose)

    def begin_batch(self) -> None:
        self._reading += time.perf_counter() - self._latest

    def end_batch(self, logs: dict[str, Any]) -> None:
        self._done, self.samples = self._done + 1, self.samples + logs.get("batch_size", 1)
        if self._done % self._log_freq == 0:
            self._report(logs)
        self._latest = time.perf_counter()

    def end(self, logs: dict[str, Any]) -> None:
        if self._reported < self._done:
            self._report(logs)
        self._bar.close()

    def _report(self, logs: dict[str, Any]) -> None:
        self._reported, seconds = self._done, time.perf_counter() - self._start
        values = [(name, logs[name]) for name in self._names if name in logs]
        if self._verbose == 3:
            values.append(("avg_reader_cost", f"{self._reading / self._done:.5f} sec"))
            values.append(("avg_batch_cost", f"{(seconds - self._reading) / self._done:.5f} sec"))
            values.append(("ips", f"{self.samples / seconds:.5f} samples/sec"))
        self._bar.update(self._done, values)


class ProgBarLogger(Callback):
    """Shows the loss and the metrics every `log_freq` batches.

    `verbose` is 0 for nothing, 1 for a bar, 2 for lines, and 3 for lines that also tell reading from computing time.
    """

    def __init__(self, log_freq: int = 1, verbose: int = 2) -> None:
        super().__init__()
        self.log_freq, self.verbose = log_freq, verbose

    def _say(self, line: str) -> None:
        if self.verbose and is_first_rank():
            print(line)

    def _begin(self, heading: str, plan: Logs) -> None:
        self._say(heading)
        plan, verbose = plan or {}, self.verbose if is_first_rank() else 0
        self._progress = _Progress(plan.get("steps"), plan.get("metrics", ()), self.log_freq, verbose)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}", self.params)

    def on_eval_begin(self, logs: Logs = None) -> None:
        self._begin("Eval begin...", logs)

    def on_predict_begin(self, logs: Logs = None) -> None:
        self._begin("Predict begin...", logs)

    def on_train_batch_begin(self, step: int, logs: Logs = None) -> None:
        self._progress.begin_batch()

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self._progress.end_batch(logs or {})

    on_eval_batch_begin = on_predict_batch_begin = on_train_batch_begin
    on_eval_batch_end = on_predict_batch_end = on_train_batch_end

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self._progress.end(logs or {})

    def on_eval_end(self, logs: Logs = None) -> None:
        self._progress.end(logs or {})
        self._say(f"Eval samples: {self._progress.samples}")

    def on_predict_end(self, logs: Logs = None) -> None:
        self._progress.end(logs or {})
        self._say(f"Predict samples: {self._progress.samples}")


class _Dashboard(Callback):
    """Sends "train/<name>" after each batch, and "eval/<name>" after each evaluation."""

    epoch = train_step = 0
    _is_fitting = False

    def _write(self, mode: str, step: int, scalars: dict[str, float]) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        raise NotImplementedError

    def _send(self, mode: str, step: int, logs: Logs) -> None:
        logged = {name: item for name, item in (logs or {}).items() if isinstance(item, list | tuple | numbers.Real)}
        scalars = {f"{mode}/{name}": first_number(logged[name]) for name in self.params["metrics"] if name in logged}
        if is_first_rank():
            self._write(mode, step, scalars)

    def on_train_begin(self, logs: Logs = None) -> None:
        self.train_step, self._is_fitting = 0, True

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self.epoch = epoch

    def on_train_batch_end(self, step: int, logs: Logs = None) -> None:
        self.train_step += 1
        self._send("train", self.train_step, logs)

    def on_eval_end(self, logs: Logs = None) -> None:
        self._send("eval", self.epoch, logs)
        if not self._is_fitting:
            self._close()

    def on_train_end(self, logs: Logs = None) -> None:
        self._is_fitting = False
        self._close()


class VisualDL(_Dashboard):
    """Writes the loss and the metrics to `log_dir`. It needs the package `visualdl`."""

    def __init__(self, log_dir: str) -> None:
        super().__init__()
        self.log_dir = log_dir

    @functools.cached_property
    def writer(self) -> Any:
        """The `LogWriter`."""
        return importlib.import_module("visualdl").LogWriter(self.log_dir)

    def _write(self, mode: str, step: int, scalars: dict[str, float]) -> None:
        for tag, number in scalars.items():
            self.writer.add_scalar(tag=tag, step=step, value=number)

    def _close(self) -> None:
        if "writer" in vars(self):
            vars(self).pop("writer").close()


class WandbCallback(_Dashboard):
    """Sends the loss and the metrics to the current run of the package `wandb`, or to a new one with these settings."""

    def __init__(
        self,
        project: str | None = None,
        entity: str | None = None,
        name: str | None = None,
        dir: str | None = None,
        mode: str | None = None,
        job_type: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        self.wandb = importlib.import_module("wandb")
        settings = {"project": project, "entity": entity, "name": name, "dir": dir, "mode": mode, "job_type": job_type}
        self.wandb_args = settings | kwargs

    @functools.cached_property
    def run(self) -> Any:
        """The run, which starts when it is first needed."""
        run = self.wandb.run or self.wandb.init(**self.wandb_args)
        run.define_metric("train/*", step_metric="train/step")
        run.define_metric("eval/*", step_metric="epoch")
        return run

    def _write(self, mode: str, step: int, scalars: dict[str, float]) -> None:
        self.run.log({"train/step" if mode == "train" else "epoch": step, **scalars})

    def _close(self) -> None:
        if "run" in vars(self):
            vars(self).pop("run").finish()
