"""The derivative of each primitive, as a vector-Jacobian product written in ordinary ops.

A rule is `rule(grad, out, *inputs, **attrs)`; for an op with several results, `grad` and `out` are lists. It returns
one entry per input (trailing ones may be left out): None, a Tensor, or a function that makes one and is called only if
that gradient is needed. The caller sums it back over broadcast axes and casts it. A complex gradient is
dL/dRe + i dL/dIm, so holomorphic functions multiply by their conjugate derivative.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.graph.sizes import Shape, Size, product
from graphc.tracing import core
from graphc.tracing.arithmetic import hypotenuse, select, sign
from graphc.tracing.bind import apply
from graphc.tracing.composite import VJP, Rule
from graphc.tracing.control_flow import scan
from graphc.tracing.core import conj
from graphc.tracing.precision import widen, widened
from graphc.tracing.tape import SAVED, other_factor, saves
from graphc.tracing.tensor import Tensor

Gradients: TypeAlias = "Sequence[Tensor | Callable[[], Tensor] | None]"


def vjp_rule(kind: OpKind) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        VJP[kind] = rule
        return rule

    return register


VJP.update(
    {
        prim.identity: lambda grad, out, x: [grad],
        prim.assign: lambda grad, out, new, old, **attrs: [None, grad],
        prim.cast: lambda grad, out, x, dtype: [grad],
        prim.check: lambda grad, out, x, *reported, **attrs: [grad],
        prim.neg: lambda grad, out, x: [-grad],
        prim.abs_: lambda grad, out, x: [grad * sign(x)],
        prim.floor: lambda grad, out, x: [core.zeros_like(x)],
        prim.round_: lambda grad, out, x: [core.zeros_like(x)],
        prim.sqrt: lambda grad, out, x: [grad / conj(2 * out)],
        prim.exp: lambda grad, out, x: [grad * conj(out)],
        prim.expm1: lambda grad, out, x: [grad * conj(apply(prim.exp, x))],
        prim.log: lambda grad, out, x: [grad / conj(x)],
        prim.log1p: lambda grad, out, x: [grad / conj(1 + x)],
        prim.sin: lambda grad, out, x: [grad * conj(apply(prim.cos, x))],
        prim.cos: lambda grad, out, x: [-grad * conj(apply(prim.sin, x))],
        prim.tanh: lambda grad, out, x: [grad * conj(1 - out * out)],
        prim.erf: widened(lambda grad, out, x: [grad * (2 / math.sqrt(math.pi) * apply(prim.exp, -(x * x)))]),
        prim.add: lambda grad, out, x, y: [grad, grad],
        prim.sub: lambda grad, out, x, y: [grad, lambda: -grad],
        prim.mul: lambda grad, out, x, y: [lambda: grad * conj(y), lambda: grad * conj(x)],
        prim.div: widened(lambda grad, out, x, y: [lambda: grad / conj(y), lambda: -(grad / conj(y)) * conj(out)]),
        prim.mod: lambda grad, out, x, y: [grad, lambda: -grad * (x // y)],
        prim.max_: lambda grad, out, x, y: [lambda: _share(grad, x, y), lambda: _share(grad, y, x)],
        prim.min_: lambda grad, out, x, y: [lambda: _share(grad, y, x), lambda: _share(grad, x, y)],
        prim.select: lambda grad, out, c, x, y: [None, lambda: select(c, grad, 0), lambda: select(c, 0, grad)],
        prim.real: lambda grad, out, x: [grad],
        prim.imag: lambda grad, out, x: [apply(prim.complex_, core.scalar(0, grad.dtype), grad)],
        prim.complex_: lambda grad, out, x, y: [lambda: apply(prim.real, grad), lambda: apply(prim.imag, grad)],
        prim.reshape: lambda grad, out, x, shape: [core.reshape(grad, x.sizes)],
        prim.transpose: lambda grad, out, x, perm: [core.transpose(grad, [perm.index(i) for i in range(x.ndim)])],
        prim.broadcast: lambda grad, out, x, shape: [grad],
        prim.flip: lambda grad, out, x, axes: [core.flip(grad, axes)],
        prim.slice_: lambda grad, out, x, starts, shape, steps: [core.pad(grad, starts, x.sizes, steps)],
        prim.fft: lambda grad, out, x, axis, inverse: [apply(prim.fft, grad, axis=axis, inverse=not inverse)],
        prim.gather: lambda grad, out, x, *ids: [lambda: core.scatter(core.zeros_like(x), grad, *ids, mode="add")],
    }
)


_INDICES = range(1, 2**31)
saves(prim.identity, prim.assign, prim.cast, prim.check, prim.neg, prim.floor, prim.round_, prim.add, prim.sub)
saves(prim.real, prim.imag, prim.complex_, prim.reshape, prim.transpose, prim.broadcast, prim.flip, prim.slice_)
saves(prim.pad, prim.window, prim.concat, prim.fft)
saves(prim.sqrt, prim.exp, prim.tanh, results=True)
saves(prim.abs_, prim.expm1, prim.log, prim.log1p, prim.sin, prim.cos, prim.erf, prim.select, operands=[0])
saves(prim.max_, prim.min_, prim.mod, prim.atan2, operands=[0, 1])
saves(prim.gather, operands=_INDICES)
SAVED.update(
    {
        prim.mul: other_factor,
        prim.contract: other_factor,
        prim.div: lambda needs, attrs: ([1], needs[1]),
        prim.pow_: lambda needs, attrs: ([0, 1], needs[1]),
        prim.reduce: lambda needs, attrs: ((), False) if attrs["mode"] == "add" else ([0], attrs["mode"] != "mul"),
        prim.cumulate: lambda needs, attrs: (() if attrs["mode"] == "add" else [0], False),
        prim.scatter: lambda needs, attrs: (
            (_INDICES[1:], False) if attrs["mode"] in ("set", "add") else (range(len(needs)), True)
        ),
    }
)


def _share(grad: Tensor, larger: Tensor, smaller: Tensor) -> Tensor:
    """All of `grad` where `larger` is, half of it at a tie."""
    return select(larger < smaller, 0, select(larger == smaller, core.cast(grad * 0.5, grad.dtype), grad))


@vjp_rule(prim.atan2)
def _atan2_vjp(grad: Tensor, out: Tensor, y: Tensor, x: Tensor) -> Gradients:
    radius = hypotenuse(x, y)
    radius = select(radius == 0, 1, radius)  # The origin gets no gradient.
    x, y, grad = (core.cast(v, radius.dtype) for v in (x, y, grad))
    return [lambda: grad * (x / radius / radius), lambda: -grad * (y / radius / radius)]


@vjp_rule(prim.pow_)
@widened
def _pow_vjp(grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Gradients:
    # x ** 0 is flat and 0 ** y is flat, although the general formulas give NaN there.
    return [
        lambda: grad * conj(y * x ** select(y == 0, 0, y - 1)),
        lambda: grad * conj(out * apply(prim.log, select(x == 0, 1, x))) if x.dtype.is_inexact else core.zeros_like(y),
    ]


@vjp_rule(prim.pad)
def _pad_vjp(
    grad: Tensor, out: Tensor, x: Tensor, fill: Tensor, *, starts: Shape, shape: Shape, steps: tuple[int, ...]
) -> Gradients:
    return [
        lambda: apply(prim.slice_, grad, starts=starts, shape=x.sizes, steps=steps),
        lambda: select(core.pad(core.full(x.sizes, True, DType.bool), starts, shape, steps), 0, grad),
    ]


@vjp_rule(prim.window)
def _window_vjp(
    grad: Tensor, out: Tensor, x: Tensor, *, axis: int, length: int, stride: int, dilation: int
) -> Gradients:
    before, count, after = x.sizes[:axis], out.sizes[axis], x.sizes[axis + 1 :]
    if stride == length and dilation == 1:
        return [core.pad_axis(core.reshape(grad, (*before, count * length, *after)), axis, 0, x.sizes[axis])]
    taps = [core.reshape(core.slice_axis(grad, axis + 1, j, 1), (*before, count, *after)) for j in range(length)]
    spread = [core.pad_axis(tap, axis, j * dilation, x.sizes[axis], stride) for j, tap in enumerate(taps)]
    return [sum(spread[1:], spread[0])]


@vjp_rule(prim.concat)
def _concat_vjp(grad: Tensor, out: Tensor, *parts: Tensor, axis: int) -> Gradients:
    start: Size = 0
    gradients: list[Any] = []
    for part in parts:
        gradients.append(lambda start=start, part=part: core.slice_axis(grad, axis, start, part.sizes[axis]))
        start = start + part.sizes[axis]
    return gradients


@vjp_rule(prim.scatter)
def _scatter_vjp(grad: Tensor, out: Tensor, x: Tensor, updates: Tensor, *ids: Tensor, mode: str) -> Gradients:
    if mode == "add":
        return [grad, lambda: core.gather(grad, *ids)]
    if mode == "set":
        return [
            lambda: core.scatter(grad, core.zeros_like(updates), *ids, mode="set"),
            lambda: _for_last_writer(core.gather(grad, *ids), x, ids),
        ]
    if mode == "mul":
        zero = updates == 0
        nonzero = select(zero, 1, updates)
        zeros = core.gather(core.scatter(core.zeros_like(x), core.cast(zero, x.dtype), *ids, mode="add"), *ids)
        rest = core.gather(grad * core.scatter(x, nonzero, *ids, mode="mul"), *ids) / nonzero
        return [
            lambda: core.scatter(grad, updates, *ids, mode="mul"),
            lambda: select(zeros == core.cast(zero, x.dtype), rest, 0),
        ]
    kept, won = core.cast(x == out, x.dtype), core.cast(updates == core.gather(out, *ids), x.dtype)
    share = grad / core.scatter(kept, won, *ids, mode="add")
    return [lambda: share * kept, lambda: core.gather(share, *ids) * won]


def _for_last_writer(grad: Tensor, x: Tensor, ids: Sequence[Tensor]) -> Tensor:
    """Zero the gradient of each update that a later one overwrote."""
    shape = grad.sizes[: grad.ndim - x.ndim + len(ids)]
    if product(shape) == 1:
        return grad
    order = core.reshape(core.iota(product(shape)), shape)
    last = core.gather(core.scatter(core.full(x.sizes[: len(ids)], 0, DType.int64), order, *ids, mode="set"), *ids)
    return select(core.insert_axes(last == order, range(len(shape), grad.ndim)), grad, 0)


def _product_before(x: Tensor, axis: int) -> Tensor:
    return core.cumulate(delayed(x, axis, 1), "mul", axis)


def delayed(x: Tensor, axis: int, first: float) -> Tensor:
    """Each element's predecessor along `axis`, after `first`."""
    length = x.sizes[axis]
    return core.slice_axis(core.pad_axis(x, axis, 1, length + 1, fill=first), axis, 0, length)


