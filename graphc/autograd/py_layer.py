"""Functions whose derivative the user writes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, cast

from graphc.autograd.packing import active, saved_tensors_hooks
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.tracing import control_flow, core
from graphc.tracing.bind import bind, current_frame, snapshot
from graphc.tracing.mode import mode, using
from graphc.tracing.placement import beside
from graphc.tracing.recorder import Frame
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import tape_step

_PLACE = core.scalar(1, DType.bool)  # Stands for an output where only its position counts.


class _Packed:
    """A tensor that was saved under `saved_tensors_hooks`."""

    def __init__(self, value: EagerValue, hooks: saved_tensors_hooks) -> None:
        self._history, self._array = value.history, hooks._packed(value.array)

    def tensor(self) -> Tensor:
        return Tensor(self._history.holding(self._array()))


def _for_later(kept: Any) -> Any:
    value = kept.value if isinstance(kept, Tensor) else None
    return _Packed(value, active.hooks) if active.hooks and isinstance(value, EagerValue) else kept


class PyLayerContext:
    """What `forward` leaves for `backward`: saved tensors, and any attribute that it sets."""

    def __init__(self) -> None:
        self._saved: list[tuple[Any, Any]] = []  # Each as it was given, and as it was at that moment.
        self._constant: set[Tensor] = set()
        self._materialize = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep these tensors as they are now."""
        self._saved = [(x, snapshot(x) if isinstance(x, Tensor) else x) for x in tensors]

    def saved_tensor(self) -> tuple[Any, ...]:
        """What `save_for_backward` kept."""
        return tuple(kept.tensor() if isinstance(kept, _Packed) else kept for _, kept in self._saved)

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Ask that an input which `forward` returns becomes a new tensor. Every output does."""

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """These outputs get `stop_gradient=True`."""
        self._constant = set(args)

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """`backward` always gets each gradient in its output's dtype, so only True is accepted."""
        if not flag:
            raise located(UnsupportedError, "flag=False is not supported: a gradient has its tensor's dtype")

    def set_materialize_grads(self, value: bool) -> None:
        """With False, an eager `backward` gets None instead of zeros for an output that has no gradient."""
        self._materialize = value


class PyLayer:
    """A subclass defines the static methods `forward(ctx, *args)` and `backward(ctx, *gradients)`; call its `apply`.

    `backward` gets a gradient for each tensor that `forward` returns, and returns one, or None, for each that it took.
    In a Program or under `to_static`, both are recorded once and compiled.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a PyLayer must define forward")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        raise NotImplementedError("a PyLayer must define backward")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Call `forward`, and make `backward` its derivative."""
        context, given = PyLayerContext(), _tensors([*args, *kwargs.values()])
        inputs = [snapshot(x) for x in given]
        with using(grad_enabled=False):
            returned = cls.forward(context, *args, **kwargs)
        items = list(returned) if isinstance(returned, list | tuple) else [returned]
        outputs = _tensors(items)
        if not outputs:
            raise located(ArgumentError, f"{cls.__name__}.forward must return at least one Tensor")
        if not mode.grad_enabled or all(x.stop_gradient for x in inputs):
            return returned
        call, frame = _Call(cls, context, inputs, items), current_frame()
        borrowed = set(given)
        outputs = [core.detach(y) if y in borrowed else y for y in outputs]
        results = call.tape(outputs) if frame is None else call.record(frame, outputs)
        items = _replaced(items, results)
        return type(returned)(items) if isinstance(returned, list | tuple) else items[0]


