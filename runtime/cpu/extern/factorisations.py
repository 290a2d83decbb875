"""The matrix primitives by LAPACK: copy a matrix to column-major scratch, factorise it there, and copy out."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.sizes import max_size, min_size
from graphc.graph.types import TensorType
from graphc.passes.cpu.target import CpuTarget
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, ExternKernel
from graphc.runtime.cpu.extern.lapack import Matrix, Space, lapack, per_matrix, trsm
from graphc.runtime.cpu.extern.solve import fits_in_lanes, solve_in_lanes
from graphc.runtime.loops.lir import BOOL, Type, Val, Var, const, leave_if, loop, minimum, otherwise, select, when

Types: TypeAlias = Sequence[TensorType]
Elements: TypeAlias = Callable[[Val, Val], Sequence[Val]]

_BLOCK = 64  # LAPACK's blocked algorithms want workspace for this many columns, at most.


def _lower(x: Elements) -> Elements:
    return lambda i, j: [select(i >= j, part, 0) for part in x(i, j)]


def _upper(x: Elements) -> Elements:
    return lambda i, j: [select(i <= j, part, 0) for part in x(i, j)]


def _identity(like: Matrix) -> Elements:
    return lambda i, j: [(i == j).to(like.dtype.real), const(0, Type(like.dtype.real))][: like.parts]


def _deliver(target: Matrix, source: Elements, failed: Val) -> None:
    target.fill(lambda i, j: [select(failed, math.nan, part) for part in source(i, j)])


def _take_finite(target: Matrix, source: Elements) -> Val:
    """Copy with zeros for NaN and infinities, on which LAPACK may print or never end. Returns whether it met any."""
    met = Var(const(False, BOOL))

    def finite(part: Val) -> Val:
        met.value |= ~(abs(part) < math.inf)
        return select(abs(part) < math.inf, part, 0)

    target.fill(lambda i, j: [finite(part) for part in source(i, j)])
    return met.value


def _is_identity(x: Matrix) -> Val:
    differs = Var(x.rows != x.columns)
    for i in loop(x.rows):
        leave_if(differs.value)
        for j in loop(x.columns):
            for found, wanted in zip(x(i, j), _identity(x)(i, j), strict=True):
                differs.value |= found != wanted
    return ~differs.value


def _invert(lu: Matrix, swaps: Matrix, x: Matrix, order: Matrix, solution: Matrix) -> None:
    """inverse(U) inverse(L) P. Since inverse(L) is triangular, it takes a third of the work of a general solve."""
    x.fill(_identity(x))
    for first in loop(0, x.columns, _BLOCK):
        panel = replace(x.corner(first, first), columns=minimum(x.columns - first, _BLOCK))
        trsm(lu.corner(first, first), panel, upper=False, unit=True)
    trsm(lu, x, upper=True)
    columns = order.at(0)
    order.fill(lambda i, _: [i])
    for back in loop(x.rows):
        step = x.rows - 1 - back
        other = swaps(step)[0].to(DType.int64) - 1
        columns[step], columns[other] = columns[other], columns[step]
    solution.fill(lambda i, j: x(i, columns[j]))


def _solve(target: CpuTarget, inputs: Types, outputs: Types) -> ExternKernel:
    if fits_in_lanes(target, *inputs):
        return solve_in_lanes(target, *inputs)
    dtype, (n, m) = inputs[1].dtype, inputs[1].shape[-2:]

    def body(
        a: Matrix, b: Matrix, solution: Matrix, pivots: Matrix, lu: Matrix, x: Matrix, swaps: Matrix, order: Matrix
    ) -> None:
        lu.fill(a)
        lapack(dtype, "getrf", a.rows, a.rows, lu, swaps.address)
        pivots.fill(lambda i, _: [select(swaps(i)[0].to(DType.int64) == i + 1, part, -part) for part in lu(i, i)])
        with when(_is_identity(b)):
            _invert(lu, swaps, x, order, solution)
        with otherwise():
            x.fill(b)
            lapack(dtype, "getrs", "N", b.rows, b.columns, lu, swaps.address, x)
            solution.fill(x)

    spaces = Space(dtype, n, n), Space(dtype, n, m), Space(DType.int32, n), Space(DType.int64, n)
    return per_matrix(target.tuning, body, inputs, outputs, *spaces)


def _solve_lower(target: CpuTarget, inputs: Types, outputs: Types) -> ExternKernel:
    def body(a: Matrix, b: Matrix, solution: Matrix, triangle: Matrix, x: Matrix) -> None:
        triangle.fill(a)
        x.fill(b)
        trsm(triangle, x, upper=False)
        solution.fill(x)

    return per_matrix(target.tuning, body, inputs, outputs, *(Space(x.dtype, *x.shape[-2:]) for x in inputs))


def _potrf(target: CpuTarget, inputs: Types, outputs: Types) -> ExternKernel:
    def body(a: Matrix, result: Matrix, factor: Matrix) -> None:
        factor.fill(a)
        _deliver(result, _lower(factor), lapack(a.dtype, "potrf", "L", a.rows, factor))

    return per_matrix(target.tuning, body, inputs, outputs, Space(inputs[0].dtype, *inputs[0].shape[-2:]))


def _geqrf(target: CpuTarget, inputs: Types, outputs: Types, *, full: bool) -> ExternKernel:
    dtype, (m, n) = inputs[0].dtype, inputs[0].shape[-2:]

    def body(a: Matrix, q: Matrix, r: Matrix, packed: Matrix, scales: Matrix, work: Matrix) -> None:
        failed = _take_finite(replace(packed, columns=a.columns), a)
        failed |= lapack(dtype, "geqrf", a.rows, a.columns, packed, scales.address, work.address, work.rows)
        _deliver(r, _upper(packed), failed)
        expand = "ungqr" if dtype.is_complex else "orgqr"
        failed |= lapack(dtype, expand, q.rows, q.columns, scales.rows, packed, scales.address, work.address, work.rows)
        _deliver(q, packed, failed)

    width = max_size(m, n) if full else n
    spaces = Space(dtype, m, width), Space(dtype, min_size(m, n)), Space(dtype, _BLOCK * (width + 1))
    return per_matrix(target.tuning, body, inputs, outputs, *spaces)


def _gesdd(target: CpuTarget, inputs: Types, outputs: Types, *, full: bool) -> ExternKernel:
    dtype, (m, n) = inputs[0].dtype, inputs[0].shape[-2:]
    k = min_size(m, n)

    def body(a: Matrix, u: Matrix, s: Matrix, vh: Matrix, *spaces: Matrix) -> None:
        copy, left, right, work, reals, integers = spaces
        failed = _take_finite(copy, a)
        with when(s.rows == 0):  # LAPACK then leaves the full bases unset.
            for basis in (left, right):
                basis.fill(_identity(basis))
        workspace = [work.address, work.rows, *[reals.address] * dtype.is_complex, integers.address]
        failed |= lapack(
            dtype, "gesdd", "A" if full else "S", a.rows, a.columns, copy, s.address, left, right, *workspace
        )
        for result, source in ((u, left), (s, s), (vh, right)):
            _deliver(result, source, failed)

    matrices = [Space(dtype, *x.shape[-2:]) for x in (inputs[0], outputs[0], outputs[2])]
    work = Space(dtype, 4 * k * k + 7 * k + _BLOCK * (m + n + 1))
    reals = Space(dtype.real, (5 * k + 7 + 2 * max_size(m, n)) * k * dtype.is_complex)
    return per_matrix(target.tuning, body, inputs, outputs, *matrices, work, reals, Space(DType.int32, 8 * k))


def _heevd(target: CpuTarget, inputs: Types, outputs: Types, *, upper: bool = False) -> ExternKernel:
    dtype, n = inputs[0].dtype, inputs[0].shape[-1]

    def body(a: Matrix, values: Matrix, vectors: Matrix, copy: Matrix, *spaces: Matrix) -> None:
        failed = _take_finite(copy, _upper(a) if upper else _lower(a))
        workspace = [item for space in spaces for item in (space.address, space.rows)]
        name = "heevd" if dtype.is_complex else "syevd"
        failed |= lapack(dtype, name, "V", "U" if upper else "L", a.rows, copy, values.address, *workspace)
        _deliver(values, values, failed)
        _deliver(vectors, copy, failed)

    work = Space(dtype, 2 * n * n + (6 + _BLOCK) * (n + _BLOCK))
    reals = [Space(dtype.real, 2 * n * n + 5 * n + 1)] * dtype.is_complex
    return per_matrix(
        target.tuning, body, inputs, outputs, Space(dtype, n, n), work, *reals, Space(DType.int32, 5 * n + 3)
    )


def _geev(target: CpuTarget, inputs: Types, outputs: Types) -> ExternKernel:
    dtype, n = inputs[0].dtype, inputs[0].shape[-1]

    def body(a: Matrix, values: Matrix, vectors: Matrix, copy: Matrix, right: Matrix, *spaces: Matrix) -> None:
        work, real, imag = spaces
        failed = _take_finite(copy, a)
        found = [values.address] if dtype.is_complex else [real.address, imag.address]
        workspace = [work.address, work.rows, *[real.address] * dtype.is_complex]
        failed |= lapack(dtype, "geev", "N", "V", a.rows, copy, *found, right, right, *workspace)

        def unpacked(i: Val, j: Val) -> list[Val]:
            """A real matrix's conjugate vectors share two columns: the real part, then the imaginary one."""
            is_first, is_second = imag(j)[0] > 0, imag(j)[0] < 0
            own, other = right(i, j)[0], right(i, j + is_first.to(DType.int64) - is_second.to(DType.int64))[0]
            return [select(is_second, other, own), select(is_second, -own, select(is_first, other, 0))]

        with when(failed):  # It may have left eigenvalues unset, by which `unpacked` would leave the matrix.
            imag.fill(lambda i, j: [0])
        _deliver(values, values if dtype.is_complex else lambda i, j: real(i) + imag(i), failed)
        _deliver(vectors, right if dtype.is_complex else unpacked, failed)

    spaces = [Space(dtype, n, n)] * 2 + [Space(dtype, (2 + 2 * _BLOCK) * (n + _BLOCK))] + [Space(dtype.real, 2 * n)] * 2
    return per_matrix(target.tuning, body, inputs, outputs, *spaces)


def _getrf(target: CpuTarget, inputs: Types, outputs: Types) -> ExternKernel:
    def body(a: Matrix, result: Matrix, swaps: Matrix, lu: Matrix) -> None:
        lu.fill(a)
        lapack(a.dtype, "getrf", a.rows, a.columns, lu, swaps.address)
        result.fill(lu)

    return per_matrix(target.tuning, body, inputs, outputs, Space(inputs[0].dtype, *inputs[0].shape[-2:]))


EXTERN_KERNELS[prim.geev], EXTERN_KERNELS[prim.getrf] = _geev, _getrf
EXTERN_KERNELS[prim.solve], EXTERN_KERNELS[prim.solve_lower], EXTERN_KERNELS[prim.potrf] = _solve, _solve_lower, _potrf
EXTERN_KERNELS[prim.geqrf], EXTERN_KERNELS[prim.gesdd], EXTERN_KERNELS[prim.heevd] = _geqrf, _gesdd, _heevd
