"""Tracing eager code into a model: a graph for each method and mode, over one set of weights."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeAlias, cast

from graphc.files import trees
from graphc.files.models import FORWARD, Member, Method, Model, ModelGraph
from graphc.files.trees import Stored
from graphc.framework.program import Program
from graphc.framework.variables import State
from graphc.graph.errors import ArgumentError, UnsupportedError, located, warn_at_user
from graphc.graph.text.printer import fingerprint
from graphc.graph.verifier import verify
from graphc.jit.static_function import StaticFunction
from graphc.jit.translated import TranslatedLayer, can_name_a_method
from graphc.jit.unguarded import trace_for_export
from graphc.nn.layer.data_parallel import DataParallel
from graphc.nn.layer.layers import Layer
from graphc.static.inference import for_inference, warn_of_added
from graphc.static.input_spec import InputSpec
from graphc.tracing.random_bits import RNG_STATE
from graphc.tracing.tensor import Tensor
from graphc.utils.structures import Slot, leaves, map_leaves, parts_of

Function: TypeAlias = Callable[..., Any]
Specs: TypeAlias = "Sequence[Any] | None"


class Pruning(NamedTuple):
    """The names of the inputs and the positions of the outputs that a method keeps. None is all."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[int | Tensor] | None = None


def exported(target: Function, input_spec: Specs, skip_forward: bool = False, pruning: Pruning | None = None) -> Model:
    """The model of a Layer, with all of its state dict, or of a function, with what that uses.

    `pruning` is for its first method.
    """
    target = target._layers if isinstance(target, DataParallel) else target
    owner = getattr(getattr(target, "dygraph_function", target), "__self__", None)
    root = target if isinstance(target, Layer) else owner if isinstance(owner, Layer) else None
    if isinstance(target, Layer):
        functions = _methods(target, input_spec, skip_forward)
    elif skip_forward:
        raise located(ArgumentError, "skip_forward is for a Layer with other methods, not for a function")
    else:
        functions = {FORWARD: (target, input_spec)}
    weights, methods = _Weights(root, is_whole=root is target), dict[str, Method]()
    for name, (function, specs) in functions.items():
        trace = functools.partial(_trace, function, specs, is_alone=len(functions) == 1)
        trace = functools.partial(_pruned, trace, function, pruning) if pruning and not methods else trace
        with _in_mode(root, training=False):
            evaluation = weights.keyed(_graph(trace, training=False))
        methods[name] = Method(evaluation, _training_graph(root, trace, evaluation, weights))
    return weights.model(methods)


def _methods(layer: Layer, input_spec: Specs, skip_forward: bool) -> dict[str, tuple[Function, Specs]]:
    """What to trace under each name, with the inputs to trace it on if the function does not know them itself."""
    loaded = layer._evaluation if isinstance(layer, TranslatedLayer) else {}
    names = [name for name in dir(layer) if name != FORWARD and (name in loaded or _is_static(layer, name))]
    has_forward = FORWARD in loaded if loaded else getattr(layer.forward, "__func__", None) is not Layer.forward
    names = [FORWARD, *names] if (has_forward or not names) and not skip_forward else names
    if input_spec is not None and len(names) > 1 and names[0] != FORWARD:
        hint = "hint: give each method its own, with to_static(input_spec=...)"
        raise located(ArgumentError, f"the Layer has no forward, so input_spec could be for any of {names}", hint)
    methods: dict[str, tuple[Function, Specs]] = {}
    left_out = {}
    for name in names:
        specs = input_spec if name == names[0] else None
        if specs is None and not _knows_inputs(getattr(layer, name)):
            specs = loaded[name].specs if name in loaded else None
            if specs is None and len(names) > 1:
                left_out[name] = "its inputs are not known; give it an input_spec, or call it once under to_static"
        if not can_name_a_method(name):
            left_out[name] = "a loaded Layer needs that name for itself"
        if name not in left_out:
            methods[name] = (layer if name == FORWARD else getattr(layer, name), specs)
    notes = [f"{name} is not exported: {reason}" for name, reason in left_out.items()]
    if not methods:
        raise located(ArgumentError, "the Layer has no method that can be exported", *notes)
    for note in notes:
        warn_at_user(note)
    return methods


