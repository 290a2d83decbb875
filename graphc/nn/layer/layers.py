"""`Layer`: the base of every model."""

from __future__ import annotations

import functools
import itertools
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, Self, TypeVar, overload

from graphc.framework.initializers import Initializer
from graphc.framework.parameter import Attr, new_parameter
from graphc.framework.variables import set_values
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, GraphcError, located, warn_at_user
from graphc.nn.layer.casting import CastableTree
from graphc.nn.layer.tree import LayerTree, with_aliases
from graphc.tracing import core
from graphc.tracing.mode import get_default_dtype, mode
from graphc.tracing.placement import named_card, on_card, settled
from graphc.tracing.scopes import calling
from graphc.tracing.tensor import Tensor
from graphc.utils import unique_name

Output_co = TypeVar("Output_co", covariant=True)

_HOOK_KEYS = itertools.count()


class _Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool
    always_call: bool = False


class _Forwarding(Protocol[Output_co]):
    """Tells a type checker that calling a Layer returns what its `forward` does."""

    @property
    def forward(self) -> Callable[..., Output_co]: ...


class UnmatchedKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class HookHandle:
    """What registering a hook returns."""

    def __init__(self, hooks: OrderedDict[int, _Hook], hook: _Hook, prepend: bool) -> None:
        self._hooks, self._key = hooks, next(_HOOK_KEYS)
        hooks[self._key] = hook
        hooks.move_to_end(self._key, last=not prepend)

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self._key, None)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


