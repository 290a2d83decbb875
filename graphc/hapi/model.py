"""`Model`: the training loop around a Layer."""

from __future__ import annotations

import inspect
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphc.files.disk import PathLike
from graphc.framework.variables import Parameter
from graphc.graph.errors import ArgumentError, DTypeError, located, warn_at_user
from graphc.hapi import checkpoints
from graphc.hapi.callbacks import Callback, EarlyStopping, is_first_rank
from graphc.hapi.loops import Audience, Shares, fields_of, length_of, loader_of
from graphc.hapi.objective import listed
from graphc.hapi.steps import EagerSteps, StaticSteps, Steps, precision_of
from graphc.hapi.tables import summary
from graphc.io.samplers import require_positive
from graphc.metric import Metric
from graphc.nn.layer.layers import Layer
from graphc.ops.math.conversion import to_tensor
from graphc.optimizer.optimizer import Optimizer
from graphc.static.input_spec import InputSpec
from graphc.tracing.bind import eagerly, in_dynamic_mode
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor

Specs: TypeAlias = "InputSpec | Sequence[InputSpec] | Mapping[str, InputSpec] | None"
Callbacks: TypeAlias = "Callback | Sequence[Callback] | None"


def _tensors(fields: Any) -> list[Tensor]:
    with eagerly():
        return [to_tensor(x) for x in listed(fields)]


def _array(x: Any) -> Any:
    """NumPy has no bfloat16 of its own."""
    if not isinstance(x, Tensor):
        return x
    return x.host_array.astype(np.float32) if x.dtype.label == "bfloat16" else x.numpy()


