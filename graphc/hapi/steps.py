"""How a Model computes one batch: by a compiled function in eager mode, and by a Program in static mode."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc import amp, static
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, GraphcError, UnsupportedError, located
from graphc.hapi.objective import Results, outputs_and_losses
from graphc.jit.files import save
from graphc.jit.static_function import to_static
from graphc.nn.layer.data_parallel import DataParallel
from graphc.nn.layer.layers import Layer
from graphc.optimizer.distributed import DistributedOptimizer
from graphc.static.input_spec import InputSpec
from graphc.tracing import core
from graphc.tracing.bind import eagerly
from graphc.tracing.collectives import taken_from
from graphc.tracing.mode import using
from graphc.tracing.tensor import Tensor
from graphc.tracing.world import rank_and_size

_CASTING = ("level", "custom_white_list", "custom_black_list", "dtype")
# fmt: off
_SCALING = (
    "init_loss_scaling", "incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf",
    "use_dynamic_loss_scaling",
)
# fmt: on


def precision_of(amp_configs: str | Mapping[str, Any] | None) -> dict[str, Any]:
    options = {"level": amp_configs} if isinstance(amp_configs, str) else dict(amp_configs or {"level": "O0"})
    if options.setdefault("level", "O1") not in ("O0", "O1", "O2"):
        raise located(ArgumentError, f"the level of amp_configs must be 'O0', 'O1' or 'O2', not {options['level']!r}")
    if options.pop("use_fp16_guard", False):
        raise located(UnsupportedError, "use_fp16_guard=True is not supported")
    if unknown := options.keys() - {*_CASTING, *_SCALING}:
        raise located(ArgumentError, f"amp_configs has {sorted(unknown)}, but takes {[*_CASTING, *_SCALING]}")
    return options


class Steps:
    """What is built for a Model, and built again by `prepare`."""

    def __init__(self, network: Layer, optimizer: Any, loss: Any, precision: dict[str, Any]) -> None:
        self._network, self._optimizer, self._loss, self._level = network, optimizer, loss, precision["level"]
        casting, scaling = ({key: precision[key] for key in keys if key in precision} for keys in (_CASTING, _SCALING))
        self._casting = amp.auto_cast(**casting) if self._level != "O0" else contextlib.nullcontext()
        self.scaler = amp.GradScaler(self._level != "O0", **scaling)
        amp.decorate(network, optimizer, self._level, casting.get("dtype", "float16"))

    def _forward(self, function: Callable[..., Results], mode: str, inputs: list[Any], labels: list[Any]) -> Results:
        self._network.train() if mode == "train" else self._network.eval()
        with self._casting, using(grad_enabled=mode == "train"):
            return function(self._network, None if mode == "test" else self._loss, inputs, labels)

    def _scaled_total(self, losses: list[Tensor]) -> Tensor:
        return self.scaler.scale(sum(losses[1:], losses[0]))

    def run(self, mode: str, inputs: list[Tensor], labels: list[Tensor], update: bool) -> Results:
        """`mode` is "train", "eval" or "test". Training also takes the gradient, and with `update` a step."""
        raise NotImplementedError

    def export(self, path: str) -> None:
        raise NotImplementedError


class _Compiled(Layer):
    """All that is trained, as one Layer that calls a compiled function of its own for each mode."""

    def __init__(self, network: Layer, loss: Any) -> None:
        super().__init__()
        self.network, self.loss = network, loss
        self._functions = {mode: to_static(outputs_and_losses) for mode in ("train", "eval", "test")}

    def forward(self, mode: str, *arguments: Any) -> Any:
        return self._functions[mode](*arguments)


class EagerSteps(Steps):
    def __init__(self, *shared: Any, inputs: Sequence[InputSpec] | None) -> None:
        super().__init__(*shared)
        self._declared, self._seen = inputs, list[InputSpec]()
        self._compiled = DataParallel(_Compiled(self._network, self._loss))

    def run(self, mode: str, inputs: list[Tensor], labels: list[Tensor], update: bool) -> Results:
        self._seen = self._seen or [InputSpec(x.shape, x.dtype) for x in inputs]
        outputs, losses = self._forward(functools.partial(self._compiled, mode), mode, inputs, labels)
        if mode == "train":
            self._scaled_total(losses).backward()
        if mode == "train" and update:
            self.scaler.step(self._optimizer)
            self.scaler.update()
            self._compiled.clear_gradients()
        return outputs, losses

    def export(self, path: str) -> None:
        with self._casting if self._level == "O2" else contextlib.nullcontext():  # The weights are half precision.
            self._export(path)

    def _export(self, path: str) -> None:
        if self._declared:
            return save(self._network, path, self._declared)
        if not self._seen:
            raise located(UnsupportedError, "the inputs are not known", "hint: give Model its inputs, or run a batch")
        try:
            save(self._network, path, [InputSpec(x.shape and (None, *x.shape[1:]), x.dtype) for x in self._seen])
        except GraphcError:  # The network needs the batch size that it has had.
            save(self._network, path, self._seen)


def _of_first_rank(array: Array) -> Array:
    with eagerly():
        return taken_from(core.constant(array), 0, rank_and_size()[1]).array


class _Built(NamedTuple):
    program: static.Program
    feeds: list[Tensor]
    outputs: list[Tensor]
    losses: list[Tensor]


class StaticSteps(Steps):
    def __init__(self, *shared: Any, inputs: Sequence[InputSpec], labels: Sequence[InputSpec]) -> None:
        super().__init__(*shared)
        self._executor, self._specs = static.Executor(), {"input": inputs, "label": labels}
        modes = ["train"] * (self._optimizer is not None and self._loss is not None) + ["eval", "test"]
        self._built = {mode: self._build(mode) for mode in modes}
        self._initialize()

    def _feeds(self, kind: str) -> list[Tensor]:
        specs = enumerate(self._specs[kind])
        return [static.data(spec.name or f"{kind}{place}", spec.shape, spec.dtype) for place, spec in specs]

    def _build(self, mode: str) -> _Built:
        program = static.Program()
        with static.program_guard(program, static.default_startup_program()):
            inputs, labels = self._feeds("input"), [] if mode == "test" else self._feeds("label")
            outputs, losses = self._forward(outputs_and_losses, mode, inputs, labels)
            if mode == "train":
                optimizer = DistributedOptimizer(self._optimizer) if rank_and_size()[1] > 1 else self._optimizer
                self.scaler.minimize(optimizer, self._scaled_total(losses))
        return _Built(program, inputs + labels, outputs, losses)

    def _initialize(self) -> None:
        """Run the startup Program for the variables that have no value yet."""
        startup, scope = static.default_startup_program(), static.global_scope()
        known = {name: np.array(scope.var(name)) for name in scope.local_var_names() if name in startup.updates}
        self._executor.run(startup)
        for name, array in sorted(known.items()):
            is_replica = "train" in self._built and name in self._built["train"].program.variables
            scope.var(name).set(_of_first_rank(array) if is_replica else array)

    def run(self, mode: str, inputs: list[Tensor], labels: list[Tensor], update: bool) -> Results:
        program, feeds, outputs, losses = self._built[mode]
        if not update:
            raise located(UnsupportedError, "in static mode each batch updates the parameters")
        given, names = inputs + labels, [feed.name for feed in feeds]
        if len(given) != len(names):
            raise located(ArgumentError, f"a batch has {len(given)} fields for the inputs and labels {names}")
        found = self._executor.run(program, dict(zip(names, given, strict=True)), outputs + losses, return_numpy=False)
        return found[: len(outputs)], found[len(outputs) :]

    def export(self, path: str) -> None:
        program, feeds, outputs, _ = self._built["test"]
        static.save_inference_model(path, feeds, outputs, self._executor, program=program)
