"""Factorisations of small matrices, one for each thread. They choose pivots and signs as LAPACK does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from graphc.graph.dtypes import DType
from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.complex_numbers import Number, Variable, chosen
from graphc.runtime.cuda.extern.lines import count_of, start_of
from graphc.runtime.cuda.launching import Inside, Launcher
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

Steps = Callable[..., Iterable[Any]]


class _Stored:
    """One matrix of an operand or of a result."""

    def __init__(self, inside: Inside, x: Strided, number: Val, rank: int = 2) -> None:
        self.dtype, self.start = x.type.dtype, start_of(inside, x, range(x.type.rank - rank, x.type.rank), number)
        self.strides = [inside.size(stride) for stride in (0, *x.strides)[-2:]]

    def __getitem__(self, index: tuple[Any, Any]) -> Number:
        return Number.read(self.start, self.strides[0] * index[0] + self.strides[1] * index[1], self.dtype)

    def __setitem__(self, index: tuple[Any, Any], value: Number) -> None:
        value.write(self.start, self.strides[0] * index[0] + self.strides[1] * index[1])


class _Local:
    """A thread's own matrix. If `steps` is `range`, all code is unrolled, and it lives in registers."""

    def __init__(self, dtype: DType, rows: int, columns: int, steps: Steps) -> None:
        self.dtype, self.rows, self.columns, self.steps = dtype, rows, columns, steps
        self.start = lir.scratch(dtype.real, rows * columns * (1 + dtype.is_complex))

    def __getitem__(self, index: tuple[Any, Any]) -> Number:
        return Number.read(self.start, index[0] * self.columns + index[1], self.dtype)

    def __setitem__(self, index: tuple[Any, Any], value: Number) -> None:
        value.write(self.start, index[0] * self.columns + index[1])

    def places(self) -> Iterator[tuple[Any, Any]]:
        return ((i, j) for i in self.steps(self.rows) for j in self.steps(self.columns))

    def swap(self, k: Any, other: Val) -> None:
        """Of a row with a later one, or with itself. Registers cannot be indexed, so each candidate is tried."""
        for i in self.steps(k + 1, self.rows) if self.steps is range else [other]:
            for j in self.steps(self.columns):
                top, low = self[k, j], self[i, j]
                self[k, j], self[i, j] = chosen(other == i, low, top), chosen(other == i, top, low)


def _each_matrix(launcher: Launcher, name: str, a: Strided) -> Iterator[tuple[Inside, Val, _Local]]:
    rows, columns = cast("tuple[int, int]", a.type.shape[-2:])
    is_tiny = max(rows, columns) * (1 + a.type.dtype.is_complex) <= launcher.tuning.largest_unrolled_matrix
    for inside, number in launcher.for_each(name, count_of(a, [a.type.rank - 2, a.type.rank - 1])):
        matrix, source = _Local(a.type.dtype, rows, columns, range if is_tiny else lir.loop), _Stored(inside, a, number)
        for place in matrix.places():
            matrix[place] = source[place]
        yield inside, number, matrix


def _eliminate(a: _Local) -> Val:
    """LU with partial pivoting, in place. Returns the array of the row that each step took."""
    steps, taken = a.steps, lir.scratch(DType.int64, min(a.rows, a.columns))
    for k in steps(min(a.rows, a.columns)):
        largest, row = lir.Var(a[k, k].size()), lir.Var(k)
        for i in steps(k + 1, a.rows):
            is_larger = a[i, k].size() > largest.value
            largest.value, row.value = (
                lir.select(is_larger, a[i, k].size(), largest.value),
                lir.select(is_larger, i, row.value),
            )
        taken[k] = row.value
        a.swap(k, row.value)
        divisor = chosen(largest.value == 0.0, Number.of(1.0, a.dtype), a[k, k])  # Below a zero pivot all is zero.
        for i in steps(k + 1, a.rows):
            a[i, k] = factor = a[i, k] / divisor
            for j in steps(k + 1, a.columns):
                a[i, j] = a[i, j].plus_product(-factor, a[k, j])
    return taken


def getrf(launcher: Launcher, a: Strided, factors: Strided, swaps: Strided) -> None:
    for inside, number, matrix in _each_matrix(launcher, "getrf", a):
        taken, target = _eliminate(matrix), _Stored(inside, factors, number)
        for place in matrix.places():
            target[place] = matrix[place]
        for k in matrix.steps(min(matrix.rows, matrix.columns)):
            start_of(inside, swaps, [swaps.type.rank - 1], number)[k] = (taken[k] + 1).to(DType.int32)


def _each_column(inside: Inside, number: Val, a: _Local, b: Strided, solution: Strided) -> Iterator[_Local]:
    """The loop's body changes a column of `b` into that of the solution."""
    source, target, x = (
        _Stored(inside, b, number),
        _Stored(inside, solution, number),
        _Local(a.dtype, a.rows, 1, a.steps),
    )
    for column in lir.loop(inside.size(b.type.shape[-1])):
        for i in a.steps(a.rows):
            x[i, 0] = source[i, column]
        yield x
        for i in a.steps(a.rows):
            target[i, column] = x[i, 0]


def _subtract(x: _Local, a: _Local, k: Any, rows: Iterable[Any]) -> None:
    for i in rows:
        x[i, 0] = x[i, 0].plus_product(-a[i, k], x[k, 0])


