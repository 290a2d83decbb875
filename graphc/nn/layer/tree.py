"""The tree of a model: which parameters, buffers and sublayers each node holds, and the walks over them."""

from __future__ import annotations

import functools
import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, cast

from graphc.framework.buffers import as_buffer, replace_buffer
from graphc.framework.variables import Parameter, fresh_name
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:
    from graphc.nn.layer.layers import Layer

_TABLES = ("_parameters", "_sub_layers", "_buffers")

Member = TypeVar("Member")
P = ParamSpec("P")


def with_aliases(**aliases: str) -> Callable[[Callable[P, Member]], Callable[P, Member]]:
    """Let a method take PyTorch's keywords, each for one of its own."""

    def decorate(method: Callable[P, Member]) -> Callable[P, Member]:
        @functools.wraps(method)
        def _call(*args: Any, **kwargs: Any) -> Member:
            renamed = {aliases[key]: kwargs.pop(key) for key in aliases.keys() & kwargs.keys()} if kwargs else {}
            return method(*args, **kwargs, **renamed)  # Python refuses an argument under both of its names.

        return _call

    return decorate


_recurse = with_aliases(recurse="include_sublayers")


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


class LayerTree:
    """The half of `Layer` that keeps track of its members. Assigning one to an attribute registers it."""

    def __init__(self, full_name: str) -> None:
        self._full_name = full_name
        self._parameters: dict[str, Parameter | None] = OrderedDict()
        self._sub_layers: dict[str, Any] = OrderedDict()
        self._buffers: dict[str, Tensor | None] = OrderedDict()
        self._non_persistable_buffer_names_set: set[str] = set()

    def full_name(self) -> str:
        """The unique name, such as `linear_0`, that the parameters are named after."""
        return self._full_name

    @property
    def _modules(self) -> dict[str, Any]:
        return self._sub_layers

    @_modules.setter
    def _modules(self, layers: dict[str, Any]) -> None:
        self._sub_layers = OrderedDict(layers)

    def _table_of(self, name: str) -> dict[str, Any] | None:
        own = vars(self)
        return next((own[table] for table in _TABLES if name in own.get(table, ())), None)

    def __getattr__(self, name: str) -> Any:
        table = self._table_of(name)
        # The ordinary lookup raises the right error, also when it is a property that failed.
        return object.__getattribute__(self, name) if table is None else table[name]

    def __setattr__(self, name: str, value: Any) -> None:
        table = self._table_of(name)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif isinstance(value, Parameter):
            self._claim("_parameters", name, value)
        elif isinstance(value, LayerTree):
            self._claim("_sub_layers", name, value)
        elif table is None and isinstance(value, Tensor) and "_buffers" in vars(self):
            self._claim("_buffers", name, value)
            self._non_persistable_buffer_names_set.add(name)
        elif table is None:
            object.__setattr__(self, name, value)
        elif value is None:
            table[name] = None
        elif table is self._buffers and isinstance(value, Tensor):
            held = table[name]
            if held is None and name not in self._non_persistable_buffer_names_set:
                self.register_buffer(name, value)
            else:
                table[name] = replace_buffer(held, value)
        else:
            kind = "Tensor" if table is self._buffers else "Parameter" if table is self._parameters else "Layer"
            raise located(DTypeError, f"{name!r} must stay a {kind} or None, not become a {type(value).__name__}")

    def __delattr__(self, name: str) -> None:
        table = self._table_of(name)
        if table is None:
            object.__delattr__(self, name)
        else:
            del table[name]
            self._non_persistable_buffer_names_set.discard(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for table in _TABLES for name in getattr(self, table))]

    def _claim(self, table: str, name: str, member: Member) -> Member:
        if table not in vars(self):
            raise located(ArgumentError, f"{type(self).__name__} must call super().__init__() before it sets {name!r}")
        vars(self).pop(name, None)
        if self._table_of(name) is not None and name not in vars(self)[table]:
            delattr(self, name)
        vars(self)[table][name] = member
        return member

    def _check_new(self, table: str, name: str, member: object, kind: type) -> None:
        if not isinstance(name, str):
            raise located(DTypeError, f"a name must be a string, not {type(name).__name__}")
        if member is not None and not isinstance(member, kind):
            raise located(DTypeError, f"{name!r} must be a {kind.__name__} or None, not {type(member).__name__}")
        if not name or "." in name or (hasattr(self, name) and name not in vars(self)[table]):
            raise KeyError(f"{name!r} cannot name a member: it is empty, has a dot or is another attribute's")

    def add_parameter(self, name: str, parameter: Parameter | None) -> Parameter | None:
        """Register a parameter as the attribute `name`, and return it."""
        self._check_new("_parameters", name, parameter, Parameter)
        return self._claim("_parameters", name, parameter)

    def add_sublayer(self, name: str, sublayer: Member) -> Member:
        """Register a layer under `name`, which is its attribute unless there is another, and return it."""
        if not isinstance(sublayer, LayerTree | None):
            raise located(DTypeError, f"the sublayer {name!r} must be a Layer, not {type(sublayer).__name__}")
        self._sub_layers[name] = sublayer
        return sublayer

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """`add_parameter`."""
        self.add_parameter(name, param)

    def add_module(self, name: str, module: Layer | None) -> None:
        """`add_sublayer`."""
        self.add_sublayer(name, module)

    register_module = add_module

    @with_aliases(persistent="persistable")
    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Register a tensor that is not trained as the attribute `name`. If `persistable`, it is in `state_dict`."""
        self._check_new("_buffers", name, tensor, Tensor)
        if tensor is not None:
            tensor = as_buffer(tensor, fresh_name(f"{self._full_name}.{name}", may_share=True))
        self._claim("_buffers", name, tensor)
        self._non_persistable_buffer_names_set.discard(name)
        if not persistable:
            self._non_persistable_buffer_names_set.add(name)

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The direct sublayers, each once, with their attribute names."""
        return _distinct(iter(self._sub_layers.items()))

    def children(self) -> Iterator[Layer]:
        """The direct sublayers, each once."""
        return (layer for _, layer in self.named_children())

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Any] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """The layers below this one, parents first, with their dotted paths. Those in `layers_set` are left out."""
        seen = set() if layers_set is None else layers_set
        if include_self:
            if self in seen:
                return
            if remove_duplicate:
                seen.add(self)
            yield prefix, cast("Layer", self)
        for name, layer in self._sub_layers.items():
            if layer is not None:
                yield from layer.named_sublayers(joined(prefix, name), True, seen, remove_duplicate)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """The layers below this one, parents first."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """`named_sublayers`, from this layer on."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """This layer and those below it."""
        return iter(self.sublayers(include_self=True))

    @_recurse
    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths."""
        return _members(self, "_parameters", prefix, include_sublayers, remove_duplicate)

    @_recurse
    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """The parameters, each once."""
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    @_recurse
    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers, and the other tensors held as attributes, with their dotted paths."""
        return _members(self, "_buffers", prefix, include_sublayers, remove_duplicate)

    @_recurse
    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """The buffers, and the other tensors held as attributes, each once."""
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]

    def get_sublayer(self, target: str) -> Layer:
        """The layer at a dotted path."""
        return cast("Layer", _follow(self, target, LayerTree, "sublayer") if target else self)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return _follow(self, target, Parameter, "parameter")

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        path, _, name = target.rpartition(".")
        if name not in (buffers := self.get_sublayer(path)._buffers):
            raise AttributeError(f"{self._full_name} has no buffer {target!r}")
        return cast(Tensor, buffers[name])

    @with_aliases(module="layer")
    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Put `layer` at a dotted path. With `strict`, it must replace one."""
        if not target or not isinstance(layer, LayerTree):
            raise located(ArgumentError, f"expected a path and a Layer, not {target!r} and {type(layer).__name__}")
        path, _, name = target.rpartition(".")
        if hasattr(parent := self.get_sublayer(path), name) or strict:
            self.get_sublayer(target)
        setattr(parent, name, layer)

    get_submodule, set_submodule = get_sublayer, set_sublayer

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every layer of the tree, children before their parent."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def extra_repr(self) -> str:
        """What `repr` shows of this layer's own settings."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        children = "".join(f"\n({name}): {layer!r}" for name, layer in self._sub_layers.items())
        below = textwrap.indent(children, "  ") + "\n" if children else ""
        return f"{type(self).__name__}({self.extra_repr()}{below})"


def _members(root: LayerTree, table: str, prefix: str, deep: bool, distinct: bool) -> Iterator[tuple[str, Any]]:
    layers = root.named_sublayers(prefix, True, None, distinct) if deep else [(prefix, root)]
    found = ((joined(path, name), item) for path, layer in layers for name, item in getattr(layer, table).items())
    return _distinct(found) if distinct else (pair for pair in found if pair[1] is not None)


def _follow(root: LayerTree, path: str, kind: type[Member], what: str) -> Member:
    found: object = root
    for name in path.split("."):
        found = getattr(found, name, None)
    if not isinstance(found, kind):
        raise AttributeError(f"{root._full_name} has no {what} {path!r}")
    return found


def _distinct(pairs: Iterator[tuple[str, Member | None]]) -> Iterator[tuple[str, Member]]:
    seen = set()
    for name, member in pairs:
        if member is not None and id(member) not in seen:
            seen.add(id(member))
            yield name, member