def _is_static(layer: Layer, name: str) -> bool:
    member = inspect.getattr_static(layer, name, None)  # Which runs no property.
    return isinstance(member.__func__ if isinstance(member, staticmethod) else member, StaticFunction)


def _knows_inputs(function: Function) -> bool:
    described = (getattr(function, source, None) is not None for source in ("input_spec", "latest_arguments"))
    return any(described) or not inspect.signature(function).parameters


@contextmanager
def _in_mode(root: Layer | None, training: bool) -> Iterator[None]:
    """This calls no `train` or `eval` of the user's, whose other effects could not be undone."""
    modes = {} if root is None else {member: member.training for member in root.sublayers(True)}
    try:
        for member in modes:
            member.training = training
        yield
    finally:
        for member, before in modes.items():
            member.training = before


def _graph(trace: Function, training: bool) -> ModelGraph:
    traced, feeds, results, structure = trace()
    if training and any(op.group for op in traced.block.walk()):
        raise located(UnsupportedError, "an export cannot hold an optimizer's step")
    program, names = for_inference(traced, feeds, results, keep_assignments=True, keep_mode=training)
    if not training:
        warn_of_added(feeds, names, "input_spec")
    if others := [leaf for leaf in leaves(structure) if not isinstance(leaf, Slot | None)]:
        structure = _flat(_in_paddles_order(structure))
        if not training:
            warn_at_user(f"the export returns only the Tensors among the results, and not {others[0]!r:.80}")
    outputs = map_leaves(structure, lambda slot: None if slot is None else slot.index)
    verify(program)
    trees.encode(outputs, {})  # What cannot be written must fail here, where training mode can be left out.
    return ModelGraph(program, names, outputs, {})


def _training_graph(
    root: Layer | None, trace: Function, evaluation: ModelGraph, weights: _Weights
) -> ModelGraph | str | None:
    try:
        with _in_mode(root, training=True):
            graph = _graph(trace, training=True)
    except Exception as error:  # Such code may need labels, say. The model can be served all the same.
        reason = str(error).partition("\n")[0]
        return f"tracing it in that mode for the export raised {type(error).__name__}: {reason}"
    graph = weights.keyed(graph)
    is_same = graph[1:] == evaluation[1:] and fingerprint(graph.program) == fingerprint(evaluation.program)
    return None if is_same else graph


def _trace(function: Function, input_spec: Specs, is_alone: bool) -> tuple[Program, Any, Any, Any]:
    """Paddle checks no shapes, so its scripts run a model at other batch sizes than the one it was last called with."""
    forward = getattr(function, "forward", function)
    arguments, keywords = getattr(forward, "latest_arguments", None) or ((), {})
    if input_spec is None and getattr(forward, "input_spec", None) is None and arguments and not keywords:
        with suppress(TypeError, ValueError, NotImplementedError):  # The code needs to know the size.
            return trace_for_export(function, map_leaves(arguments, _any_batch), is_alone)
    return trace_for_export(function, input_spec, is_alone)


def _pruned(trace: Function, function: Function, pruning: Pruning) -> tuple[Program, Any, Any, Any]:
    program, feeds, results, structure = trace()
    if pruning.inputs is not None:
        if unknown := set(pruning.inputs) - {feed.name for feed in feeds}:
            raise located(ArgumentError, f"there is no input {min(unknown)!r} among {[feed.name for feed in feeds]}")
        feeds = [feed for feed in feeds if feed.name in pruning.inputs]
    if pruning.outputs is not None and len(pruning.outputs) != len(results):  # As in Paddle, as many mean all.
        order = _in_paddles_order(structure)
        results = [
            results[_chosen(choice, order, getattr(function, "forward", function))] for choice in pruning.outputs
        ]
        structure = _flat(range(len(results)))
    return program, feeds, results, structure


