"""`graphc.quantize`: a Program or a Layer with narrow weights, for inference."""

from __future__ import annotations

import fnmatch
import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from graphc.files.models import Member, Method, Model
from graphc.files.trees import Stored
from graphc.framework.program import Program
from graphc.framework.program_state import kept_variables, listed_names, read_state
from graphc.framework.scope import global_scope
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.jit.exporting import exported
from graphc.jit.translated import TranslatedLayer
from graphc.nn.layer.layers import Layer
from graphc.quantization.converting import Converter, Scheme, Source
from graphc.static.input_spec import InputSpec
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor

__all__ = ["quantize"]

_BITS = {"int4": 4, "int8": 8, "float16": 16, "bfloat16": 16}
_BLOCK_SIZES = (16, 32, 64, 128, 256)


def quantize(
    model: Any,
    dtype: DTypeLike = "int8",
    *,
    samples: Iterable[Any] | None = None,
    input_spec: Sequence[Any] | None = None,
    skip: str | Iterable[str] = (),
    block_size: int | None = None,
    weights_only: bool = False,
    tied_bits: int = 8,
) -> Any:
    """A copy of a Program or a Layer whose products, convolutions and embeddings have weights of `dtype`: "int8",
    "int4", "float16" or "bfloat16". `skip` names weights to leave out, or their layers, with `*` for any text.

    With int8, an op's input is rounded too, unless `weights_only`: to its range at each run, or to that which it has
    on the `samples`, which are feeds or a Layer's inputs. `block_size` weights of a row share a scale: by default 32
    for int4, and all for int8. With int4, an embedding that is also the output layer gets `tied_bits`, 8 or 4.
    A Layer is traced as by `jit.save`, on `input_spec` or the first sample.
    """
    scheme, choice = _scheme(dtype, block_size, weights_only, tied_bits), _Choice(skip)
    if samples is not None and not scheme.rounds_tensors:
        raise located(ArgumentError, "samples are only for int8, with neither block_size nor weights_only")
    if isinstance(model, Layer):
        return _quantized_layer(model, scheme, choice, samples, input_spec)
    if not isinstance(model, Program):
        raise located(DTypeError, f"expected a Program or a Layer, not {type(model).__name__}")
    if input_spec is not None:
        raise located(ArgumentError, "input_spec is for a Layer; a Program knows its feeds")
    _require_inference(model)
    variables = {name: x for name, x in kept_variables(model).items() if name != RNG_STATE}
    converter = Converter(scheme, read_state(variables, global_scope()), choice.takes)
    feeds = None if samples is None else map(_as_feed, _peeked(samples)[1])
    (program,) = converter.converted([Source(model, {name: name for name in variables}, feeds)])
    choice.check(converter)
    return program


def _scheme(dtype: DTypeLike, block: int | None, weights_only: bool, tied_bits: int) -> Scheme:
    label = dtype if isinstance(dtype, str) else as_dtype(dtype).label
    if label not in _BITS:
        raise located(ArgumentError, f"dtype must be one of {listed_names(_BITS)}, not {dtype!r}")
    bits = _BITS[label]
    if block is not None and (bits == 16 or block not in _BLOCK_SIZES):
        message = f"block_size is for int4 and int8, and one of {_BLOCK_SIZES}, but it is {block!r} for {label}"
        raise located(ArgumentError, message)
    if tied_bits not in (8, min(bits, 8)):
        raise located(ArgumentError, f"tied_bits must be 8, or 4 for int4, but it is {tied_bits!r} for {label}")
    block = int(block) if block else 32 if bits == 4 else None
    return Scheme(bits, int(tied_bits), DType[label] if bits == 16 else None, block, bool(weights_only))