def solve(launcher: Launcher, a: Strided, b: Strided, solution: Strided, pivots: Strided) -> None:
    for inside, number, matrix in _each_matrix(launcher, "solve", a):
        taken, steps, n = _eliminate(matrix), matrix.steps, matrix.rows
        diagonal = _Stored(inside, pivots, number, rank=1)
        for k in steps(n):
            diagonal[0, k] = chosen(taken[k] == k, matrix[k, k], -matrix[k, k])
        for x in _each_column(inside, number, matrix, b, solution):
            for k in steps(n):
                x.swap(k, taken[k])
            for k in steps(n):
                _subtract(x, matrix, k, steps(k + 1, n))
            for k in (n - 1 - done for done in steps(n)):
                x[k, 0] = x[k, 0] / matrix[k, k]
                _subtract(x, matrix, k, steps(k))


def solve_lower(launcher: Launcher, a: Strided, b: Strided, solution: Strided) -> None:
    for inside, number, matrix in _each_matrix(launcher, "solve_lower", a):
        for x in _each_column(inside, number, matrix, b, solution):
            for k in matrix.steps(matrix.rows):
                x[k, 0] = x[k, 0] / matrix[k, k]
                _subtract(x, matrix, k, matrix.steps(k + 1, matrix.rows))


def _write(target: _Stored, matrix: _Local, is_sound: Val, keeps: Callable[[Val, Val], Val] | None = None) -> None:
    """Zero where it does not keep an element, and all NaN unless it is sound."""
    for i, j in matrix.places():
        value = (
            matrix[i, j]
            if keeps is None
            else chosen(keeps(lir.lift(i), lir.lift(j)), matrix[i, j], Number.of(0.0, matrix.dtype))
        )
        target[i, j] = chosen(is_sound, value, Number.of(math.nan, matrix.dtype))


def potrf(launcher: Launcher, a: Strided, factor: Strided) -> None:
    for inside, number, matrix in _each_matrix(launcher, "potrf", a):
        steps, n, is_definite = matrix.steps, matrix.rows, lir.Var(lir.const(True, lir.BOOL))
        for k in steps(n):
            is_definite.value &= matrix[k, k].real > 0.0
            root = lir.intrinsic("sqrt", matrix[k, k].real)
            matrix[k, k] = Number.of(root, matrix.dtype)
            for i in steps(k + 1, n):
                matrix[i, k] = matrix[i, k] / root
                for j in steps(k + 1, i + 1):
                    matrix[i, j] = matrix[i, j].plus_product(-matrix[i, k], matrix[j, k].conjugate())
        _write(_Stored(inside, factor, number), matrix, is_definite.value, lambda i, j: j <= i)


def _reflect(target: _Local, a: _Local, k: Any, scale: Number, columns: Iterable[Any]) -> None:
    """Multiply by I - scale v v^H, where v is 1 and then what lies below a[k, k]."""
    for j in columns:
        total = Variable(target[k, j])
        for i in a.steps(k + 1, a.rows):
            total.value = total.value.plus_product(a[i, k].conjugate(), target[i, j])
        amount = -(scale * total.value)
        target[k, j] = target[k, j] + amount
        for i in a.steps(k + 1, a.rows):
            target[i, j] = target[i, j].plus_product(a[i, k], amount)


def _make_reflector(a: _Local, k: Any) -> Number:
    """The one that clears the column below a[k, k], and is kept there. Returns its scale."""
    top, others = a[k, k], lir.Var(Number.of(0.0, a.dtype).real)
    for i in a.steps(k + 1, a.rows):
        others.value = lir.maximum(others.value, a[i, k].size())
    is_needed = (others.value != 0.0) | (top.parts[-1] != 0.0) if a.dtype.is_complex else others.value != 0.0
    unit, squares = lir.maximum(others.value, top.size()), lir.Var(Number.of(0.0, a.dtype).real)
    for i in a.steps(k, a.rows):
        squares.value += (a[i, k] / unit).square()
    new = Number.of(-lir.intrinsic("copysign", lir.intrinsic("sqrt", squares.value) * unit, top.real), a.dtype)
    for i in a.steps(k + 1, a.rows):
        a[i, k] = chosen(is_needed, a[i, k] / (top - new), a[i, k])
    a[k, k] = chosen(is_needed, new, top)
    return chosen(is_needed, (new - top) / new.real, Number.of(0.0, a.dtype))


def geqrf(launcher: Launcher, a: Strided, q: Strided, r: Strided, *, full: bool) -> None:
    for inside, number, matrix in _each_matrix(launcher, "geqrf", a):
        steps, dtype, count = matrix.steps, matrix.dtype, min(matrix.rows, matrix.columns)
        is_finite, scales = lir.Var(lir.const(True, lir.BOOL)), _Local(dtype, count, 1, steps)
        for part in (part for place in matrix.places() for part in matrix[place].parts):
            is_finite.value &= abs(part) < math.inf
        for k in steps(count):
            scales[k, 0] = _make_reflector(matrix, k)
            _reflect(matrix, matrix, k, scales[k, 0].conjugate(), steps(k + 1, matrix.columns))
        basis = _Local(dtype, matrix.rows, matrix.rows if full else count, steps)
        for i, j in basis.places():
            basis[i, j] = Number.of((lir.lift(i) == j).to(dtype.real), dtype)
        for k in (count - 1 - done for done in steps(count)):
            _reflect(basis, matrix, k, scales[k, 0], steps(k, basis.columns))
        _write(_Stored(inside, q, number), basis, is_finite.value)
        matrix.rows = basis.columns
        _write(_Stored(inside, r, number), matrix, is_finite.value, lambda i, j: i <= j)
