"""The matrices that one thread works on."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, cast

from graphc.graph.dtypes import DType
from graphc.graph.sizes import Size
from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.complex_numbers import Number, chosen
from graphc.runtime.cuda.extern.lines import count_of, start_of
from graphc.runtime.cuda.launching import Inside, Launcher
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

# The driver sets aside a kernel's stack for every thread that the card could run, which may come to gigabytes.
_MOST_ON_THE_STACK = 512  # Bytes of one matrix.
_EXPONENT = 0x7FF << 52


class Thread(NamedTuple):
    """If `steps` is `range`, all its code is unrolled, and its matrices live in registers."""

    inside: Inside
    number: Val
    among: Size
    steps: Callable[..., Iterable[Any]]


def each_thread(launcher: Launcher, name: str, a: Strided, *, may_unroll: bool = True) -> Iterator[Thread]:
    """`for thread in ...` builds a kernel with one for each matrix of `a`."""
    order, count = max(shape_of(a)), count_of(a, [a.type.rank - 2, a.type.rank - 1])
    is_tiny = may_unroll and order * (1 + a.type.dtype.is_complex) <= launcher.tuning.largest_unrolled_matrix
    for inside, number in launcher.for_each(name, count):
        yield Thread(inside, number, count, range if is_tiny else lir.loop)


def shape_of(a: Strided) -> tuple[int, int]:
    return cast("tuple[int, int]", a.type.shape[-2:])


class Stored:
    """A thread's matrix of an operand or of a result."""

    def __init__(self, thread: Thread, x: Strided, rank: int = 2) -> None:
        self.thread = thread
        self.start = start_of(thread.inside, x, range(x.type.rank - rank, x.type.rank), thread.number)
        self.dtype, self.strides = x.type.dtype, [thread.inside.size(stride) for stride in (0, *x.strides)[-2:]]

    def __getitem__(self, index: tuple[Any, Any]) -> Number:
        return Number.read(self.start, self.strides[0] * index[0] + self.strides[1] * index[1], self.dtype)

    def __setitem__(self, index: tuple[Any, Any], value: Number) -> None:
        value.write(self.start, self.strides[0] * index[0] + self.strides[1] * index[1])


class Local:
    """A thread's own matrix. Large ones lie in the step's scratch memory, with those of all threads interleaved."""

    def __init__(self, thread: Thread, dtype: DType, rows: int, columns: int) -> None:
        self.thread, self.steps, self.dtype, self.rows, self.columns = thread, thread.steps, dtype, rows, columns
        inside, parts = thread.inside, 1 + dtype.is_complex
        if thread.steps is range or rows * columns * dtype.itemsize <= _MOST_ON_THE_STACK:
            self.start, self.spacing = lir.scratch(dtype.real, rows * columns * parts), lir.lift(1)
        else:
            count, type = thread.among * (rows * columns * parts), lir.pointer(dtype.real)
            memory = inside.parameter(self, type, lambda: inside.launcher.scratch(dtype.real, count))
            self.start, self.spacing = memory + thread.number * parts, inside.size(thread.among)

    @staticmethod
    def copy_of(thread: Thread, a: Strided) -> Local:
        matrix, source = Local(thread, a.type.dtype, *shape_of(a)), Stored(thread, a)
        for place in matrix.places():
            matrix[place] = source[place]
        return matrix

    @staticmethod
    def identity(thread: Thread, dtype: DType, rows: int, columns: int) -> Local:
        matrix = Local(thread, dtype, rows, columns)
        for i, j in matrix.places():
            matrix[i, j] = Number.of((lir.lift(i) == j).to(dtype.real), dtype)
        return matrix

    def __getitem__(self, index: tuple[Any, Any]) -> Number:
        return Number.read(self.start, self.spacing * (index[0] * self.columns + index[1]), self.dtype)

    def __setitem__(self, index: tuple[Any, Any], value: Number) -> None:
        value.write(self.start, self.spacing * (index[0] * self.columns + index[1]))

    def places(self) -> Iterator[tuple[Any, Any]]:
        return ((i, j) for i in self.steps(self.rows) for j in self.steps(self.columns))

    def is_finite(self) -> Val:
        found = lir.Var(lir.const(True, lir.BOOL))
        for part in (part for place in self.places() for part in self[place].parts):
            found.value &= abs(part) < math.inf
        return found.value

    def swap(self, k: Any, other: Val) -> None:
        """Of a row with a later one, or with itself. Registers cannot be indexed, so each candidate is tried."""
        for i in self.steps(k + 1, self.rows) if self.steps is range else [other]:
            for j in self.steps(self.columns):
                top, low = self[k, j], self[i, j]
                self[k, j], self[i, j] = chosen(other == i, low, top), chosen(other == i, top, low)


def or_nan(is_sound: Val, value: Number, dtype: DType) -> Number:
    return chosen(is_sound, value.to(dtype), Number.of(math.nan, dtype))


def normalized(
    thread: Thread, like: DType, shape: tuple[int, int], element: Callable[[Any, Any], Number]
) -> tuple[Local, Val]:
    """The matrix in double precision, divided by a power of two so that no square overflows, and that power."""
    matrix = Local(thread, DType.complex128 if like.is_complex else DType.float64, *shape)
    largest = lir.Var(Number.of(sys.float_info.min, matrix.dtype).real)
    for place in matrix.places():
        matrix[place] = element(*place).to(matrix.dtype)
        for part in matrix[place].parts:
            largest.value = lir.maximum(largest.value, abs(part))
    unit = (largest.value.view(DType.int64) & _EXPONENT).view(DType.float64)
    for place in matrix.places():
        matrix[place] = matrix[place] / unit
    return matrix, unit
