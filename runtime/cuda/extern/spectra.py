"""Eigenvalues of small Hermitian matrices and singular values, by Jacobi's rotations in double precision.

A vector is only defined up to its sign or phase, which may not be the one that LAPACK chooses.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

from graphc.passes.plan.steps import Strided
from graphc.runtime.cuda.extern.complex_numbers import Number, Variable, chosen
from graphc.runtime.cuda.extern.matrices import triangulate
from graphc.runtime.cuda.extern.own_matrices import Local, Stored, Thread, each_thread, normalized, or_nan, shape_of
from graphc.runtime.cuda.launching import Launcher
from graphc.runtime.loops import lir
from graphc.runtime.loops.lir import Val

_MOST_SWEEPS = 40  # They converge quadratically, so that far fewer are taken.
_NEGLIGIBLE = 1e-120  # A square, beside a largest element of 1.
Gram = Callable[[Any, Any], Number]  # An element of the Hermitian matrix that is being made diagonal.


def _pairs(count: int) -> Iterator[tuple[Val, Val]]:
    return ((p, q) for p in lir.loop(count) for q in lir.loop(p + 1, count))


def _rotate(a: Local, pairs: Callable[[Any], tuple[Any, Any]], cosine: Val, sine: Number) -> None:
    for left, right in map(pairs, lir.loop(a.rows)):
        x, y = a[left], a[right]
        a[left], a[right] = x * cosine - sine.conjugate() * y, sine * x + y * cosine


def _diagonalize(a: Local, gram: Gram, *, on_both_sides: bool) -> Local:
    """Rotate pairs of columns until `gram` is diagonal, and sort them by that. Returns the product of all this."""
    vectors = Local.identity(a.thread, a.dtype, a.columns, a.columns)

    def rotate_all(p: Val, q: Val, cosine: Val, sine: Number) -> None:
        for matrix in (a, vectors):
            _rotate(matrix, lambda i: ((i, p), (i, q)), cosine, sine)
        if on_both_sides:
            _rotate(a, lambda j: ((p, j), (q, j)), cosine, sine.conjugate())
            a[p, q] = a[q, p] = Number.of(0.0, a.dtype)

    for _ in lir.loop(_MOST_SWEEPS):
        is_done = lir.Var(lir.const(True, lir.BOOL))
        for p, q in _pairs(a.columns):
            first, last, between = gram(p, p).real, gram(q, q).real, gram(p, q)
            with lir.when(between.square() > abs(first * last) * sys.float_info.epsilon**2 + _NEGLIGIBLE):
                size = lir.intrinsic("sqrt", between.square())
                ratio = (last - first) / (size * 2.0)
                tangent = 1.0 / (ratio + lir.intrinsic("copysign", lir.intrinsic("sqrt", ratio * ratio + 1.0), ratio))
                cosine = 1.0 / lir.intrinsic("sqrt", tangent * tangent + 1.0)
                rotate_all(p, q, cosine, between * (cosine * tangent / size))
                is_done.value = lir.const(False, lir.BOOL)
        lir.leave_if(is_done.value)
    for p, q in _pairs(a.columns):
        first, last = gram(p, p).real, gram(q, q).real
        with lir.when(first > last if on_both_sides else first < last):  # A quarter turn swaps them exactly.
            rotate_all(p, q, Number.of(0.0, a.dtype).real, Number.of(1.0, a.dtype))
    return vectors


def heevd(launcher: Launcher, a: Strided, values: Strided, vectors: Strided, *, upper: bool = False) -> None:
    for thread in each_thread(launcher, "heevd", a, may_unroll=False):
        _eigenpairs(thread, Stored(thread, a), shape_of(a), Stored(thread, values, 1), Stored(thread, vectors), upper)


def _eigenpairs(thread: Thread, a: Stored, shape: tuple[int, int], values: Stored, target: Stored, upper: bool) -> None:
    def element(i: Val, j: Val) -> Number:
        given = chosen(i < j if upper else i > j, a[i, j], a[j, i].conjugate())
        return chosen(i == j, Number.of(given.real, a.dtype), given)

    matrix, unit = normalized(thread, a.dtype, shape, element)
    is_finite, vectors = matrix.is_finite(), _diagonalize(matrix, lambda i, j: matrix[i, j], on_both_sides=True)
    for k in lir.loop(matrix.rows):
        values[0, k] = or_nan(is_finite, Number((matrix[k, k].real * unit,)), values.dtype)
    for place in vectors.places():
        target[place] = or_nan(is_finite, vectors[place], a.dtype)


def gesdd(launcher: Launcher, a: Strided, u: Strided, s: Strided, vh: Strided, *, full: bool) -> None:
    for thread in each_thread(launcher, "gesdd", a, may_unroll=False):
        _singular(thread, a, Stored(thread, u), Stored(thread, s, 1), Stored(thread, vh), full)


def _singular(thread: Thread, a: Strided, u: Stored, s: Stored, vh: Stored, full: bool) -> None:
    """Of the matrix or of its adjoint, whichever is tall. QR then gives a basis even where columns have vanished."""
    source, (short, long) = Stored(thread, a), sorted(shape_of(a))
    is_wide = shape_of(a)[0] < long
    matrix, unit = normalized(
        thread, source.dtype, (long, short), lambda i, j: source[j, i].conjugate() if is_wide else source[i, j]
    )

    def gram(p: Val, q: Val) -> Number:
        total = Variable(Number.of(0.0, matrix.dtype))
        for i in lir.loop(long):
            total.value = total.value.plus_product(matrix[i, p].conjugate(), matrix[i, q])
        return total.value

    is_finite, right = matrix.is_finite(), _diagonalize(matrix, gram, on_both_sides=False)
    left, previous = triangulate(matrix, long if full else short), lir.Var(Number.of(float("inf"), matrix.dtype).real)
    for k in lir.loop(short):
        length = matrix[k, k].real
        previous.value = lir.minimum(previous.value, abs(length))  # Rounding must not put equal ones out of order.
        s[0, k] = or_nan(is_finite, Number((previous.value * unit,)), s.dtype)
        for i in lir.loop(short):
            right[i, k] = chosen(length < 0.0, -right[i, k], right[i, k])
    left, right = (right, left) if is_wide else (left, right)
    for place in left.places():
        u[place] = or_nan(is_finite, left[place], u.dtype)
    for i, j in right.places():
        vh[j, i] = or_nan(is_finite, right[i, j].conjugate(), vh.dtype)
