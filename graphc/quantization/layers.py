"""Quantizing a Layer: the graphs of its export are converted, and loaded again."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphc.files.models import Member, Method, Model
from graphc.files.trees import Stored
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.jit.exporting import exported
from graphc.jit.translated import TranslatedLayer
from graphc.nn.layer.layers import Layer
from graphc.quantization.choice import Choice
from graphc.quantization.converting import Converter, Scheme, Source
from graphc.static.input_spec import InputSpec
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor


def quantized_layer(
    layer: Layer, scheme: Scheme, choice: Choice, samples: Iterator[Any] | None, input_spec: Sequence[Any] | None
) -> TranslatedLayer:
    if samples is None or input_spec is not None:
        model = exported(layer, input_spec)
    else:
        model, samples = _traced_on(layer, _as_inputs(first := next(samples))), itertools.chain([first], samples)
    for key, member in model.members.items():
        choice.aliases.setdefault(member.weight, [str(model.weights[member.weight].name)]).append(key)
    converter = Converter(scheme, {key: weight.array for key, weight in model.weights.items()}, choice)

    def as_feed(sample: Any) -> dict[str, Any]:
        if len(inputs := _as_inputs(sample)) != len(names := model.first.feeds):
            raise located(ArgumentError, f"the model takes the inputs {names}, but a sample has {len(inputs)}")
        return dict(zip(names, inputs, strict=True))

    feeds = None if samples is None else map(as_feed, samples)
    graphs = [method.evaluation for method in model.methods.values()]
    programs = converter.converted([Source(x.program, x.keys, feeds if x is graphs[0] else None) for x in graphs])
    methods, used = {}, set[str]()
    for name, graph, program in zip(model.methods, graphs, programs, strict=True):
        keys = {label: graph.keys.get(label, x.name) for label, x in program.variables.items() if label != RNG_STATE}
        methods[name] = Method(graph._replace(program=program, keys=keys), "it is quantized")
        used.update(keys.values())
    members = {key: x._replace(stop_gradient=True) for key, x in model.members.items() if x.weight in used}
    weights = {key: weight for key, weight in model.weights.items() if key in used}
    for key, x in converter.made.items():
        members[key], weights[key] = Member(key, False, True), Stored(x.array, key)
    return TranslatedLayer(Model(methods, weights, members))


def _as_inputs(sample: Any) -> list[Any]:
    inputs = list(sample) if isinstance(sample, list | tuple) else [sample]
    if not all(isinstance(x, Tensor | np.ndarray) for x in inputs):
        kinds = [type(x).__name__ for x in inputs]
        raise located(DTypeError, f"a Layer's sample is a tensor or an array, or a tuple of them, not {kinds}")
    return inputs


def _traced_on(layer: Layer, inputs: Sequence[Any]) -> Model:
    """For the inputs that the Layer has declared, or else for these at any batch size that its code allows."""
    if isinstance(layer, TranslatedLayer) or getattr(layer.forward, "input_spec", None):
        return exported(layer, None)
    with suppress(TypeError, ValueError, NotImplementedError):
        return exported(layer, [InputSpec([-1, *x.shape[1:]][: x.ndim], x.dtype) for x in inputs])
    return exported(layer, inputs)
