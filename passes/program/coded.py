"""Finding the codes behind a float tensor that is a dequantized one, or a view of one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op, Value
from graphc.graph.sizes import Shape, product
from graphc.graph.types import Constraints, symbols_in
from graphc.ops.codes import dequantize, is_known, nonzero
from graphc.tracing import core
from graphc.tracing.bind import apply, on_numpy
from graphc.tracing.precision import widen
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

LONGEST_CHAIN = 48  # Of views. A convolution's operand has about four for each spatial axis.

# Each element of the result is one of the first operand, or for `pad` the second operand.
VIEWS = (prim.reshape, prim.transpose, prim.slice_, prim.flip, prim.broadcast, prim.window, prim.pad, prim.check)


class Coded(NamedTuple):
    """`(codes - zero) * scale`, with a scale of at least single precision."""

    codes: Tensor
    scale: Tensor
    zero: Tensor | None = None

    @property
    def parameters(self) -> list[Tensor]:
        return [self.scale] if self.zero is None else [self.scale, self.zero]

    def varies(self, axes: Sequence[int]) -> bool:
        return any(x.sizes[axis] != 1 for x in self.parameters if x.ndim for axis in axes)

    def moved(self, codes: Tensor, follow: Callable[[Tensor], Tensor]) -> Coded:
        """Other codes, with the parameters made to `follow` them."""
        return Coded(codes, *(follow(x) if x.ndim else x for x in self.parameters))

    def floats(self, dtype: DType) -> Tensor:
        return core.cast(dequantize(self.codes, *map(settled, self.parameters)), dtype)


def maker(x: Tensor) -> Op | None:
    return x.value.producer if isinstance(x.value, Value) else None


def operands_of(op: Op) -> list[Tensor]:
    return [Tensor(value) for value in op.inputs]


def settled(x: Tensor, reach: int = LONGEST_CHAIN) -> Tensor:
    """A scale or a zero point as a known tensor, if it is a view, product or ratio of constants. Otherwise itself."""
    op = maker(x)
    if op is None or not reach or symbols_in(op.attrs):
        return x
    if op.kind is prim.constant:
        return Tensor(EagerValue(op.attrs["value"]))
    if op.kind not in (prim.reshape, prim.transpose, prim.slice_, prim.cast, prim.mul, prim.div):
        return x
    operands = [settled(operand, (reach - 1) // len(op.inputs)) for operand in operands_of(op)]
    if not all(map(is_known, operands)):
        return x
    with on_numpy():
        return apply(op.kind, *operands, **op.attrs)


def coded(x: Tensor, reach: int = LONGEST_CHAIN) -> Coded | None:
    """Records the same views of the codes, which are dead if the caller has no use for them."""
    op = maker(x)
    if op is None or not reach:
        return None
    if op.kind is dequantize:
        codes, scale, *zero = operands_of(op)
        return Coded(codes, widen(scale), *(nonzero(settled(each)) for each in zero))
    is_cast = op.kind is prim.cast and x.dtype.is_float  # Between floats, so it only rounds.
    if not (is_cast or op.kind in VIEWS or op.kind in (prim.identity, prim.detach)):
        return None
    source = coded(Tensor(op.inputs[0]), reach - 1)
    return _viewed(source, op) if source and op.kind in VIEWS else source


def bytes_behind(x: Tensor) -> Coded | None:
    """`coded`, for codes of 8 bits."""
    found = coded(x)
    return found if found and found.codes.dtype.itemsize == 1 else None


def is_stored(x: Tensor) -> bool:
    """Whether it is a view of a variable or a constant."""
    while (op := maker(x)) and op.kind in VIEWS:
        x = Tensor(op.inputs[0])
    return op is not None and op.kind in (prim.state, prim.constant, prim.pooled)


def _viewed(source: Coded, op: Op) -> Coded | None:
    rest, before = operands_of(op)[1:], source.codes.sizes
    if op.kind is prim.pad:
        zero = core.scalar(0, source.codes.dtype) if source.zero is None else source.zero
        padded = [axis for axis, size in enumerate(op.attrs["shape"]) if size != before[axis]]
        if nonzero(settled(rest[0])) is not None or zero.ndim or source.varies(padded):
            return None
        rest = [zero]
    return source.moved(apply(op.kind, source.codes, *rest, **op.attrs), lambda x: _followed(x, op, before))


def _followed(parameter: Tensor, op: Op, before: Shape) -> Tensor:
    """The same view of a parameter, which keeps a size of 1 wherever it can."""
    attrs = op.attrs
    if op.kind is prim.reshape:
        return _reshaped(parameter, before, attrs["shape"])
    if op.kind is prim.broadcast:
        return core.reshape(parameter, (*[1] * (len(attrs["shape"]) - parameter.ndim), *parameter.sizes))
    if op.kind is prim.slice_:
        for axis, size in enumerate(parameter.sizes):
            if size != 1:
                parameter = core.slice_axis(
                    parameter, axis, *(attrs[key][axis] for key in ("starts", "shape", "steps"))
                )
        return parameter
    if op.kind is prim.window and parameter.sizes[attrs["axis"]] == 1:
        return core.insert_axes(parameter, [attrs["axis"]])
    return parameter if op.kind in (prim.pad, prim.check) else apply(op.kind, parameter, **attrs)


def _reshaped(parameter: Tensor, old: Shape, new: Shape) -> Tensor:
    """The leading and trailing axes along which it does not vary stay of size 1, as far as both shapes part there."""

    def shared(own: Shape, old: Shape, new: Shape) -> tuple[int, int]:
        ones = next((axis for axis, size in enumerate(own) if size != 1), len(own))
        return max((i, j) for i in range(ones + 1) for j in range(len(new) + 1) if product(old[:i]) == product(new[:j]))

    i, j = shared(parameter.sizes, old, new)
    m, n = shared(parameter.sizes[i:][::-1], old[i:][::-1], new[j:][::-1])
    middle = core.broadcast(parameter, (*[1] * i, *old[i : len(old) - m], *[1] * m))
    return core.reshape(middle, (*[1] * j, *new[j : len(new) - n], *[1] * n))


def gathered(table: Coded, indices: Sequence[Tensor]) -> Coded:
    count, picked = len(indices), Constraints().broadcast([index.sizes for index in indices])

    def follow(parameter: Tensor) -> Tensor:
        if all(size == 1 for size in parameter.sizes[:count]):
            return core.reshape(parameter, (*[1] * len(picked), *parameter.sizes[count:]))
        return core.gather(core.broadcast(parameter, (*table.codes.sizes[:count], *parameter.sizes[count:])), *indices)

    return table.moved(core.gather(table.codes, *indices), follow)
