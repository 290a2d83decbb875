"""A loaded model as a Layer."""

from __future__ import annotations

from types import MethodType
from typing import Any, Self

from graphc.files.models import FORWARD, Member, Model, ModelGraph
from graphc.files.trees import Stored
from graphc.framework.program import Program
from graphc.framework.variables import Parameter, Persistent
from graphc.graph.errors import ArgumentError, GraphcError, UnsupportedError, located
from graphc.jit.replaying import LoadedGraph, replayed
from graphc.nn.layer.layers import Layer
from graphc.static.input_spec import InputSpec
from graphc.tracing.placement import named_card, sent_to
from graphc.tracing.random_bits import RNG_STATE, generator
from graphc.tracing.tape import EagerValue
from graphc.utils import unique_name


class TranslatedLayer(Layer):
    """What `jit.load` returns. It has each exported method, which takes its input tensors in order and runs compiled
    in both directions.

    The methods share the weights, which the state dict has under the original's keys. It starts in evaluation mode.
    """

    _evaluation: dict[str, LoadedGraph]
    _training: dict[str, LoadedGraph | str]  # A text says why there is no graph.

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.training, self._evaluation, self._training = False, {}, {}
        for name, (evaluation, training) in model.methods.items():
            self._evaluation[name] = graph = LoadedGraph(evaluation)
            own = LoadedGraph(training) if isinstance(training, ModelGraph) else training
            self._training[name] = graph if own is None else own
        self._add_methods()
        variables = {key: _variable(weight, model.members[key]) for key, weight in model.weights.items()}
        for key, member in model.members.items():
            table: dict[str, Any] = self._parameters if variables[member.weight].is_parameter else self._buffers
            table[key] = variables[member.weight]
            if not member.is_in_state_dict:
                self._non_persistable_buffer_names_set.add(key)

    def _add_methods(self) -> None:
        for name in self._evaluation.keys() - {FORWARD}:
            vars(self)[name] = MethodType(_method(name, self._evaluation[name].specs), self)

    def __getstate__(self) -> dict[str, Any]:
        return {key: item for key, item in vars(self).items() if key not in self._evaluation.keys() - {FORWARD}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._add_methods()

    def program(self, method_name: str = "forward") -> Program:
        """The graph that was loaded for a method, in evaluation mode."""
        self._require(method_name)
        return self._evaluation[method_name].program

    def train(self, mode: bool = True) -> Self:
        """Run the graphs of training mode from now on, with dropout and batch statistics.

        It raises if `forward` needs one that the file does not have. If a parent Layer sets the mode, the call does.
        """
        names = [FORWARD] if FORWARD in self._training else list(self._training)
        if mode is True and all(isinstance(self._training[name], str) for name in names):
            raise self._cannot_train(names[0])
        return super().train(mode)

    def forward(self, *inputs: Any) -> Any:
        return self._run(FORWARD, inputs)

    def _run(self, name: str, inputs: tuple[Any, ...]) -> Any:
        self._require(name)
        graph = self._training[name] if self.training else self._evaluation[name]
        if isinstance(graph, str):
            raise self._cannot_train(name)
        variables: dict[str, Any] = {RNG_STATE: generator} if graph.draws else {}
        for variable, key in graph.keys.items():
            variables[variable] = self._parameters[key] if key in self._parameters else self._buffers[key]
        return replayed(graph, inputs, variables)

    def _require(self, name: str) -> None:
        if name not in self._evaluation:
            raise located(ArgumentError, f"the model has no method {name!r}, only {', '.join(self._evaluation)}")

    def _cannot_train(self, name: str) -> GraphcError:
        return located(
            UnsupportedError,
            f"the loaded model's {name} has no training mode: {self._training[name]}",
            "hint: call eval() on this Layer, after any parent's train(); its weights can be trained in that mode too",
        )


def can_name_a_method(name: str) -> bool:
    """Whether a TranslatedLayer has no other use for the name."""
    taken = hasattr(TranslatedLayer, name) or name in TranslatedLayer.__annotations__ or hasattr(Layer("probe"), name)
    return name == FORWARD or not (taken or name.startswith("__"))


def _method(name: str, input_spec: list[InputSpec]) -> Any:
    def method(self: TranslatedLayer, *inputs: Any) -> Any:
        return self._run(name, inputs)

    method.__name__ = name
    vars(method)["input_spec"] = input_spec  # As a `to_static` method has, so that it can be exported by itself.
    return method


def _variable(weight: Stored, member: Member) -> Persistent:
    variable = (Parameter if member.is_parameter else Persistent)(EagerValue(sent_to(named_card(None), weight.array)))
    variable.state_name = unique_name.generate(f"{weight.name}_loaded")  # The original may live on beside it.
    variable.stop_gradient = member.stop_gradient
    return variable