class _Choice:
    """Which weights `skip` leaves to be quantized."""

    def __init__(self, skip: str | Iterable[str]) -> None:
        self.patterns: list[Any] = [skip] if isinstance(skip, str | Tensor | Layer) else list(skip)
        if not all(isinstance(pattern, str) for pattern in self.patterns):
            raise located(DTypeError, f"skip must hold names, not {[type(item).__name__ for item in self.patterns]}")
        self.aliases: dict[str, list[str]] = {}  # By key, the other names of a Layer's weight.
        self.asked: dict[str, None] = {}

    def takes(self, key: str) -> bool:
        self.asked[key] = None
        return not any(self._matches(key, pattern) for pattern in self.patterns)

    def _matches(self, key: str, pattern: str) -> bool:
        return any(
            f"{name}.".startswith(f"{pattern}.") or fnmatch.fnmatchcase(f"{name}.", f"{pattern}.*")
            for name in (key, *self.aliases.get(key, ()))
        )

    def check(self, converter: Converter) -> None:
        for pattern in self.patterns:
            if not any(self._matches(key, pattern) for key in (*converter.arrays, *self.asked)):
                weights = f"hint: the weights are {listed_names(self.asked)}"
                raise located(ArgumentError, f"skip has {pattern!r}, which names nothing in the model", weights)
        if not converter.made:
            left = "that skip leaves" if self.asked else "whose weight is a float parameter or constant"
            raise located(ArgumentError, f"the model has no product, convolution or embedding {left}")


def _require_inference(program: Program) -> None:
    for op in program.block.walk():
        if op.group or op.kind is prim.gradient:
            hint = "hint: quantize program.clone(for_test=True), taken before any gradient is asked for"
            raise located(UnsupportedError, f"the Program trains or differentiates, at {op.location}", hint)


def _peeked(samples: Iterable[Any]) -> tuple[Any, Iterable[Any]]:
    """The first and all. They may be too many to hold."""
    if not isinstance(samples, Iterable) or isinstance(samples, Mapping | Tensor | np.ndarray | str):
        raise located(DTypeError, f"samples must be a list or an iterator of inputs, not {type(samples).__name__}")
    for first in (rest := iter(samples)):
        return first, itertools.chain([first], rest)
    raise located(ArgumentError, "samples is empty", "hint: without samples, the ranges are found at each run")


def _as_feed(sample: Any) -> Mapping[str, Any]:
    if not isinstance(sample, Mapping):
        raise located(DTypeError, f"a Program's sample is a dict of feeds, not {type(sample).__name__}")
    return sample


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


def _quantized_layer(
    layer: Layer, scheme: Scheme, choice: _Choice, samples: Iterable[Any] | None, input_spec: Sequence[Any] | None
) -> TranslatedLayer:
    first, samples = (None, None) if samples is None else _peeked(samples)
    model = exported(layer, input_spec) if samples is None or input_spec else _traced_on(layer, _as_inputs(first))
    for key, member in model.members.items():
        choice.aliases.setdefault(member.weight, [str(model.weights[member.weight].name)]).append(key)
    converter = Converter(scheme, {key: weight.array for key, weight in model.weights.items()}, choice.takes)

    def as_feed(sample: Any) -> dict[str, Any]:
        if len(inputs := _as_inputs(sample)) != len(names := model.first.feeds):
            raise located(ArgumentError, f"the model takes the inputs {names}, but a sample has {len(inputs)}")
        return dict(zip(names, inputs, strict=True))

    feeds, graphs = None if samples is None else map(as_feed, samples), [each[0] for each in model.methods.values()]
    for graph in graphs:
        _require_inference(graph.program)
    programs = converter.converted([Source(x.program, x.keys, feeds if x is graphs[0] else None) for x in graphs])
    methods, used = {}, set[str]()
    for name, graph, program in zip(model.methods, graphs, programs, strict=True):
        keys = {label: graph.keys.get(label, x.name) for label, x in program.variables.items() if label != RNG_STATE}
        methods[name] = Method(graph._replace(program=program, keys=keys), "it is quantized")
        used.update(keys.values())
    choice.check(converter)
    members = {key: x._replace(stop_gradient=True) for key, x in model.members.items() if x.weight in used}
    weights = {key: weight for key, weight in model.weights.items() if key in used}
    for key, x in converter.made.items():
        members[key], weights[key] = Member(key, False, True), Stored(x.array, key)
    return TranslatedLayer(Model(methods, weights, members))
