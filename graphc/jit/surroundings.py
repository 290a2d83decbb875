"""What a traced function uses besides its arguments: Layers, their variables, and the eager tensors it closes over."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TypeAlias

from graphc.graph.nodes import SERIALS
from graphc.nn.layer.layers import Layer
from graphc.tracing.tensor import Tensor

Table: TypeAlias = "dict[str, Tensor | None]"
Place: TypeAlias = "tuple[Table, str]"  # Where a Layer keeps a tensor.


def _kind(tensor: Tensor | None) -> Hashable:
    return None if tensor is None else (tensor.type, tensor.stop_gradient)


def _tables(layer: Layer) -> list[Table]:
    return [layer._parameters, layer._buffers]  # type: ignore[list-item]


def _outline(layer: Layer) -> list[Hashable]:
    members = ((name, _kind(tensor)) for table in _tables(layer) for name, tensor in table.items())
    return [layer.training, *layer._sub_layers.values(), *members]


class Surroundings:
    """Filled while a function is traced. Later it supplies the current tensors, and tells if the trace is stale."""

    def __init__(self) -> None:
        self._start = next(SERIALS)
        self._outlines: dict[Layer, list[Hashable]] = {}
        self._before: list[tuple[Table, Table]] = []  # Each Layer's tables, with copies from before it was called.
        self._places: dict[Tensor, Place] = {}
        self._variables: dict[Tensor, Tensor] = {}  # What stands for each eager tensor in the Program.
        self._originals: dict[Tensor, Tensor] = {}
        self._kinds: dict[Tensor, Hashable] = {}

    def note_layer(self, root: Layer) -> None:
        if root in self._outlines:
            return
        for layer in root.sublayers(include_self=True):
            if layer not in self._outlines:
                self._outlines[layer] = _outline(layer)
                for table in _tables(layer):
                    self._before.append((table, dict(table)))
                    self._places |= {tensor: (table, name) for name, tensor in table.items() if tensor is not None}

    def adopt(self, tensor: Tensor) -> Tensor:
        """The variable that stands for an eager tensor from outside, so that its later values are seen."""
        if tensor in self._variables:
            return self._variables[tensor]
        if tensor.state_name is None and (tensor.block is not None or tensor.value.identity > self._start):
            return tensor
        variable = tensor
        if tensor.state_name is None:
            variable = Tensor(tensor.value)
            variable.state_name = f"captured@{len(self._originals)}"
        self._variables[tensor] = self._variables[variable] = variable
        self._originals[variable], self._kinds[tensor] = tensor, _kind(tensor)
        return variable

    def take_assignments(self) -> list[tuple[Place, Tensor]]:
        """Undo each `layer.attribute = traced_tensor`, and return them, for the calls to repeat with real tensors."""
        assignments = []
        for table, before in self._before:
            for name, tensor in list(table.items()):
                if tensor is not None and tensor.block is not None:
                    assignments.append(((table, name), tensor))
                    table[name] = before.get(name)
        return assignments

    def current(self, variable: Tensor) -> Tensor:
        """The eager tensor behind a variable: for a Layer's member, whichever now has its place."""
        original = self._originals[variable]
        if original not in self._places:
            return original
        table, key = self._places[original]
        member = table[key]
        return original if member is None else member

    def unchanged(self) -> bool:
        loose = (pair for pair in self._kinds.items() if pair[0] not in self._places)
        return all(_outline(layer) == outline for layer, outline in self._outlines.items()) and all(
            _kind(tensor) == kind for tensor, kind in loose
        )
