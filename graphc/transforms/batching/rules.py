"""The batching rules of the primitives that hold no Block. Each is called only if an operand is a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op, OpKind, Primitive
from graphc.graph.sizes import Shape, Size, as_symbol
from graphc.tracing import core
from graphc.tracing.bind import apply, bind
from graphc.tracing.control_flow import Tensors
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor
from graphc.transforms.batching.batcher import Batcher, aligned, batching_rule


def _after_batch(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _lattice(size: Size, *, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> dict[str, Any]:
    return {"starts": (0, *starts), "shape": (size, *shape), "steps": (1, *steps)}


def _unchanged(size: Size, **attrs: Any) -> dict[str, Any]:
    return attrs


def _shifted_axis(size: Size, *, axis: int, **attrs: Any) -> dict[str, Any]:
    return {"axis": axis + 1, **attrs}


def _shifted_axes(size: Size, *, axes: tuple[int, ...], **attrs: Any) -> dict[str, Any]:
    return {**attrs, "axes": _after_batch(axes)}


# These treat a further first axis as a batch, given other attributes: `function(size, **attrs)`.
_ATTRIBUTES: dict[OpKind, Callable[..., dict[str, Any]]] = {
    prim.reshape: lambda size, shape: {"shape": (size, *shape)},
    prim.transpose: lambda size, perm: {"perm": (0, *_after_batch(perm))},
    prim.slice_: _lattice,
    **dict.fromkeys([prim.window, prim.concat, prim.cumulate, prim.recur, prim.fft], _shifted_axis),
    **dict.fromkeys([prim.flip, prim.reduce], _shifted_axes),
    **dict.fromkeys([prim.anew, prim.argsort, prim.assign, prim.solve, prim.solve_lower], _unchanged),
    **dict.fromkeys([prim.potrf, prim.geqrf, prim.gesdd, prim.heevd, prim.geev, prim.getrf], _unchanged),
}


@batching_rule(*_ATTRIBUTES)
def _with_first_axis(batcher: Batcher, op: Op, operands: Tensors, **attrs: Any) -> Tensors:
    return bind(op.kind, *batcher.spread(operands, op.inputs), **_ATTRIBUTES[op.kind](batcher.size, **attrs))


def _broadcastable(operands: Tensors, varies: Sequence[bool]) -> Tensors:
    rank = max(x.ndim - flag for x, flag in zip(operands, varies, strict=True))
    return [aligned(x, rank) if flag else x for x, flag in zip(operands, varies, strict=True)]


@batching_rule(*(kind for kind in OpKind.by_name.values() if isinstance(kind, Primitive) and kind.elementwise))
def _elementwise(batcher: Batcher, op: Op, operands: Tensors, **attrs: Any) -> Tensor:
    return apply(op.kind, *_broadcastable(operands, batcher.flags(op.inputs)), **attrs)


@batching_rule(prim.broadcast)
def _broadcast(batcher: Batcher, op: Op, operands: Tensors, *, shape: Shape) -> Tensor:
    return core.broadcast(aligned(operands[0], len(shape)), (batcher.size, *shape))


@batching_rule(prim.pad)
def _pad(batcher: Batcher, op: Op, operands: Tensors, **attrs: Any) -> Tensor:
    (x,), fill = batcher.spread(operands[:1], op.inputs[:1]), operands[1]
    if op.inputs[1] not in batcher.varying:
        return core.pad(x, **_lattice(batcher.size, **attrs), fill=fill)
    is_inside = core.pad(core.full(x.sizes[1:], True, DType.bool), **attrs)
    return apply(prim.select, is_inside, core.pad(x, **_lattice(batcher.size, **attrs)), aligned(fill, x.ndim - 1))


@batching_rule(prim.contract)
def _contract(batcher: Batcher, op: Op, operands: Tensors, *, batch: int, depth: int) -> Tensor:
    # Against a shared operand the samples are more rows or columns of one product, so nothing is repeated.
    (x, y), (x_varies, y_varies) = operands, batcher.flags(op.inputs)
    if x_varies and y_varies:
        return core.contract(x, y, batch + 1, depth)
    if x_varies:
        return core.move_axes(core.contract(core.move_axes(x, [0], [batch]), y, batch, depth), [batch], [0])
    product = core.contract(x, core.move_axes(y, [0], [batch + depth]), batch, depth)
    return core.move_axes(product, [x.ndim - depth], [0])


def _own_indices(batcher: Batcher, indices: Tensors, varies: Sequence[bool]) -> Tensors:
    """The indices, after one that sends each sample to its own part of a batch."""
    return _broadcastable([core.iota(batcher.size), *indices], [True, *varies])


@batching_rule(prim.gather)
def _gather(batcher: Batcher, op: Op, operands: Tensors) -> Tensor:
    (x, *indices), (x_varies, *varies) = operands, batcher.flags(op.inputs)
    return core.gather(x, *(_own_indices(batcher, indices, varies) if x_varies else _broadcastable(indices, varies)))


@batching_rule(prim.scatter)
def _scatter(batcher: Batcher, op: Op, operands: Tensors, *, mode: str) -> Tensor:
    x, updates = batcher.spread(operands[:2], op.inputs[:2])
    return core.scatter(x, updates, *_own_indices(batcher, operands[2:], batcher.flags(op.inputs[2:])), mode=mode)


def first_true(flags: Tensor) -> Tensor:
    """Its position, or the number of flags if there is none."""
    size = flags.sizes[0]
    return core.reduce(apply(prim.select, flags, core.iota(size), core.scalar(size, DType.int64)), "min")


@batching_rule(prim.check, prim.fail_if)
def _check(batcher: Batcher, op: Op, operands: Tensors, **attrs: Any) -> Tensors:
    """The message has the numbers of the first sample that fails."""
    start = len(op.results)
    checked, reported = batcher.spread(operands[:start], op.inputs[:start]), operands[start:]
    if any(batcher.flags(op.inputs[start:])):
        failed, *culprits = batcher.spread(reported, op.inputs[start:])
        is_first = core.iota(batcher.size) == first_true(failed)
        culprits = [apply(prim.select, is_first, x, core.scalar(0, x.dtype)) for x in culprits]
        reported = [core.reduce(failed, "max"), *(core.reduce(x, "add") for x in culprits)]
    return bind(op.kind, *checked, *reported, **attrs)


@batching_rule(prim.read_size)
def _read_size(batcher: Batcher, op: Op, operands: Tensors, *, defines: Shape) -> Tensors:
    (sizes,), symbol = operands, as_symbol(op.attrs["defines"][0])
    assert symbol is not None
    least, zero = core.reduce(sizes, "min"), core.scalar(0, DType.int64)
    largest = apply(prim.max_, core.reduce(sizes, "max"), zero)
    largest = core.check(largest, least < 0, "shape", "a size must be at least 0, but it is {}", least)
    batcher.ragged[symbol], batcher.sizes[symbol] = sizes, as_size(largest)
    return []