def running_winners(x: Tensor, extremes: Tensor, axis: int) -> Tensor:
    """For each running maximum or minimum, the last position so far that holds it."""
    return core.cumulate(select((x == extremes) | (x != x), core.positions(x.sizes, axis), 0), "max", axis)


@vjp_rule(prim.reduce)
def _reduce_vjp(grad: Tensor, out: Tensor, x: Tensor, *, mode: str, axes: tuple[int, ...]) -> Gradients:
    if mode == "add":
        return [core.broadcast(core.insert_axes(grad, axes), x.sizes)]
    if mode != "mul":  # The elements that tie for the extreme share its gradient. A NaN is the extreme.
        wins = (x == core.insert_axes(out, axes)) | (x != x)
        ties = core.reduce(core.cast(wins, DType.float32 if x.dtype.is_half else x.dtype), "add", axes)
        return [select(wins, core.insert_axes(core.cast(core.cast(grad, ties.dtype) / ties, x.dtype), axes), 0)]
    # The product of the others, without dividing by an element that may be zero.
    rows, last = core.flatten_axes(widen(x), axes), out.ndim
    others = _product_before(rows, last) * core.flip(_product_before(core.flip(rows, [last]), last), [last])
    moved = core.reshape(core.insert_axes(grad, [last]) * conj(others), (*out.sizes, *(x.sizes[a] for a in axes)))
    return [core.move_axes(moved, range(last, x.ndim), axes)]


