"""The batching of composites. Most are replaced by their bodies; one with a derivative of its own stays one op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError
from graphc.graph.nodes import Op, OpKind
from graphc.graph.sizes import Size
from graphc.graph.types import TensorType
from graphc.tracing import core
from graphc.tracing.bind import apply, bind
from graphc.tracing.composite import VJP, Composite, composite, traced
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import block_vjp
from graphc.transforms.batching.batcher import Batcher, Flags, batch, batching_rule
from graphc.transforms.derivatives import Gradients


def _sample_types(operands: Sequence[Tensor], varies: Flags) -> list[TensorType]:
    return [TensorType(x.dtype, x.sizes[flag:]) for x, flag in zip(operands, varies, strict=True)]


@batching_rule(Composite)
def _composite(batcher: Batcher, op: Op, operands: Tensors, /, **attrs: Any) -> Tensors:
    kind, varies = op.kind, batcher.flags(op.inputs)
    assert isinstance(kind, Composite)
    # These take any number of samples themselves. The gradient of their weight is then never one for each sample.
    if kind.name in ("conv", "conv_transpose") and varies == [True, False]:
        (size, count, *rest), weight = operands[0].sizes, operands[1]
        (y,) = bind(kind, core.reshape(operands[0], (size * count, *rest)), weight, **attrs)
        return [core.reshape(y, (size, count, *y.sizes[1:]))]
    if kind.name == "embedding" and varies == [False, True] and not attrs["by_frequency"]:
        return bind(kind, *operands, **attrs)
    if kind not in VJP and "training" not in attrs:  # A test clone looks for that attribute.
        return batch(kind.body(_sample_types(operands, varies), attrs), operands, varies, batcher.size)
    if kind is not _batched:
        attrs = {"op": kind.name, "levels": (0,) * len(operands), **attrs}
    depth = max(attrs["levels"]).bit_length()
    levels = tuple(level | flag << depth for level, flag in zip(attrs["levels"], varies, strict=True))
    return bind(_batched, *operands, **attrs | {"levels": levels})


class _Outermost:
    """The last `vmap` that a `batched` op went through, and the op that it was applied to."""

    def __init__(self, operands: Sequence[Tensor], op: str, levels: tuple[int, ...], attrs: dict[str, Any]) -> None:
        kind = OpKind.by_name.get(op)
        if not isinstance(kind, Composite) or len(levels) != len(operands) or min(levels) < 0 or not any(levels):
            raise ArgumentError(f"cannot batch {op!r} on {len(operands)} operands with the levels {list(levels)}")
        top = 1 << max(levels).bit_length() - 1
        self.varies = [level >= top for level in levels]
        self.size: Size = operands[self.varies.index(True)].sizes[0]
        inner = tuple(level % top for level in levels)
        self.kind: Composite[..., Any] = _batched if any(inner) else kind
        self.attrs = {"op": op, "levels": inner, **attrs} if any(inner) else attrs
        self.types = _sample_types(operands, self.varies)


@composite("batched")
def _batched(*operands: Tensor, op: str, levels: tuple[int, ...], **attrs: Any) -> Any:
    """The composite `op` for each sample. Bit k of an operand's level says that it has an axis for the k-th `vmap`,
    counted from the inside."""
    outer = _Outermost(operands, op, levels, attrs)
    results = batch(outer.kind.body(outer.types, outer.attrs), operands, outer.varies, outer.size)
    return results[0] if len(results) == 1 else tuple(results)


@_batched.vjp
def _batched_vjp(grad: Any, out: Any, *operands: Tensor, op: str, levels: tuple[int, ...], **attrs: Any) -> Gradients:
    """The derivative of `op`, recorded for one sample and batched in turn."""
    outer = _Outermost(operands, op, levels, attrs)
    batches = [grad, out] if isinstance(out, Tensor) else [*grad, *out]
    count, varies = len(batches) // 2, [True] * len(batches) + outer.varies

    def for_one(position: int, params: Tensors) -> Tensors:
        grads, outs, inputs = params[:count], params[count : 2 * count], params[2 * count :]
        found: Sequence[Tensor | Callable[[], Tensor] | None]
        if outer.kind in VJP:
            found = VJP[outer.kind](*((grads, outs) if count > 1 else grads + outs), *inputs, **outer.attrs)
        else:
            needs = [index == position for index in range(len(inputs))]
            found = block_vjp(outer.kind.body(outer.types, outer.attrs), inputs, grads, needs)
        entry, x = found[position] if position < len(found) else None, inputs[position]
        if entry is None:
            return [core.zeros_like(x)]
        gradient = entry if isinstance(entry, Tensor) else entry()
        is_projected = gradient.dtype.is_complex and not x.dtype.is_complex
        return [core.sum_to(apply(prim.real, gradient) if is_projected else gradient, x.sizes)]

    def for_all(position: int) -> Tensor:
        arguments = [*batches, *operands]
        block = traced(functools.partial(for_one, position), _sample_types(arguments, varies))
        (gradient,) = batch(block, arguments, varies, outer.size)
        return gradient if outer.varies[position] else core.reduce(gradient, "add", [0])

    return [functools.partial(for_all, position) for position in range(len(operands))]
