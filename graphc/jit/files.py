"""Exporting eager code as a model, and loading a model as a Layer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphc.files import pairs
from graphc.files.disk import PathLike
from graphc.files.objects import check_options
from graphc.files.trees import Stored
from graphc.framework.program import Program
from graphc.framework.variables import Parameter, Persistent
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.nodes import Op
from graphc.jit.static_function import to_static
from graphc.jit.trace import trace_for_export
from graphc.nn.layer.layers import Layer
from graphc.static.inference import for_inference
from graphc.static.input_spec import InputSpec
from graphc.tracing import core
from graphc.tracing.bind import rebind, snapshot
from graphc.tracing.random_bits import RNG_STATE, generator
from graphc.tracing.replay import replay
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import name_in
from graphc.utils import unique_name
from graphc.utils.structures import Slot, fill, map_leaves

__all__ = ["TranslatedLayer", "load", "save"]


def save(layer: Callable[..., Any], path: PathLike, input_spec: Sequence[Any] | None = None, **configs: Any) -> None:
    """Export a Layer or a function, in evaluation mode, as `path.pdmodel` and `path.pdiparams`.

    Without `input_spec`, the inputs are those that `to_static` was given, or else those of its latest call, with
    any batch size if the code allows that.

    `jit.load` and `static.load_inference_model` read the result, and need none of the model's source.
    """
    for layout in ("combine_params", "clip_extra"):  # There is one weights file, and no attribute to leave out.
        configs.pop(layout, None)
    check_options(
        configs,
        output_spec=None,
        input_names_after_prune=None,
        with_hook=True,
        skip_forward=False,
        skip_prune_program=False,
        separate_parameters=False,
    )
    if not callable(layer):
        raise located(DTypeError, f"expected a Layer or a function, not {type(layer).__name__}")
    root = layer if isinstance(layer, Layer) else getattr(getattr(layer, "dygraph_function", layer), "__self__", None)
    modes = {member: member.training for member in root.sublayers(True)} if isinstance(root, Layer) else {}
    try:
        for member in modes:
            member.training = False
        traced, feeds, results, structure = _trace(layer, input_spec)
    finally:
        for member, training in modes.items():
            member.training = training
    program, names = for_inference(traced, feeds, results, keep_assignments=True)
    members = root.state_dict(use_hook=False) if isinstance(root, Layer) else {}
    keys: dict[str | None, str] = {}
    for key, tensor in members.items():
        if (name := name_in(program, tensor)) in program.variables:
            keys.setdefault(name, key)
    keys |= {name: name for name in program.variables if name not in keys and name != RNG_STATE}
    weights = {key: Stored(program.variables[str(name)].array, name) for name, key in keys.items()}
    outputs = map_leaves(fill(structure, [Slot(index) for index in range(len(results))]), _position)
    pairs.write_model(path, pairs.Model(program, names, weights, outputs))


def _trace(layer: Callable[..., Any], input_spec: Sequence[Any] | None) -> tuple[Program, Any, Any, Any]:
    """Paddle checks no shapes, so its scripts run a model at other batch sizes than the one it was last called with."""
    forward = getattr(layer, "forward", layer)
    arguments, keywords = getattr(forward, "latest_arguments", None) or ((), {})
    if input_spec is None and getattr(forward, "input_spec", None) is None and arguments and not keywords:
        with suppress(TypeError, ValueError, NotImplementedError):  # The code needs to know the size.
            return trace_for_export(layer, map_leaves(arguments, _any_batch))
    return trace_for_export(layer, input_spec)


def _any_batch(item: Any) -> Any:
    if not isinstance(item, InputSpec) or len(item.shape) < 2 or item.shape[0] == 1:  # A 1 may be squeezed away.
        return item
    return InputSpec([-1, *item.shape[1:]], item.dtype, item.name, item.stop_gradient)


def _position(output: object) -> int | None:
    if not isinstance(output, Slot | None):
        kind = type(output).__name__
        raise located(UnsupportedError, f"a model returns Tensors, in lists, tuples and dicts, but not a {kind}")
    return None if output is None else output.index


def load(path: PathLike, **configs: Any) -> TranslatedLayer:
    """The model that `jit.save` or `static.save_inference_model` exported, as a Layer that can be trained further."""
    check_options(configs, model_filename=None, params_filename=None)
    return TranslatedLayer(pairs.read_model(path))


class TranslatedLayer(Layer):
    """What `jit.load` returns. It takes the model's input tensors in order, and runs compiled in both directions.

    Its state dict has the original's keys. The graph is that of evaluation mode, whatever `train` says.
    """

    def __init__(self, model: pairs.Model) -> None:
        super().__init__()
        self._model, self._keys = model, {weight.name: key for key, weight in model.weights.items()}
        for key, weight in model.weights.items():
            declared = model.program.variables[str(weight.name)]
            variable = (Parameter if declared.is_parameter else Persistent)(EagerValue(weight.array))
            variable.state_name = unique_name.generate(f"{weight.name}_loaded")  # The original may live on beside it.
            variable.stop_gradient = declared.stop_gradient
            self._claim("_parameters" if declared.is_parameter else "_buffers", key, variable)
        types = {op.attrs["name"]: op.attrs["type"] for op in model.program.block.ops if op.kind is prim.data}
        self._specs = [
            InputSpec([size if isinstance(size, int) else -1 for size in types[name].shape], types[name].dtype, name)
            for name in model.feeds
        ]
        self._compiled = to_static(self._replay, self._specs)
        self.eval()

    def program(self) -> Program:
        """The graph that was loaded."""
        return self._model.program

    def forward(self, *inputs: Any) -> Any:
        if len(inputs) != len(self._specs):
            raise located(DTypeError, f"the model takes the inputs {self._model.feeds}, but {len(inputs)} are given")
        tensors = [x if isinstance(x, Tensor) else core.constant(np.array(x)) for x in inputs]
        for x, spec in zip(tensors, self._specs, strict=True):
            if x.dtype is not spec.dtype:
                raise located(DTypeError, f"the input {spec.name!r} must be {spec.dtype}, not {x.type}")
            sizes = zip(spec.shape, x.sizes, strict=False)
            if x.ndim != len(spec.shape) or any(isinstance(b, int) and a not in (-1, b) for a, b in sizes):
                raise located(ShapeError, f"the input {spec.name!r} must have shape {list(spec.shape)}, not {x.type}")
        return self._compiled(*tensors)

    def _variable(self, name: str) -> Tensor:
        if name == RNG_STATE:
            return generator
        variable: Tensor = getattr(self, self._keys[name])
        return variable

    def _replay(self, *inputs: Tensor) -> Any:
        program, feeds = self._model.program, dict(zip(self._model.feeds, inputs, strict=True))

        def source(op: Op) -> Tensor:
            return feeds[op.attrs["name"]] if op.kind is prim.data else snapshot(self._variable(op.attrs["name"]))

        whole = edit.excerpt(program.block.ops, [*program.block.results, *program.updates.values()])
        results = replay(whole, [], source=source)
        for name, value in zip(program.updates, results[len(program.block.results) :], strict=True):
            rebind(self._variable(name), value)
        return map_leaves(self._model.outputs, lambda position: None if position is None else results[position])
