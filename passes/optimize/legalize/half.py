"""Half-precision arithmetic as float32 arithmetic, rounded to nearest even after every op.

A half value is then only moved, or bitcast to or from uint16. No step passes through a float32 denormal that the
values themselves are not.
"""

from __future__ import annotations

import math

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op, Value
from graphc.passes.optimize.powers import expand_power
from graphc.passes.rewrite import rewrite
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

_MOVING = {prim.identity, prim.detach, prim.select}
_COMPUTING = {prim.reduce, prim.cumulate, prim.contract, prim.argsort, prim.scatter}
_EXACT = {prim.neg, prim.abs_, prim.floor, prim.round_, prim.max_, prim.min_}

_SIGN = -(2**31)
_EXPONENT = 0x7F800000
_REBIAS = (127 - 15) << 23  # From float16's exponent to float32's.
_DROPPED_BITS = 23 - 10


def widen_halves(program: Graph) -> Graph:
    return rewrite(program, _Widening().replace)


class _Widening:
    def __init__(self) -> None:
        self.twins: dict[
            Value | EagerValue, Tensor
        ] = {}  # The same numbers in float32, so that a chain of ops never packs them.

    def replace(self, op: Op, inputs: list[Tensor]) -> Tensor | None:
        if not _computes(op) or not any(value.type.dtype.is_half for value in (*op.inputs, *op.results)):
            return None
        dtype = op.results[0].type.dtype
        if op.kind is prim.bitcast:
            return core.bitcast(core.bitcast(inputs[0], DType.uint16), dtype)
        operands = [self.twin_of(x) if x.dtype.is_half else x for x in inputs]
        if op.kind is prim.cast and dtype is DType.float16 and operands[0].dtype is DType.float64:
            wide = _narrowed_to_odd(operands[0])
        elif op.kind is prim.cast:
            wide = core.cast(operands[0], DType.float32 if dtype.is_half else dtype)
        elif op.kind is prim.pow_ and (power := expand_power(*operands)) is not None:
            wide = core.broadcast(power, op.results[0].type.shape)
        else:
            wide = apply(op.kind, *operands, **op.attrs)
        if not dtype.is_half:
            return wide
        rounded, bits = _round_to_float16(wide) if dtype is DType.float16 else _round_to_bfloat16(wide)
        result = core.bitcast(core.cast(bits, DType.uint16), dtype)
        self.twins[result.value] = wide if op.kind in _EXACT else rounded
        return result

    def twin_of(self, x: Tensor) -> Tensor:
        if x.is_eager:
            return Tensor(EagerValue(x.array.astype(np.float32)))
        if x.value not in self.twins:
            bits = core.cast(core.bitcast(x, DType.uint16), DType.int32)
            self.twins[x.value] = _from_float16(bits) if x.dtype is DType.float16 else _as_float(bits << 16)
        return self.twins[x.value]


def _computes(op: Op) -> bool:
    if op.kind in _COMPUTING:
        return op.attrs.get("mode") != "set"
    return getattr(op.kind, "elementwise", False) and op.kind not in _MOVING


def _as_bits(x: Tensor) -> Tensor:
    return core.bitcast(x, DType.int32)


def _as_float(bits: Tensor) -> Tensor:
    return core.bitcast(bits, DType.float32)


def _from_float16(bits: Tensor) -> Tensor:
    magnitude = bits & 0x7FFF
    normal = (magnitude << _DROPPED_BITS) + _REBIAS
    denormal = _as_bits(core.cast(magnitude, DType.float32) * 2.0**-24)
    unsigned = select(magnitude < 0x400, denormal, select(magnitude < 0x7C00, normal, normal | _EXPONENT))
    return _as_float(unsigned | ((bits ^ magnitude) << 16))


def _narrowed_to_odd(x: Tensor) -> Tensor:
    """A float32 whose last bit tells whether any were dropped, so that rounding it again is like rounding `x` once."""
    bits, dropped = core.bitcast(x, DType.int64), (1 << (52 - 23)) - 1
    return core.cast(core.bitcast((bits | ((bits & dropped) + dropped)) & ~dropped, DType.float64), DType.float32)


def _round_to_float16(x: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest float16, as a float32 and as its own bits."""
    sign = _as_bits(x) & _SIGN
    magnitude = minimum(abs(x), 2.0**16)  # Which has the bits of infinity.
    smallest_normal = _REBIAS + (1 << 23)
    exponent = maximum(_as_bits(magnitude) & _EXPONENT, smallest_normal)
    # The last bit of `anchor` is worth as much as that of the float16, so the addition does the rounding.
    anchor = exponent + (_DROPPED_BITS << 23)
    total = magnitude + _as_float(anchor)
    rounded = total - _as_float(anchor)
    bits = ((exponent - smallest_normal) >> _DROPPED_BITS) + (_as_bits(total) - anchor)
    signed = _as_float(_as_bits(select(rounded == 2.0**16, math.inf, rounded)) | sign)
    return signed, select(x == x, bits, 0x7E00) | (sign >> 16)


def _round_to_bfloat16(x: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest bfloat16, as a float32 and as its own bits."""
    bits = _as_bits(x)
    nudged = select(x == x, bits + ((bits >> 16) & 1) + 0x7FFF, 0x7FC00000)
    return _as_float(nudged & -0x10000), nudged >> 16