class _Call:
    """One application of a PyLayer, whose `forward` has returned `items`."""

    def __init__(self, layer: type[PyLayer], context: PyLayerContext, inputs: list[Tensor], items: list[Any]) -> None:
        self.layer, self.context, self.inputs = layer, context, inputs
        self.layout = _replaced([item for item in items if _tensors([item])], itertools.repeat(_PLACE))
        self.flowing = [y not in context._constant and y.dtype.is_inexact for y in _tensors(items)]

    def backward(self, gradients: Sequence[Tensor | None]) -> list[Tensor | None]:
        returned = self.layer.backward(self.context, *_replaced(self.layout, gradients))
        found = _flat(returned if isinstance(returned, list | tuple) else [returned])
        name = f"{self.layer.__name__}.backward"
        if len(found) != len(self.inputs):
            raise located(ArgumentError, f"{name} returns {len(found)} gradients for {len(self.inputs)} input tensors")
        for position, (x, gradient) in enumerate(zip(self.inputs, found, strict=True)):
            if not isinstance(gradient, Tensor | None):
                raise located(DTypeError, f"{name} must return Tensors or None, not {type(gradient).__name__}")
            if gradient is not None and not x.stop_gradient:
                found[position] = _shaped_like(x, gradient, name)
        return found

    def tape(self, outputs: list[Tensor]) -> list[Tensor]:
        def backward(gradients: list[Tensor | None], needs: list[bool]) -> list[Tensor | None]:
            if self.context._materialize:
                pairs = zip(types, gradients, strict=True)
                gradients = [beside(gradients, core.full(y.shape, 0, y.dtype)) if g is None else g for y, g in pairs]
            return self.backward([None if g is None else snapshot(g) for g in gradients])

        types, taped = [y.type for y in outputs], tape_step(self.inputs, [y.array for y in outputs], backward)
        # Only what `forward` has saved stays in memory.
        self.inputs = [Tensor(cast(EagerValue, x.value).history.holding(None)) for x in self.inputs]
        results = [y if flows else core.constant(y.array) for y, flows in zip(taped, self.flowing, strict=True)]
        # A second derivative must flow through a saved output too.
        linked = {id(y): snapshot(result) for y, result in zip(outputs, results, strict=True)}
        self.context._saved = [(None, _for_later(linked.get(id(x), kept))) for x, kept in self.context._saved]
        return results

    def record(self, frame: Frame, outputs: list[Tensor]) -> list[Tensor]:
        def backward(params: list[Tensor]) -> list[Tensor]:
            pairs = zip(self.inputs, self.backward(params[: len(outputs)]), strict=True)
            return [core.zeros_like(x) if g is None or x.stop_gradient else core.cast(g, x.dtype) for x, g in pairs]

        with using(casts=None):  # As in eager mode.
            body = control_flow.trace(frame, backward, [x.type for x in outputs + self.inputs])
        assigned, captured = control_flow.close([body], 0)
        if assigned:
            reason = "may not assign to outer tensors or draw random numbers"
            raise located(UnsupportedError, f"in a Program, {self.layer.__name__}.backward {reason}")
        operands = [*outputs, *self.inputs, *captured]
        results = bind(prim.custom_gradient, *operands, blocks=[body.block], outputs=len(outputs))
        return [y if flows else core.detach(y) for y, flows in zip(results, self.flowing, strict=True)]


def _shaped_like(x: Tensor, gradient: Tensor, name: str) -> Tensor:
    """The gradient of `x`, summed if `forward` broadcast `x`."""
    if gradient.count == x.count == 1:
        return core.reshape(gradient, x.sizes)
    pairs = zip(reversed(x.sizes), reversed(gradient.sizes), strict=False)
    if gradient.ndim < x.ndim or any(isinstance(a, int) and isinstance(b, int) and a not in (1, b) for a, b in pairs):
        raise located(ShapeError, f"{name} returns {gradient.type} as the gradient of {x.type}")
    return core.sum_to(gradient, x.sizes)


def _flat(items: Sequence[Any]) -> list[Any]:
    return [leaf for item in items for leaf in (item if isinstance(item, list | tuple) else [item])]


def _tensors(items: Sequence[Any]) -> list[Tensor]:
    """The tensors among `items` and in the lists among them."""
    return [leaf for leaf in _flat(items) if isinstance(leaf, Tensor)]


def _replaced(items: Sequence[Any], replacements: Iterable[Any]) -> list[Any]:
    """`items`, with the `replacements` in place of `_tensors(items)`."""
    supply = iter(replacements)

    def replace(leaf: Any) -> Any:
        return next(supply) if isinstance(leaf, Tensor) else leaf

    return [type(item)(map(replace, item)) if isinstance(item, list | tuple) else replace(item) for item in items]