@vjp_rule(prim.cumulate)
def _cumulate_vjp(grad: Tensor, out: Tensor, x: Tensor, *, mode: str, axis: int) -> Gradients:
    if mode == "add":
        return [core.flip(core.cumulate(core.flip(grad, [axis]), "add", axis), [axis])]
    if mode != "mul":
        winners = running_winners(x, core.cumulate(core.detach(x), mode, axis), axis)
        ids = [winners if other == axis else core.positions(x.sizes, other) for other in range(x.ndim)]
        return [core.scatter(core.zeros_like(x), grad, *ids, mode="add")]

    def step(carries: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        later = items[0] + carries[0]  # later[i] = grad[i] + x[i + 1] * later[i + 1]
        return [later * items[1]], [later]

    sequences = [core.move_axes(tensor, [axis], [0]) for tensor in (grad, conj(x))]
    _, (later,) = scan(step, [core.full(sequences[0].sizes[1:], 0, x.dtype)], sequences, reverse=True)
    return [conj(_product_before(x, axis)) * core.move_axes(later, [0], [axis])]


@vjp_rule(prim.recur)
def _recur_vjp(grad: Tensor, out: Tensor, x: Tensor, factors: Tensor, *, axis: int) -> Gradients:
    backwards = apply(prim.recur, core.flip(grad, [axis]), delayed(core.flip(factors, [axis]), axis, 0), axis=axis)
    later = core.flip(backwards, [axis])
    return [later, lambda: later * delayed(out, axis, 0)]


@vjp_rule(prim.contract)
def _contract_vjp(grad: Tensor, out: Tensor, x: Tensor, y: Tensor, *, batch: int, depth: int) -> Gradients:
    rows, columns = x.ndim - batch - depth, y.ndim - batch - depth

    def swapped(tensor: Tensor, first: int) -> Tensor:
        split = batch + first
        return conj(core.transpose(tensor, [*range(batch), *range(split, tensor.ndim), *range(batch, split)]))

    return [
        lambda: core.contract(grad, swapped(y, depth), batch, columns),
        lambda: core.contract(swapped(x, rows), grad, batch, rows),
    ]
