"""Real and complex numbers in kernels, with one set of operators."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val


class Number(NamedTuple):
    """Its real part, and its imaginary part if it is complex."""

    parts: tuple[Val, ...]

    @staticmethod
    def of(number: float | Val, dtype: DType) -> Number:
        type = lir.Type(dtype.real)
        return Number((lir.lift(number, type), *[lir.const(0.0, type)] * dtype.is_complex))

    @staticmethod
    def read(address: Val, position: lir.ValLike, dtype: DType) -> Number:
        """The address is of real parts, and the position counts whole numbers."""
        if not dtype.is_complex:
            return Number((address[position],))
        pair = lir.load(address + lir.lift(position) * 2, 2, aligned=True)
        return Number((pair[0], pair[1]))

    def write(self, address: Val, position: lir.ValLike) -> None:
        lir.store(address + lir.lift(position) * len(self.parts), lir.vector(self.parts), aligned=True)

    @property
    def real(self) -> Val:
        return self.parts[0]

    def to(self, dtype: DType) -> Number:
        parts = [part.to(dtype.real) for part in self.parts]
        return Number((*parts, *Number.of(0.0, dtype).parts[len(parts) :]))

    def conjugate(self) -> Number:
        return Number((self.real, *(-part for part in self.parts[1:])))

    def __neg__(self) -> Number:
        return Number(tuple(-part for part in self.parts))

    def __add__(self, other: Number) -> Number:  # type: ignore[override]
        return Number(tuple(a + b for a, b in zip(self.parts, other.parts, strict=True)))

    def __sub__(self, other: Number) -> Number:
        return self + -other

    def __mul__(self, other: Number | Val) -> Number:  # type: ignore[override]
        if isinstance(other, Val):
            return Number(tuple(part * other for part in self.parts))
        if len(self.parts) == 1:
            return Number((self.real * other.real,))
        (a, b), (c, d) = self.parts, other.parts
        return Number((lir.fma(a, c, -(b * d)), lir.fma(a, d, b * c)))

    def __truediv__(self, other: Number | Val) -> Number:
        if isinstance(other, Val):
            return Number(tuple(part / other for part in self.parts))
        if len(self.parts) == 1:
            return self / other.real
        unit = other / other.size()  # So that no square overflows.
        return self / other.size() * unit.conjugate() / unit.square()

    def plus_product(self, a: Number, b: Number) -> Number:
        return Number((lir.fma(a.real, b.real, self.real),)) if len(self.parts) == 1 else self + a * b

    def size(self) -> Val:
        """As LAPACK compares pivots."""
        return abs(self.real) if len(self.parts) == 1 else abs(self.real) + abs(self.parts[1])

    def square(self) -> Val:
        """Of its magnitude."""
        return (self * self.conjugate()).real

    def magnitude(self) -> Val:
        size = self.size()
        return lir.select(size == 0.0, size, lir.intrinsic("sqrt", (self / size).square()) * size)

    def root(self) -> Number:
        """A square root of a complex number. That of one on the real axis is exactly real or exactly imaginary."""
        real, imaginary = self.parts
        larger = lir.intrinsic("sqrt", (self.magnitude() + abs(real)) * 0.5)
        smaller = lir.select(larger == 0.0, larger, imaginary / (larger * 2.0))
        return chosen(real < 0.0, Number((smaller, larger)), Number((larger, smaller)))


def chosen(condition: Val, a: Number, b: Number) -> Number:
    return Number(tuple(lir.select(condition, x, y) for x, y in zip(a.parts, b.parts, strict=True)))


class Variable:
    def __init__(self, initial: Number) -> None:
        self._parts = list(map(lir.Var, initial.parts))

    @property
    def value(self) -> Number:
        return Number(tuple(part.value for part in self._parts))

    @value.setter
    def value(self, new: Number) -> None:
        for variable, part in zip(self._parts, new.parts, strict=True):
            variable.value = part