class Layer(CastableTree):
    """A function with parameters. A subclass makes them in `__init__` and defines `forward`.

    A Layer works in either mode, and in any number of Programs, which then share its parameters.
    """

    _helper = SimpleNamespace(get_default_dtype=get_default_dtype)  # Paddle's layers ask it, and so do copies of them.

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        super().__init__(unique_name.generate(name_scope or _snake_case(type(self).__name__)))
        self.training = True
        self._dtype = dtype
        self._forward_pre_hooks: OrderedDict[int, _Hook] = OrderedDict()
        self._forward_post_hooks: OrderedDict[int, _Hook] = OrderedDict()
        self._state_dict_hooks: OrderedDict[int, _Hook] = OrderedDict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """What pickle does anyway. Subclasses that mend their state call it."""
        vars(self).update(state)

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Attr = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
        device: object = None,
    ) -> Any:
        """A parameter named after this layer, or None if `attr` is False. Assign it to an attribute to register it."""
        if attr is False:
            return None
        with nullcontext() if device is None else on_card(named_card(device)):
            return new_parameter(self._full_name, shape, dtype, attr, bool(is_bias), default_initializer)

    def create_tensor(
        self, name: str | None = None, persistable: bool | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """A tensor of no elements that is named after this layer, for `assign` to write to."""
        tensor = settled(core.full([0], 0, as_dtype(dtype or "float32")), named_card(None))
        tensor.name = f"{self._full_name}.{name}" if name else unique_name.generate(f"{self._full_name}._generated_var")
        tensor.persistable = bool(persistable)
        return tensor

    create_variable = create_tensor

    def _forward_missing(self, *inputs: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    forward: Callable[..., Any] = _forward_missing  # Typed as an attribute, since each subclass has its own signature.

    @overload
    def __call__(self: _Forwarding[Output_co], *inputs: Any, **kwargs: Any) -> Output_co: ...
    @overload
    def __call__(self, *inputs: Any, **kwargs: Any) -> Any: ...
    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if mode.interpreter is None and mode.static is None:
            return self._call_with_hooks(inputs, kwargs)
        with self._as_scope():
            return self._call_with_hooks(inputs, kwargs)

    def _as_scope(self) -> AbstractContextManager[None]:
        members = functools.cache(lambda: {id(layer): path for path, layer in LayerTree.named_sublayers(self)})
        return calling(self, self._full_name, members)

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in tuple(self._forward_pre_hooks.values()):
            changed = hook.function(self, inputs, kwargs) if hook.with_kwargs else hook.function(self, inputs)
            if changed is not None and hook.with_kwargs:
                inputs, kwargs = changed
            elif changed is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        outputs, failed = None, True
        try:
            outputs, failed = self.forward(*inputs, **kwargs), False
        finally:
            for hook in tuple(self._forward_post_hooks.values()):
                if hook.always_call or not failed:
                    changed = hook.function(self, inputs, *([kwargs] if hook.with_kwargs else []), outputs)
                    outputs = outputs if changed is None else changed
        return outputs

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs[, kwargs])` before `forward`. What it returns, if anything, replaces them."""
        return HookHandle(self._forward_pre_hooks, _Hook(hook, with_kwargs), prepend)

    def register_forward_post_hook(
        self, hook: Callable[..., Any], prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs[, kwargs], outputs)` after `forward`, and with `always_call` even if that raised.

        What the hook returns, if anything, replaces the outputs.
        """
        return HookHandle(self._forward_post_hooks, _Hook(hook, with_kwargs, always_call), prepend)

    register_forward_hook = register_forward_post_hook

    def train(self, mode: bool = True) -> Self:
        """Put every layer of the tree in training mode, where dropout is on and batch statistics are used."""
        if not isinstance(mode, bool):
            raise located(ArgumentError, f"mode must be True or False, not {mode!r}")
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Put every layer of the tree in evaluation mode."""
        return Layer.train(self, False)

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Reset the gradients of the trainable parameters, to zeros or else to None."""
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient(set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_gradients`, with the opposite default."""
        self.clear_gradients(not set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.trainable = requires_grad
        return self

    @with_aliases(prefix="structured_name_prefix")
    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers by dotted path: themselves, or without `keep_vars` detached."""
        return _collect(self, destination, include_sublayers, structured_name_prefix, use_hook, keep_vars, False)

    def to_static_state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """`state_dict`, with the buffers that are not persistable too."""
        return _collect(self, destination, include_sublayers, structured_name_prefix, use_hook, keep_vars, True)

    def register_state_dict_hook(self, hook: Callable[[dict[str, Tensor]], Any]) -> HookHandle:
        """Pass what `state_dict` collected to `hook`, which may change it or return another."""
        return HookHandle(self._state_dict_hooks, _Hook(hook, False), False)

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy values in, by dotted path or else by parameter name. Returns the missing and the unexpected keys.

        An entry that is missing or does not fit is skipped with a warning. In static mode, the values go to the
        global Scope.
        """
        if not isinstance(state_dict, Mapping):
            raise located(DTypeError, f"state_dict must be a dict, not {type(state_dict).__name__}")
        own: dict[str, Any] = Layer.state_dict(self, use_hook=False)
        keys = {path: path if use_structured_name else variable.name for path, variable in own.items()}
        arrays, problems = {}, {}
        for path, variable in own.items():
            if keys[path] not in state_dict:
                problems[path] = "the state_dict has no such key"
                continue
            try:
                arrays[variable] = variable.conforming(state_dict[keys[path]])
            except GraphcError as error:
                problems[path] = str(error).partition("\n")[0]
        for path, problem in problems.items():
            warn_at_user(f"{path!r} is not loaded: {problem}")
        set_values(arrays)
        matched = {key for path, key in keys.items() if path not in problems}
        return list(problems), [key for key in state_dict if key not in matched]

    set_dict = load_dict = set_state_dict

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> UnmatchedKeys:
        """`set_state_dict`. With `strict`, a missing or unexpected key raises. As in Paddle, `assign` copies too."""
        unmatched = UnmatchedKeys(*self.set_state_dict(state_dict))
        if strict and any(unmatched):
            raise RuntimeError(f"the state_dict does not fit {type(self).__name__}: {unmatched}")
        return unmatched


def _collect(
    layer: Layer, state: dict[str, Tensor] | None, deep: bool, prefix: str, use_hook: bool, keep_vars: bool, every: bool
) -> dict[str, Tensor]:
    """A function, since a sublayer may override `state_dict` with other arguments and another meaning."""
    state = OrderedDict() if state is None else state
    for name, tensor in (*layer._parameters.items(), *layer._buffers.items()):
        if tensor is not None and (every or name not in layer._non_persistable_buffer_names_set):
            state[prefix + name] = tensor if keep_vars else tensor.detach()
    for name, child in layer._sub_layers.items() if deep else ():
        if child is not None:
            _collect(child, state, True, f"{prefix}{name}.", use_hook, keep_vars, every)
    for hook in tuple(layer._state_dict_hooks.values()) if use_hook else ():
        changed = hook.function(state)
        state = state if changed is None else changed
    return state
