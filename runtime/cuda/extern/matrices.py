"""Factorisations of small matrices, one for each thread. They choose pivots and signs as LAPACK does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphc.graph.dtypes import DType
from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.complex_numbers import Number, Variable, chosen
from graphc.runtime.cuda.extern.lines import start_of
from graphc.runtime.cuda.extern.own_matrices import Local, Stored, each_thread, or_nan
from graphc.runtime.cuda.launching import Launcher
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val


def _eliminate(a: Local) -> Val:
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
    for thread in each_thread(launcher, "getrf", a):
        matrix = Local.copy_of(thread, a)
        taken, target = _eliminate(matrix), Stored(thread, factors)
        for place in matrix.places():
            target[place] = matrix[place]
        for k in matrix.steps(min(matrix.rows, matrix.columns)):
            start_of(thread.inside, swaps, [swaps.type.rank - 1], thread.number)[k] = (taken[k] + 1).to(DType.int32)


def _each_column(a: Local, b: Strided, solution: Strided) -> Iterator[Local]:
    """The loop's body changes a column of `b` into that of the solution."""
    source, target, x = Stored(a.thread, b), Stored(a.thread, solution), Local(a.thread, a.dtype, a.rows, 1)
    for column in lir.loop(a.thread.inside.size(b.type.shape[-1])):
        for i in a.steps(a.rows):
            x[i, 0] = source[i, column]
        yield x
        for i in a.steps(a.rows):
            target[i, column] = x[i, 0]


def _subtract(x: Local, a: Local, k: Any, rows: Iterable[Any]) -> None:
    for i in rows:
        x[i, 0] = x[i, 0].plus_product(-a[i, k], x[k, 0])


def solve(launcher: Launcher, a: Strided, b: Strided, solution: Strided, pivots: Strided) -> None:
    for thread in each_thread(launcher, "solve", a):
        matrix = Local.copy_of(thread, a)
        taken, steps, n = _eliminate(matrix), matrix.steps, matrix.rows
        diagonal = Stored(thread, pivots, rank=1)
        for k in steps(n):
            diagonal[0, k] = chosen(taken[k] == k, matrix[k, k], -matrix[k, k])
        for x in _each_column(matrix, b, solution):
            for k in steps(n):
                x.swap(k, taken[k])
            for k in steps(n):
                _subtract(x, matrix, k, steps(k + 1, n))
            for k in (n - 1 - done for done in steps(n)):
                x[k, 0] = x[k, 0] / matrix[k, k]
                _subtract(x, matrix, k, steps(k))


def solve_lower(launcher: Launcher, a: Strided, b: Strided, solution: Strided) -> None:
    for thread in each_thread(launcher, "solve_lower", a):
        matrix = Local.copy_of(thread, a)
        for x in _each_column(matrix, b, solution):
            for k in matrix.steps(matrix.rows):
                x[k, 0] = x[k, 0] / matrix[k, k]
                _subtract(x, matrix, k, matrix.steps(k + 1, matrix.rows))


def _write(target: Stored, matrix: Local, is_sound: Val, keeps: Callable[[Val, Val], Val] | None = None) -> None:
    """Zero where it does not keep an element, and all NaN unless it is sound."""
    for i, j in matrix.places():
        value = (
            matrix[i, j]
            if keeps is None
            else chosen(keeps(lir.lift(i), lir.lift(j)), matrix[i, j], Number.of(0.0, matrix.dtype))
        )
        target[i, j] = or_nan(is_sound, value, matrix.dtype)


def potrf(launcher: Launcher, a: Strided, factor: Strided) -> None:
    for thread in each_thread(launcher, "potrf", a):
        matrix = Local.copy_of(thread, a)
        steps, n, is_definite = matrix.steps, matrix.rows, lir.Var(lir.const(True, lir.BOOL))
        for k in steps(n):
            is_definite.value &= matrix[k, k].real > 0.0
            root = lir.intrinsic("sqrt", matrix[k, k].real)
            matrix[k, k] = Number.of(root, matrix.dtype)
            for i in steps(k + 1, n):
                matrix[i, k] = matrix[i, k] / root
                for j in steps(k + 1, i + 1):
                    matrix[i, j] = matrix[i, j].plus_product(-matrix[i, k], matrix[j, k].conjugate())
        _write(Stored(thread, factor), matrix, is_definite.value, lambda i, j: j <= i)


def _reflect(target: Local, a: Local, k: Any, scale: Number, columns: Iterable[Any]) -> None:
    """Multiply by I - scale v v^H, where v is 1 and then what lies below a[k, k]."""
    for j in columns:
        total = Variable(target[k, j])
        for i in a.steps(k + 1, a.rows):
            total.value = total.value.plus_product(a[i, k].conjugate(), target[i, j])
        amount = -(scale * total.value)
        target[k, j] = target[k, j] + amount
        for i in a.steps(k + 1, a.rows):
            target[i, j] = target[i, j].plus_product(a[i, k], amount)


def make_reflector(a: Local, k: Any) -> Number:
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


def triangulate(a: Local, columns: int) -> Local:
    """Leave R in the upper triangle, and return so many columns of Q."""
    steps, count = a.steps, min(a.rows, a.columns)
    scales = Local(a.thread, a.dtype, count, 1)
    for k in steps(count):
        scales[k, 0] = make_reflector(a, k)
        _reflect(a, a, k, scales[k, 0].conjugate(), steps(k + 1, a.columns))
    basis = Local.identity(a.thread, a.dtype, a.rows, columns)
    for k in (count - 1 - done for done in steps(count)):
        _reflect(basis, a, k, scales[k, 0], steps(k, columns))
    return basis


def geqrf(launcher: Launcher, a: Strided, q: Strided, r: Strided, *, full: bool) -> None:
    for thread in each_thread(launcher, "geqrf", a):
        matrix = Local.copy_of(thread, a)
        is_finite = matrix.is_finite()
        basis = triangulate(matrix, matrix.rows if full else min(matrix.rows, matrix.columns))
        _write(Stored(thread, q), basis, is_finite)
        matrix.rows = basis.columns
        _write(Stored(thread, r), matrix, is_finite, lambda i, j: i <= j)
