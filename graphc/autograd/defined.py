"""`graphc.composite`: an op that a user defines from existing ones."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from graphc.autograd.py_layer import PyLayer
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.graph.sizes import Expr
from graphc.tracing.bind import acts_eagerly, bind, snapshot
from graphc.tracing.composite import Defined
from graphc.tracing.tensor import Tensor, UnknownSize

Function: TypeAlias = Callable[..., Any]
Rule = TypeVar("Rule", bound=Function)

_RESERVED = ("blocks", "defines", "updated")  # They mean something to every pass.


class CompositeFunction:
    """What `graphc.composite` makes of a function. In a Program, each call is one op that has its `name`."""

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = "user." + getattr(function, "__name__", type(function).__name__)
        self.function = function
        self.rule: Function | None = None

    def vjp(self, rule: Rule) -> Rule:
        """Decorate `rule(grad, out, *inputs, **attrs)`, which gives each input's gradient or None, for later calls.

        If the op has several results, `grad` and `out` are tuples.
        """
        self.rule = rule
        return rule

    def __call__(self, /, *inputs: Tensor, **attrs: Any) -> Any:
        return call(self.name, self.function, self.rule, inputs, attrs)

    def __reduce__(self) -> str:
        return str(vars(self)["__qualname__"])


def composite(function: Function) -> CompositeFunction:
    """Make an op of a pure function. It takes Tensors by position and attributes by keyword, and returns a Tensor or
    a tuple of them.

    A call takes the definition as it is then, so it may be defined again. Text and exports have the ops inside it.
    """
    if not callable(function):
        raise located(DTypeError, f"expected a function, not {type(function).__name__}")
    return CompositeFunction(function)


def call(
    name: str, function: Function, rule: Function | None, inputs: Sequence[Tensor], attrs: Mapping[str, Any]
) -> Any:
    if not all(isinstance(x, Tensor) for x in inputs):
        found, hint = [type(x).__name__ for x in inputs], "hint: pass other arguments by keyword"
        raise located(DTypeError, f"{name} takes Tensors by position, not {found}", hint)
    settings = {key: _attribute(name, key, item) for key, item in attrs.items()}
    inlined = functools.partial(_inlined, name, function, rule)
    if acts_eagerly():
        return inlined(*inputs, **settings)
    results = bind(Defined(inlined, name), *inputs, **settings)
    return results[0] if len(results) == 1 else tuple(results)


def _attribute(name: str, key: str, item: Any) -> Any:
    if key in _RESERVED:
        raise located(ArgumentError, f"{name} cannot have an attribute named {key!r}")
    if isinstance(item, list | tuple):
        return tuple(_attribute(name, key, part) for part in item)
    if not isinstance(item, numbers.Number | str | DType | Expr | None):
        kinds = "a number, a string, a dtype, None or a list of those"
        raise located(DTypeError, f"{name}'s attribute {key} must be {kinds}, not {type(item).__name__}")
    return item.size if isinstance(item, UnknownSize) else item


def _inlined(name: str, function: Function, rule: Function | None, /, *inputs: Tensor, **attrs: Any) -> Any:
    def compute(*inputs: Tensor) -> Any:
        out = function(*map(snapshot, inputs), **attrs)  # So that it cannot write to its operands, in any mode.
        results = list(out) if isinstance(out, list | tuple) else [out]
        if not results or not all(isinstance(y, Tensor) for y in results):
            raise located(DTypeError, f"{name} must return a Tensor or a tuple of them, not {out!r:.80}")
        return results[0] if len(results) == 1 else tuple(results)

    def forward(ctx: Any, *inputs: Tensor) -> Any:
        out = compute(*inputs)
        ctx.save_for_backward(*inputs, *(out if isinstance(out, tuple) else [out]))
        return out

    def backward(ctx: Any, *grads: Tensor) -> Any:
        assert rule is not None
        given, outs = ctx.saved_tensor()[: len(inputs)], ctx.saved_tensor()[len(inputs) :]
        return rule(*((grads, outs) if len(outs) > 1 else (*grads, *outs)), *given, **attrs)

    if rule is None:
        return compute(*inputs)
    layer: Any = type(name, (PyLayer,), {"forward": staticmethod(forward), "backward": staticmethod(backward)})
    return layer.apply(*inputs)
