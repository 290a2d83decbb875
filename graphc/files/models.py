"""An exported model: a graph for each method and mode, over one set of weights, and how a manifest describes that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from graphc.files import trees
from graphc.files.trees import Stored
from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.text.printer import lossless_text
from graphc.graph.types import TensorType
from graphc.graph.verifier import verify
from graphc.tracing.random_bits import RNG_STATE

FORWARD = "forward"


class ModelGraph(NamedTuple):
    """A Program whose `block.results` are its outputs."""

    program: Program
    feeds: list[str]
    outputs: Any  # The positions of the results, nested as a function returns them.
    keys: dict[str, str]  # For each variable's name, the key of its weight.


class Method(NamedTuple):
    evaluation: ModelGraph
    training: ModelGraph | str | None  # None if the mode makes no difference, and a text if it says why there is none.


class Member(NamedTuple):
    """What a loaded Layer holds under one key. Tied members have one `weight`."""

    weight: str
    is_parameter: bool
    stop_gradient: bool
    is_in_state_dict: bool = True


class Model(NamedTuple):
    methods: dict[str, Method]  # The first is `forward`, if there is one.
    weights: dict[str, Stored]  # By their keys in a state dict.
    members: dict[str, Member]

    @property
    def first(self) -> ModelGraph:
        """The graph that has a file of its own."""
        return next(iter(self.methods.values())).evaluation


def single(program: Program, feeds: list[str], outputs: Any, weights: dict[str, Stored]) -> Model:
    """The model of one graph in evaluation mode. Each weight is named as its variable is."""
    keys = {str(weight.name): key for key, weight in weights.items()}
    variables = {key: program.variables[name] for name, key in keys.items()}
    members = {key: Member(key, x.is_parameter, x.stop_gradient) for key, x in variables.items()}
    switched_off = sorted({op.kind.name for op in program.block.walk() if op.attrs.get("training") is False})
    lack = f"it was exported with {' and '.join(switched_off)} in evaluation mode only" if switched_off else None
    return Model({FORWARD: Method(ModelGraph(program, feeds, outputs, keys), lack)}, weights, members)


def describe(model: Model, pool: dict[str, Array]) -> dict[str, Any]:
    """The model as JSON data, without the first graph's text. The others' large constants go into `pool`."""

    def graph_entry(graph: ModelGraph) -> dict[str, Any]:
        entry = {"keys": graph.keys}
        return entry if graph is model.first else entry | interface(graph) | {"text": text_of(graph, pool)}

    def interface(graph: ModelGraph) -> dict[str, Any]:
        return {"feeds": graph.feeds, "outputs": trees.encode(graph.outputs, {})}

    methods = {
        name: [graph_entry(evaluation), graph_entry(training) if isinstance(training, ModelGraph) else training]
        for name, (evaluation, training) in model.methods.items()
    }
    return interface(model.first) | {"methods": methods, "members": model.members}


def text_of(graph: ModelGraph, pool: dict[str, Array]) -> str:
    verify(graph.program)
    return lossless_text(graph.program, pool)


def rebuild(
    details: Mapping[str, Any], first: Program, weights: dict[str, Stored], parse: Callable[[str], Program] | None
) -> Model:
    """The inverse of `describe`. Without `parse`, the model has only its first graph."""

    def graph_of(entry: Mapping[str, Any], program: Program) -> ModelGraph:
        graph = ModelGraph(program, entry["feeds"], trees.rebuild(entry["outputs"], {}), dict(entry["keys"]))
        return _complete(graph, weights)

    if "methods" not in details:
        model = single(first, details["feeds"], trees.rebuild(details["outputs"], {}), weights)
        _complete(model.first, weights)
        return model
    methods: dict[str, Method] = {}
    for name, (entry, training) in details["methods"].items():
        if not methods:
            evaluation = graph_of({**details, **entry}, first)
        elif parse is not None:
            evaluation = graph_of(entry, parse(entry["text"]))
        else:
            break
        if not isinstance(training, str | None):
            training = graph_of(training, parse(training["text"])) if parse else "that graph was not read"
        methods[name] = Method(evaluation, training)
    members = {key: Member(*fields) for key, fields in details["members"].items()}
    held = {member.weight for member in members.values()}
    if not methods or held != weights.keys() or not held <= members.keys():
        raise ValueError("it has no method, or its members are not those of its weights")
    return Model(methods, weights, members)


def _complete(graph: ModelGraph, weights: Mapping[str, Stored]) -> ModelGraph:
    program, types = graph.program, {name: TensorType.of(weights[key].array) for name, key in graph.keys.items()}
    for name in {*program.variables, *graph.keys} - ({RNG_STATE, *program.supplied} - graph.keys.keys()):
        if types.get(name) != (wanted := program.variables[name].type):
            raise ValueError(f"it has no {wanted} for the variable {name!r}")
    if set(graph.feeds) != {op.attrs["name"] for op in program.block.ops if op.kind is prim.data}:
        raise ValueError("its list of feeds is not that of the graph")
    return graph