def _flat(positions: Sequence[int]) -> list[Slot] | Slot:
    return Slot(positions[0]) if len(positions) == 1 else list(map(Slot, positions))


def _in_paddles_order(structure: Any) -> list[int]:
    """The results that a structure has slots for, with a dict's by their sorted keys."""
    if (parts := parts_of(structure)) is None:
        return [structure.index] if isinstance(structure, Slot) else []
    keys = sorted(parts) if isinstance(structure, dict) else parts
    return [index for key in keys for index in _in_paddles_order(parts[key])]


def _chosen(choice: object, order: list[int], function: Function) -> int:
    if isinstance(choice, int) and -len(order) <= choice < len(order):
        return order[choice]
    is_traced = isinstance(choice, Tensor) and not choice.is_eager and isinstance(function, StaticFunction)
    outputs = cast(StaticFunction, function).outputs if is_traced else []
    for index, output in enumerate(outputs if len(outputs) == len(order) else ()):
        if output is choice:
            return index
    hint = "hint: give positions, or some of the function's `outputs`"
    raise located(ArgumentError, f"output_spec has {choice!r:.80}, which is none of the {len(order)} outputs", hint)


def _any_batch(item: Any) -> Any:
    if not isinstance(item, InputSpec) or len(item.shape) < 2 or item.shape[0] == 1:  # A 1 may be squeezed away.
        return item
    return InputSpec([-1, *item.shape[1:]], item.dtype, item.name, item.stop_gradient)


class _Weights:
    """Gives a tensor one key, whatever each graph calls it: its first in the state dict, or else its first name."""

    def __init__(self, root: Layer | None, is_whole: bool) -> None:
        state = {} if root is None else root.state_dict(use_hook=False)
        self.state = {key: x for key, x in state.items() if not hasattr(x, "components")}
        self.is_whole, self.tensors = is_whole, dict(self.state)
        self.keys = {(id(x), 0): key for key, x in reversed(self.state.items())}
        self.names: dict[str, str] = {}  # By key, for those that a graph uses.
        self.seen: list[object] = []  # So that no id is used again.

    def keyed(self, graph: ModelGraph) -> ModelGraph:
        keys, counts = {}, Counter[int]()
        for name, x in graph.program.variables.items():
            if name != RNG_STATE:
                # Each trace has its own stand-in for a plain tensor. Two in one graph are two tensors, even if equal.
                self.seen.append(source := x if isinstance(x, State) or (id(x), 0) in self.keys else x.value)
                key = keys[name] = self.keys.setdefault((id(source), counts[id(source)]), _unused(name, self.tensors))
                counts[id(source)] += 1
                self.tensors.setdefault(key, x)
                self.names.setdefault(key, name)
        return graph._replace(keys=keys)

    def model(self, methods: dict[str, Method]) -> Model:
        members: dict[str, Member] = {}
        for key, x in self.tensors.items():
            weight = self.keys[id(x), 0] if key in self.state else key
            if self.is_whole or weight in self.names:
                is_listed = key in self.state or x.is_parameter or not self.is_whole
                members[key] = Member(weight, x.is_parameter, x.stop_gradient, is_listed)
        stored, names = [key for key, member in members.items() if member.weight == key], dict[str, str]()
        for key in dict.fromkeys([*self.names, *stored]):  # The first graph's variables keep their names.
            names[_unused(self.names.get(key) or self.tensors[key].name, names)] = key
        by_key = {key: name for name, key in names.items()}
        return Model(methods, {key: Stored(self.tensors[key].array, by_key[key]) for key in stored}, members)


def _unused(name: str, taken: dict[str, Tensor] | dict[str, str]) -> str:
    while name in taken:
        name += "_"
    return name
