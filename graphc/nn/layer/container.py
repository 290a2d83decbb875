"""Layers that hold other layers, or parameters, by position or by key."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from graphc.framework.variables import Parameter
from graphc.graph.errors import ArgumentError, OutOfRangeError, located
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.tree import with_aliases
from graphc.ops.api import as_int, plain_index
from graphc.ops.math import assign
from graphc.tracing.tensor import Tensor

__all__ = [
    "LayerDict",
    "LayerList",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "Sequential",
]

_modules = with_aliases(module="sublayer", modules="sublayers", sequential="sublayers")


def _key_at(members: Mapping[str, object], index: int) -> str:
    index = as_int(index, "the index")
    if not -len(members) <= index < len(members):
        raise located(OutOfRangeError, f"index {index} is out of range for {len(members)} members")
    return list(members)[index]


class _Positional(Layer):
    """Sublayers in order. Those without a name of their own are named after their position."""

    def _key(self, index: int | str) -> str:
        return index if isinstance(index, str) else _key_at(self._sub_layers, index)

    def _reorder(self, entries: Iterable[tuple[str, Layer]]) -> None:
        renamed = [(str(position) if name.isdigit() else name, layer) for position, (name, layer) in enumerate(entries)]
        self._sub_layers.clear()
        self._sub_layers.update(renamed)

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._sub_layers.values())

    def __setitem__(self, index: int | str, layer: Layer) -> None:
        self.add_sublayer(self._key(index), layer)

    def _keys(self, index: int | str | slice) -> list[str]:
        return list(self._sub_layers)[plain_index(index)] if isinstance(index, slice) else [self._key(index)]

    @_modules
    def append(self, sublayer: Layer) -> Self:
        """Add a layer at the end."""
        position = len(self)
        while str(position) in self._sub_layers:
            position += 1
        self.add_sublayer(str(position), sublayer)
        return self

    @_modules
    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Add layers at the end."""
        for layer in list(sublayers):
            self.append(layer)
        return self

    @_modules
    def insert(self, index: int, sublayer: Layer) -> Self:
        """Add a layer before the one at `index`."""
        if index != len(self):
            _key_at(self._sub_layers, index)
        *entries, added = self.append(sublayer)._sub_layers.items()
        entries.insert(plain_index(index), added)
        self._reorder(entries)
        return self


class Sequential(_Positional):
    """Layers applied one after another. Give layers, (name, layer) pairs, or one dict of them."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        named = layers[0].items() if len(layers) == 1 and isinstance(layers[0], Mapping) else layers
        for position, entry in enumerate(named):
            if isinstance(entry, list | tuple) and (len(entry) != 2 or not isinstance(entry[0], str)):
                raise located(ArgumentError, "expected layers or (name, layer) pairs", "hint: unpack a list with *")
            self.add_sublayer(*(entry if isinstance(entry, list | tuple) else (str(position), entry)))

    def __getitem__(self, index: int | str | slice) -> Any:
        index = plain_index(index)
        return Sequential(*list(self)[index]) if isinstance(index, slice) else self._sub_layers[self._key(index)]

    def __delitem__(self, index: int | str | slice) -> None:
        """As in Paddle, the others keep their names, and so their keys in a checkpoint. A number is a name first."""
        for key in self._keys(str(index) if str(index) in self._sub_layers else index):
            del self._sub_layers[key]

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class LayerList(_Positional):
    """A list whose layers are registered as sublayers."""

    @_modules
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self.extend(() if sublayers is None else sublayers)

    def __getitem__(self, index: int | slice) -> Any:
        index = plain_index(index)
        return LayerList(list(self)[index]) if isinstance(index, slice) else self._sub_layers[self._key(index)]

    def __delitem__(self, index: int | slice) -> None:
        for key in self._keys(index):
            del self._sub_layers[key]
        self._reorder(self._sub_layers.items())

    def __add__(self, other: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *other])

    def __iadd__(self, other: Iterable[Layer]) -> Self:
        return self.extend(other)

    def pop(self, key: int | slice) -> Any:
        """Remove the layer at a position, or those of a slice, and return what was removed."""
        removed = self[key]
        del self[key]
        return removed


class LayerDict(Layer):
    """An ordered dict whose layers are registered as sublayers."""

    @_modules
    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(() if sublayers is None else sublayers)

    def __getitem__(self, key: str) -> Any:
        return self._sub_layers[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._sub_layers[key]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sub_layers)

    def __contains__(self, key: str) -> bool:
        return key in self._sub_layers

    def clear(self) -> None:
        """Remove every layer."""
        self._sub_layers.clear()

    def pop(self, key: str) -> Any:
        """Remove a layer and return it."""
        return self._sub_layers.pop(key)

    def keys(self) -> KeysView[str]:
        """The keys, in the order they were added."""
        return self._sub_layers.keys()

    def values(self) -> ValuesView[Layer]:
        """The layers."""
        return self._sub_layers.values()

    def items(self) -> ItemsView[str, Layer]:
        """The (key, layer) pairs."""
        return self._sub_layers.items()

    @_modules
    def update(self, sublayers: Any) -> None:
        """Add or replace layers, from a dict or from (key, layer) pairs."""
        for key, layer in dict(sublayers).items():
            self.add_sublayer(key, layer)


class ParameterList(Layer):
    """A list whose parameters are registered with the layer."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, index: int | str) -> Any:
        return self._parameters[index if isinstance(index, str) else _key_at(self._parameters, index)]

    def __setitem__(self, index: int, parameter: Tensor) -> None:
        """As in Paddle, values that fit are copied, so an optimizer that holds the parameter goes on training it."""
        if isinstance(parameter, Parameter) and parameter.type != self[index].type:
            self.add_parameter(_key_at(self._parameters, index), parameter)
        else:
            assign(parameter, self[index])

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._parameters.values())

    def append(self, parameter: Parameter) -> Self:
        """Add a parameter at the end."""
        self.add_parameter(str(len(self)), parameter)
        return self


class ParameterDict(Layer):
    """An ordered dict whose parameters are registered with the layer."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def __getitem__(self, key: str) -> Any:
        return self._parameters[key]

    def __setitem__(self, key: str, parameter: Parameter) -> None:
        self.add_parameter(key, parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def update(self, parameters: Any) -> None:
        """Add or replace parameters, from a dict or from (key, parameter) pairs."""
        for key, parameter in dict(getattr(parameters, "_parameters", parameters)).items():
            self[key] = parameter


Module, ModuleList, ModuleDict = Layer, LayerList, LayerDict  # PyTorch's names.
