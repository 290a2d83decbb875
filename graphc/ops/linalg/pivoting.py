"""The LU factorisation in LAPACK's packed form, and what is done with that."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.graph.sizes import min_size
from graphc.ops.api import public
from graphc.ops.linalg.solvers import triangular_solve
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply, bind
from graphc.tracing.matrices import (
    as_column,
    as_matrices,
    destinations,
    leading,
    on_diagonal,
    row_indices,
    unit_lower,
    upper,
    with_sizes,
)
from graphc.tracing.tensor import Tensor


@public(method=True)
def lu(x: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`L` below the diagonal and `U` from it on, in one matrix, and the row that each step swapped in, counted from 1.

    `get_infos` adds the first step whose pivot is zero, or 0 if none is.
    """
    if not pivot:
        raise located(UnsupportedError, "pivot=False needs a GPU")
    packed, swaps = bind(prim.getrf, as_matrices(x))
    if not get_infos:
        return core.cast(packed, x.dtype), swaps
    never = swaps.sizes[-1] + 1
    steps = select(on_diagonal(packed) & (packed == 0), core.iota(x.sizes[-1]) + 1, never)
    first = core.reduce(steps, "min", [x.ndim - 2, x.ndim - 1])
    return core.cast(packed, x.dtype), swaps, core.cast(select(first < never, first, 0), DType.int32)


def _row_order(packed: Tensor, pivots: Tensor) -> Tensor:
    if not pivots.dtype.is_integer:
        raise located(DTypeError, f"the pivots must be integers, not {pivots.dtype.label}")
    if not pivots.ndim:
        raise located(ShapeError, f"the pivots must have at least one axis, but they are {pivots.type}")
    rows, wanted = packed.sizes[-2], [*pivots.sizes[:-1], min_size(*packed.sizes[-2:])]
    pivots = core.cast(with_sizes(pivots, wanted, "the factors need {} pivots, not {}"), DType.int64)
    least, largest = core.reduce(pivots, "min"), core.reduce(pivots, "max")
    message, culprit = "a pivot must be between 1 and {}, but one is {}", select(least < 1, least, largest)
    return destinations(core.check(pivots, (least < 1) | (largest > rows), "value", message, rows, culprit), rows)


@public(method=True)
def lu_unpack(
    x: Tensor, y: Tensor, unpack_ludata: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """`P`, `L` and `U`, whose product is the matrix for which `lu` gave `x` and `y`. What is not unpacked is empty."""
    (rows, columns), nothing = as_matrices(x).sizes[-2:], core.full([0], 0, x.dtype)
    count = min_size(rows, columns)
    permutation = core.cast(as_column(_row_order(x, y)) == core.iota(rows), x.dtype) if unpack_pivots else nothing
    if not unpack_ludata:
        return permutation, nothing, core.zeros_like(nothing)
    return permutation, unit_lower(leading(x, rows, count)), upper(leading(x, count, columns))


@public()
def lu_solve(b: Tensor, lu: Tensor, pivots: Tensor, trans: str = "N") -> Tensor:
    """The solution of `A @ result = b`, given what `lu` gave for `A`. Batch axes broadcast.

    With `trans` "T" it solves with the transpose of `A`, and with "C" with the conjugate of that.
    """
    if trans not in ("N", "T", "C"):
        raise located(ArgumentError, f"trans must be 'N', 'T' or 'C', not {trans!r}")
    packed, wide = as_matrices(lu, square=True), as_matrices(b)
    wide = with_sizes(wide, [*b.sizes[:-2], lu.sizes[-1], b.sizes[-1]], "the factors have {} rows but b has {}")
    order = _row_order(packed, pivots)

    def permuted(x: Tensor, rows: Tensor) -> Tensor:
        x = core.insert_axes(x, range(rows.ndim + 1 - x.ndim))
        return core.gather(x, *row_indices(x, rows))

    if trans == "N":
        halfway = triangular_solve(packed, permuted(wide, apply(prim.argsort, order)), upper=False, unitriangular=True)
        solution = triangular_solve(packed, halfway)
    else:
        packed = core.conj(packed) if trans == "C" else packed
        halfway = triangular_solve(packed, wide, transpose=True)
        solution = permuted(triangular_solve(packed, halfway, upper=False, transpose=True, unitriangular=True), order)
    return core.cast(solution, b.dtype) if b.dtype is lu.dtype else solution
