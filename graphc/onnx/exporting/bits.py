"""Shifts, and the bits of floats, by arithmetic. Norms read exponents to scale by, and ONNX has no view of bits."""

from __future__ import annotations

import functools
import math

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op
from graphc.onnx.exporting.writer import Writer, form


class _Format:
    """Of float32 or float64. All is computed in float64 and int64, where each step is exact."""

    def __init__(self, w: Writer, dtype: DType) -> None:
        facts = np.finfo(dtype.numpy)
        self.w, self.float = w, functools.partial(w.constant, dtype=DType.float64)
        self.one, self.lowest, self.top = 1 << facts.nmant, facts.minexp, facts.maxexp
        self.sign = -(1 << (facts.bits - 1))
        self.infinity = (self.top - self.lowest + 1) * self.one

    def power(self, exponent: str) -> str:
        return self.w("Pow", self.float(2), exponent)

    def bits_of(self, x: str) -> str:
        w, size = self.w, self.w("Abs", x)
        guess = w("Round", w("Div", w("Log", size), self.float(math.log(2))))
        exponent = w("Sub", guess, w.cast(w("Less", size, self.power(guess)), DType.float64))
        exponent = w("Max", exponent, self.float(self.lowest))
        digits = w.cast(w("Mul", w("Div", size, self.power(exponent)), self.float(self.one)), DType.int64)
        field = w.cast(w("Sub", exponent, self.float(self.lowest)), DType.int64)  # The leading digit adds 1 to it.
        bits = w("Add", w("Mul", field, w.constant(self.one)), digits)
        bits = w("Where", w("Equal", size, self.float(math.inf)), w.constant(self.infinity), bits)
        bits = w("Where", w("Equal", x, x), bits, w.constant(self.infinity + self.one // 2))
        is_negative = w("Less", w("Add", x, w("Div", self.float(1), x)), self.float(0))
        return w("Where", is_negative, w("Add", bits, w.constant(self.sign)), bits)

    def number_of(self, bits: str) -> str:
        w, rest = self.w, self.w("BitwiseAnd", bits, self.w.constant(~self.sign))
        field = w("Max", w("Sub", w("Div", rest, w.constant(self.one)), w.constant(1)), w.constant(0))
        digits = w.cast(w("Sub", rest, w("Mul", field, w.constant(self.one))), DType.float64)
        exponent = w("Add", w.cast(field, DType.float64), self.float(self.lowest))
        size = w("Mul", w("Div", digits, self.float(self.one)), self.power(exponent))
        size = w("Where", w("Greater", rest, w.constant(self.infinity)), self.float(math.nan), size)
        return w("Where", w("Equal", bits, rest), size, w("Neg", size))


@form("bitcast")
def _bitcast(w: Writer, op: Op, x: str) -> str | None:
    source, target = op.inputs[0].type.dtype, op.attrs["dtype"]
    if source.is_half or target.is_half:
        return None
    if source.is_float and not target.is_float:
        x = _Format(w, source).bits_of(w.cast(x, DType.float64))
    elif target.is_float and not source.is_float:
        x = _Format(w, target).number_of(w.cast(x, DType.int64))
    return w.cast(x, target)


@form("shl", "shr")
def _shift(w: Writer, op: Op, x: str, count: str) -> str:
    """BitShift takes only unsigned numbers, and counts below their width."""
    dtype, count, wide = op.inputs[0].type.dtype, w.cast(count, DType.int64), w.cast(x, DType.int64)
    is_inside = w("And", w("GreaterOrEqual", count, w.constant(0)), w("Less", count, w.constant(8 * dtype.itemsize)))
    is_signed = op.kind.name == "shr" and dtype.kind == "i"
    sign = w("Neg", w.cast(w("Less", wide, w.constant(0)), DType.int64)) if is_signed else w.constant(0)
    operands = (w("BitwiseXor", wide, sign), w("Where", is_inside, count, w.constant(0)))
    direction = "LEFT" if op.kind.name == "shl" else "RIGHT"
    shifted = w.cast(w("BitShift", *(w.cast(y, DType.uint64) for y in operands), direction=direction), DType.int64)
    return w.cast(w("BitwiseXor", w("Where", is_inside, shifted, w.constant(0)), sign), dtype)