class Model:
    """Trains, evaluates and runs `network`, with a compiled step. Under a launcher, it does so data-parallel.

    A batch has a field for each of `inputs`, by default for each argument of `forward`, and its other fields are
    labels. Static mode needs an InputSpec for each of both.
    """

    def __init__(self, network: Layer, inputs: Specs = None, labels: Specs = None) -> None:
        self.network, self.mode, self.stop_training = network, "train", False
        if isinstance(inputs, Mapping):
            inputs = [inputs[name] for name in self._argument_names() if name in inputs]
        self._inputs = listed(inputs)
        self._labels = list(labels.values()) if isinstance(labels, Mapping) else listed(labels)
        if not all(isinstance(spec, InputSpec) for spec in self._inputs + self._labels):
            raise located(DTypeError, f"inputs and labels must be InputSpecs, not {inputs!r} and {labels!r}")
        if not self._inputs and not in_dynamic_mode():
            raise located(DTypeError, "in static mode a Model needs an InputSpec for each input")
        self._optimizer: Optimizer | None = None
        self._loss: Callable[..., Any] | None = None
        self._metrics: list[Metric] = []
        self._prepared: Steps | None = None
        self._shares = Shares()

    def _argument_names(self) -> list[str]:
        arguments = inspect.signature(self.network.forward).parameters.values()
        return [argument.name for argument in arguments if argument.kind <= argument.POSITIONAL_OR_KEYWORD]

    def prepare(
        self,
        optimizer: Optimizer | None = None,
        loss: Callable[..., Any] | None = None,
        metrics: Metric | Sequence[Metric] | None = None,
        amp_configs: str | Mapping[str, Any] | None = None,
    ) -> None:
        """Choose how to train and what to measure. `loss(*outputs, *labels)` gives one loss, or several that add up.

        `amp_configs` is a level of `amp.auto_cast`, or a dict of its arguments and those of `amp.GradScaler`.
        """
        if loss is not None and not callable(loss):
            raise located(DTypeError, f"loss must be a Layer or a function, not {type(loss).__name__}")
        if not all(isinstance(metric, Metric) for metric in listed(metrics)):
            raise located(DTypeError, f"metrics must be instances of metric.Metric, not {metrics!r}")
        shared = self.network, optimizer, loss, precision_of(amp_configs)
        if in_dynamic_mode():
            self._prepared = EagerSteps(*shared, inputs=self._inputs)
        else:
            self._prepared = StaticSteps(*shared, inputs=self._inputs, labels=self._labels)
        self._optimizer, self._loss, self._metrics = optimizer, loss, listed(metrics)

    @property
    def _steps(self) -> Steps:
        if self._prepared is None:
            self.prepare()
        assert self._prepared is not None
        return self._prepared

    def train_batch(self, inputs: Any, labels: Any = None, update: bool = True) -> Any:
        """Take one step. Returns the list of losses, paired with that of the metrics if there are any.

        With `update=False`, the gradients are only added to those of the next call.
        """
        if self._optimizer is None or self._loss is None:
            raise located(ArgumentError, "training needs an optimizer and a loss", "hint: pass them to prepare")
        return self._batch("train", inputs, labels, update)

    def eval_batch(self, inputs: Any, labels: Any = None) -> Any:
        """The lists of the losses and of the metrics as a pair, or the one of them that there is."""
        return self._batch("eval", inputs, labels)

    def predict_batch(self, inputs: Any) -> list[Any]:
        """The network's outputs in evaluation mode, as a list of arrays."""
        return list(self._batch("test", inputs, None))

    def _batch(self, mode: str, inputs: Any, labels: Any, update: bool = True) -> Any:
        self.mode, labels = mode, _tensors(labels)
        outputs, losses = self._steps.run(mode, _tensors(inputs), labels, update)
        with eagerly(), using(grad_enabled=False):
            if mode == "test":
                return map(_array, self._shares.whole(outputs))
            measured = outputs + labels
            if mode == "eval":  # All ranks must agree, as on when to stop.
                measured, losses = self._shares.whole(measured) if self._metrics else [], self._shares.means(losses)
            metrics = [metric.update(*map(_array, listed(metric.compute(*measured)))) for metric in self._metrics]
        arrays = list(map(_array, losses))
        return (arrays, metrics) if arrays and metrics else arrays or metrics

    def fit(
        self,
        train_data: Any = None,
        eval_data: Any = None,
        batch_size: int | Sequence[int] = 1,
        epochs: int = 1,
        eval_freq: int = 1,
        log_freq: int = 10,
        save_dir: str | None = None,
        save_freq: int = 1,
        verbose: int = 2,
        drop_last: bool = False,
        shuffle: bool = True,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        accumulate_grad_batches: int = 1,
        num_iters: int | None = None,
    ) -> None:
        """Train on a Dataset or an iterable of batches for `epochs`, or else for `num_iters` batches.

        `batch_size` may be a pair, for training and for evaluation. `eval_freq` and `save_freq` count epochs. The
        gradients of `accumulate_grad_batches` batches add up to one step.
        """
        if train_data is None:
            raise located(ArgumentError, "train_data is missing")
        for name, count in {"eval_freq": eval_freq, "accumulate_grad_batches": accumulate_grad_batches}.items():
            require_positive(count, name)
        sizes = listed(batch_size)
        loader = loader_of(train_data, sizes[0], num_workers, shuffle, drop_last)
        eval_loader, steps, left = loader_of(eval_data, sizes[-1], num_workers), length_of(loader, num_iters), num_iters
        if num_iters is not None:
            require_positive(num_iters, "num_iters")
            epochs = -(-num_iters // steps) if steps else epochs
        params = {"epochs": epochs, "steps": steps, "verbose": verbose, "metrics": self._metrics_name()}
        audience, logs = Audience(callbacks, self, params, log_freq, save_freq, save_dir), dict[str, Any]()
        if eval_data is None and any(isinstance(callback, EarlyStopping) for callback in audience.callbacks):
            warn_at_user("EarlyStopping needs eval_data")
        self.stop_training = False
        audience.tell("train_begin", None)
        for epoch in range(epochs):
            audience.tell("epoch_begin", epoch, None)
            logs = self._pass("train", loader, audience, left, accumulate_grad_batches)[0]
            audience.tell("epoch_end", epoch, logs)
            if eval_data is not None and epoch % eval_freq == 0:
                self._evaluate(eval_loader, audience, None)
            left = left and left - logs.get("step", -1) - 1
            if self.stop_training or left == 0:
                break
        audience.tell("train_end", logs)

    def evaluate(
        self,
        eval_data: Any,
        batch_size: int = 1,
        log_freq: int = 10,
        verbose: int = 2,
        num_workers: int = 0,
        callbacks: Callbacks = None,
        num_iters: int | None = None,
    ) -> dict[str, Any]:
        """Each metric over the data, or its first `num_iters` batches. As in Paddle, "loss" is the last batch's."""
        if num_iters is not None:
            require_positive(num_iters, "num_iters")
        audience = Audience(callbacks, self, {"verbose": verbose, "metrics": self._metrics_name()}, log_freq)
        logs = self._evaluate(loader_of(eval_data, batch_size, num_workers), audience, num_iters)
        return {name: logs[name] for name in self._metrics_name() if name in logs}

    def _evaluate(self, loader: Any, audience: Audience, limit: int | None) -> dict[str, Any]:
        audience.tell("eval_begin", {"steps": length_of(loader, limit), "metrics": self._metrics_name()})
        logs = self._pass("eval", loader, audience, limit)[0]
        audience.tell("eval_end", logs)
        return logs

    def predict(
        self,
        test_data: Any,
        batch_size: int = 1,
        num_workers: int = 0,
        stack_outputs: bool = False,
        verbose: int = 1,
        callbacks: Callbacks = None,
    ) -> list[Any]:
        """For each output of the network, a tuple of the batches' arrays, or with `stack_outputs` one array."""
        loader = loader_of(test_data, batch_size, num_workers)
        audience = Audience(callbacks, self, {"verbose": verbose, "metrics": []}, 2)
        audience.tell("predict_begin", {"steps": length_of(loader)})
        logs, batches = self._pass("predict", loader, audience)
        audience.tell("predict_end", logs)
        return [_stacked(output) if stack_outputs else output for output in zip(*batches, strict=True)]

    def _pass(
        self, stage: str, loader: Any, audience: Audience, limit: int | None = None, batches_per_step: int = 1
    ) -> tuple[dict[str, Any], list[Any]]:
        """The last batch's logs, and the predictions."""
        logs, predictions, steps = dict[str, Any](), [], length_of(loader, limit)
        inputs = len(self._inputs or self._argument_names()) or 1
        self._shares = Shares(loader)
        self._reset_metrics()
        try:
            for step, fields in enumerate(map(fields_of, itertools.islice(loader, limit))):
                audience.tell(f"{stage}_batch_begin", step, logs)
                if stage == "predict":
                    predictions.append(self.predict_batch(fields[:inputs]))
                elif stage == "eval":
                    logs |= self._logged(self.eval_batch(fields[:inputs], fields[inputs:]))
                else:
                    update = (step + 1) % batches_per_step == 0 or step + 1 == steps
                    logs |= self._logged(self.train_batch(fields[:inputs], fields[inputs:], update))
                logs |= {"step": step, "batch_size": self._shares.advance((np.shape(fields[0]) or [1])[0])}
                audience.tell(f"{stage}_batch_end", step, logs)
        finally:
            self._shares = Shares()
            self._reset_metrics()
        return logs, predictions

    def _logged(self, results: Any) -> dict[str, Any]:
        losses = [] if self._loss is None else [[loss.item() for loss in (results[0] if self._metrics else results)]]
        values = losses + [value for metric in self._metrics for value in listed(metric.accumulate())]
        if len(values) != len(names := self._metrics_name()):
            raise located(ArgumentError, f"the loss and the metrics give {len(values)} values for the names {names}")
        return dict(zip(names, values, strict=True))

    def _metrics_name(self) -> list[str]:
        return ["loss"] * (self._loss is not None) + [name for each in self._metrics for name in listed(each.name())]

    def _reset_metrics(self) -> None:
        for metric in self._metrics:
            metric.reset()

    def save(self, path: PathLike, training: bool = True) -> None:
        """Write `path.pdparams` and `path.pdopt`, or with `training=False` export the network. Only rank 0 writes."""
        if is_first_rank() and training:
            checkpoints.write(os.fspath(path), self.network, self._optimizer, self._steps.scaler)
        elif is_first_rank():
            self._steps.export(os.fspath(path))

    def load(self, path: PathLike, skip_mismatch: bool = False, reset_optimizer: bool = False) -> None:
        """Continue from what `save` wrote. `skip_mismatch` leaves out a weight that is missing or of another shape."""
        optimizer, scaler = (None, None) if reset_optimizer else (self._optimizer, self._steps.scaler)
        checkpoints.read(os.fspath(path), self.network, optimizer, scaler, skip_mismatch)

    def parameters(self, *args: Any, **kwargs: Any) -> list[Parameter]:
        """Those of the network."""
        return self.network.parameters(*args, **kwargs)

    def summary(self, input_size: Any = None, dtype: Any = None) -> dict[str, int]:
        """`summary` of the network, by default for its `inputs`."""
        return summary(self.network, input_size or self._inputs or None, dtype)


def _stacked(arrays: Sequence[Any]) -> Any:
    """Paddle makes rows of vectors, which it cannot once the last batch is smaller."""
    return np.vstack(arrays) if len({array.shape for array in arrays}) == 1 else np.concatenate(arrays)
