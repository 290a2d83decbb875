"""What happens to a gradient that reaches an eager tensor: its hooks run, and `.grad` accumulates it.

A leaf's history has a weak reference to its Tensor, which keeps the hooks. For any other tensor, its entry of the tape
has a `Watch`.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Set
from typing import Any, Protocol

import numpy as np

from graphc.gpu.cards import Card
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.types import TensorType
from graphc.ops.math.devices import moved
from graphc.tracing import aliases
from graphc.tracing.bind import apply, in_dynamic_mode
from graphc.tracing.device_arrays import (
    card_of,
    empty_on,
)
from graphc.tracing.mode import CASTS_ARE_USED, mode, using
from graphc.tracing.placement import card_of_tensor, sent_to
from graphc.tracing.places import GPU_IS_USED
from graphc.tracing.precision import widen
from graphc.tracing.tape import EagerValue, History, TapeEntry, Watch
from graphc.tracing.tensor import Tensor, attach
from graphc.transforms.backprop import Node
from graphc.transforms.row_gradient import EagerRows, add_gradients, as_rows, from_rows, map_rows

Hook = Callable[[Tensor], Tensor | None]


class Listener(Protocol):
    def _after_backward(self, reached: Set[Tensor | None]) -> None:
        """`reached` has the tensors whose `.grad` the pass has added to."""


LISTENERS = weakref.WeakKeyDictionary[Listener, None]()  # A set that keeps its order.


class _Cleared(EagerValue):
    """The zeros that `clear_grad` leaves. The next gradient replaces them, which saves a sum and keeps it sparse."""

    __slots__ = ()


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, hooks: dict[object, Hook], hook: Hook) -> None:
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook

    def remove(self) -> bool:
        """Unregister the hook, and return whether it was still registered."""
        return self._hooks.pop(self._key, None) is not None


def _watchers(value: Node) -> tuple[Tensor | None, dict[object, Hook]]:
    """The Tensor that keeps this value's gradient, and the hooks on it."""
    if isinstance(value.producer, TapeEntry):
        watch = value.producer.watches.get(value.index)
        return (watch.keeper(), watch.hooks) if watch else (None, {})
    leaf = value.leaf() if isinstance(value, History) and value.leaf else None
    return leaf, getattr(leaf, "_gradient_hooks", {})


def keeper_of(value: Node) -> Tensor | None:
    return _watchers(value)[0]


def has_hooks(value: Node) -> bool:
    return bool(_watchers(value)[1])


def _watch(value: Node) -> Watch:
    entry = value.producer
    return entry.watches.setdefault(value.index, Watch()) if isinstance(entry, TapeEntry) else Watch()


def standalone(gradient: Tensor) -> Tensor:
    """The gradient in a value of its own: one value often reaches several tensors."""
    value = gradient.value
    if type(value) is EagerValue and not mode.grad_enabled and gradient.place_in_storage is None and in_dynamic_mode():
        return Tensor(EagerValue(value.array, value.type))
    sparse = as_rows(gradient)
    return from_rows(*sparse, gradient.sizes[0]) if sparse else apply(prim.identity, gradient)


def run_hooks(value: Node, gradient: Tensor) -> Tensor:
    return _through(list(_watchers(value)[1].values()), gradient)


def _through(hooks: list[Hook], gradient: Tensor) -> Tensor:
    for hook in hooks:
        gradient = standalone(gradient)
        replacement = hook(gradient)
        if replacement is not None:
            if not isinstance(replacement, Tensor):
                raise located(DTypeError, f"a hook must return a Tensor or None, not {type(replacement).__name__}")
            if replacement.type != gradient.type:
                raise located(ShapeError, f"a hook returned {replacement.type} for a gradient that is {gradient.type}")
            gradient = replacement
    return gradient


def accumulate(value: Node, gradient: Tensor) -> Tensor:
    keeper = _watchers(value)[0]
    if keeper is None:
        return gradient
    if CASTS_ARE_USED and vars(keeper).get("_has_float32_grad"):  # From `amp.decorate(master_grad=True)`.
        gradient = map_rows(gradient, widen)
    if GPU_IS_USED and card_of_tensor(gradient) is not (card := card_of_tensor(keeper)):
        gradient = map_rows(gradient, lambda part: moved(part, card))
    earlier = keeper._grad
    if earlier is None:
        keeper._grad = standalone(gradient)
    elif type(earlier.value) is _Cleared or _lacks_rows(earlier, gradient) or earlier.type != gradient.type:
        _replace(earlier, standalone(gradient).value)
    else:
        _replace(earlier, add_gradients(earlier, gradient).value)
    return gradient


def _lacks_rows(earlier: Tensor, gradient: Tensor) -> bool:
    return isinstance(earlier.value, EagerRows) and not earlier.value.ids.size and isinstance(gradient.value, EagerRows)


def deliver(value: Node, gradient: Tensor) -> Tensor:
    """What `backward` does with a finished gradient."""
    hooks = dict(_watchers(value)[1])
    if not hooks:
        return accumulate(value, gradient)
    earlier = _watch(value).kept_after if isinstance(value.producer, TapeEntry) else hooks
    gradient = accumulate(value, _through([hook for key, hook in hooks.items() if key in earlier], gradient))
    return _through([hook for key, hook in hooks.items() if key not in earlier], gradient)


def _replace(gradient: Tensor, value: Any) -> None:
    """A gradient that nothing views takes the value as it is, so that a sparse one stays so."""
    if gradient.place_in_storage is None or aliases.place_of(gradient) is None:
        gradient.value = value
    else:
        with using(grad_enabled=False):
            aliases.write(gradient, value)


def _require_eager(x: Tensor) -> None:
    if x.graph_block is not None:
        raise located(UnsupportedError, "this needs an eager tensor, not a value of a Program")


def register_hook(self: Tensor, hook: Hook) -> HookHandle:
    """Call `hook(gradient)` whenever this tensor's gradient is computed. A Tensor that it returns replaces it."""
    _require_eager(self)
    if self.stop_gradient:
        raise located(ArgumentError, "a tensor with stop_gradient=True has no gradient for a hook to see")
    leaf = self.value.producer is None
    return HookHandle(vars(self).setdefault("_gradient_hooks", {}) if leaf else _watch(self.value).hooks, hook)


def retain_grads(self: Tensor) -> None:
    """Make `backward` fill this tensor's `.grad` although it is not a leaf. Hooks that come later do not change it."""
    _require_eager(self)
    watch = _watch(self.value)
    if watch.keeper() is not self:
        watch.keeper, watch.kept_after = weakref.ref(self), set(watch.hooks)


def clear_gradient(self: Tensor, set_to_zero: bool = True) -> None:
    """Set `.grad` to zeros, or with `set_to_zero=False` to None."""
    gradient = self._grad
    if gradient is None or not set_to_zero:
        self._grad = None
    elif isinstance(value := gradient.value, EagerRows):
        _replace(gradient, EagerRows(_none_of(value.ids), _none_of(value.rows), value.type))
    else:
        _replace(gradient, _Cleared(_zeros(value.type, card_of_tensor(gradient)), value.type))


def _none_of(rows: Array) -> Array:
    return empty_on(card_of(rows), (0, *rows.shape[1:]), rows.dtype)


@functools.lru_cache(maxsize=1024)
def _zeros(type: TensorType, card: Card | None) -> Array:
    return sent_to(card, np.broadcast_to(np.zeros((), type.dtype.numpy), type.shape))  # type: ignore[arg-type]


def gradient(self: Tensor) -> Array | None:
    """`.grad` as a NumPy array, or None."""
    return None if self.grad is None else np.array(self.grad.array)


_METHODS: dict[str, Any] = {method.__name__: method for method in (register_hook, retain_grads, gradient)}
for _name, _method in (_METHODS | {"clear_gradient": clear_gradient, "clear_grad": clear_gradient}).items():
    attach(_name, _method)
