"""Small steps on stacks of matrices that the ops of this package and their derivatives share."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.sizes import Size
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import scan
from graphc.tracing.interpreter import describe
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor


def with_sizes(x: Tensor, shape: Sequence[Size], message: str) -> Tensor:
    """`x`, which must have this shape. The message has a `{}` for the size wanted and one for the size found."""
    for wanted, found in zip(shape, x.sizes, strict=True):
        if not isinstance(wanted - found, int):
            x = _check_size(x, wanted=wanted, found=found, message=message)
        elif wanted != found:
            raise located(ShapeError, message.format(wanted, found))
    return x


@composite("check_size")
def _check_size(x: Tensor, *, wanted: Size, found: Size, message: str) -> Tensor:
    return core.check(x, core.scalar(wanted - found, DType.int64) != 0, "shape", message, wanted, found)


def as_matrices(x: Tensor, *, square: bool = False) -> Tensor:
    """A user's matrix or stack of matrices, in a dtype that can be factorised."""
    if not x.dtype.is_inexact:
        raise located(DTypeError, f"takes floating-point or complex matrices, not {describe(x.value)}")
    if x.ndim < 2:
        raise located(ShapeError, f"needs a matrix or a batch of matrices, not {describe(x.value)}")
    if square:
        wanted = [*x.sizes[:-1], x.sizes[-2]]
        x = with_sizes(x, wanted, "the matrix must be square, but its sides are {} and {}")
    return widen(x)


def transposed(x: Tensor) -> Tensor:
    return core.move_axes(x, [x.ndim - 1], [x.ndim - 2])


def adjoint(x: Tensor) -> Tensor:
    return core.conj(transposed(x))


def real_part(x: Tensor) -> Tensor:
    return apply(prim.real, x) if x.dtype.is_complex else x


def times(first: Tensor, *rest: Tensor) -> Tensor:
    """The product of stacks of matrices that have the same batch shape."""
    for factor in rest:
        first = core.contract(first, factor, first.ndim - 2, 1)
    return first


def as_row(x: Tensor) -> Tensor:
    """Vectors as 1 x n matrices: multiplying by them scales columns."""
    return core.insert_axes(x, [x.ndim - 1])


def as_column(x: Tensor) -> Tensor:
    """Vectors as n x 1 matrices: multiplying by them scales rows."""
    return core.insert_axes(x, [x.ndim])


def per_matrix(x: Tensor) -> Tensor:
    """Numbers as 1 x 1 matrices."""
    return core.insert_axes(x, [x.ndim, x.ndim + 1])


def depth_below_diagonal(x: Tensor) -> Tensor:
    """Row minus column, for each element of one of the matrices."""
    return core.positions(x.sizes[-2:], 0) - core.positions(x.sizes[-2:], 1)


def on_diagonal(x: Tensor) -> Tensor:
    return depth_below_diagonal(x) == 0


def lower(x: Tensor, *, strict: bool = False) -> Tensor:
    """The lower triangle, with zeros elsewhere."""
    return select(depth_below_diagonal(x) >= int(strict), x, 0)


def upper(x: Tensor, *, strict: bool = False) -> Tensor:
    """The upper triangle, with zeros elsewhere."""
    return select(depth_below_diagonal(x) <= -int(strict), x, 0)


def unit_lower(x: Tensor) -> Tensor:
    """What lies below the diagonal, with ones on it."""
    return select(on_diagonal(x), 1, lower(x))


def leading(x: Tensor, rows: Size, columns: Size) -> Tensor:
    """The top left corner of each matrix."""
    return core.slice_axis(core.slice_axis(x, x.ndim - 2, 0, rows), x.ndim - 1, 0, columns)


def any_in_matrix(flags: Tensor) -> Tensor:
    return core.reduce(flags, "max", [flags.ndim - 2, flags.ndim - 1])


def identity_like(x: Tensor) -> Tensor:
    return core.broadcast(core.cast(on_diagonal(x), x.dtype), x.sizes)


def hermitian_part(x: Tensor) -> Tensor:
    return (x + adjoint(x)) * 0.5


def skew_part(x: Tensor) -> Tensor:
    return (x - adjoint(x)) * 0.5


def solve_upper(a: Tensor, b: Tensor) -> Tensor:
    """The solution of `triu(a) @ x = b`: with the unknowns in reverse order, the system is lower triangular."""
    rows, columns = a.ndim - 2, a.ndim - 1
    return core.flip(apply(prim.solve_lower, core.flip(a, [rows, columns]), core.flip(b, [rows])), [rows])


def destinations(swaps: Tensor, rows: Size) -> Tensor:
    """Where each row ends up, after the `swaps` of `getrf`."""

    def step(carries: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (places,), own, other = carries, items[0], as_column(items[1])
        return [select(places == own, other, select(places == other, own, places))], []

    others = core.move_axes(core.cast(swaps, DType.int64) - 1, [swaps.ndim - 1], [0])
    start = core.broadcast(core.iota(rows), [*swaps.sizes[:-1], rows])
    return scan(step, [start], [core.iota(swaps.sizes[-1]), others])[0][0]


def row_indices(x: Tensor, rows: Tensor) -> list[Tensor]:
    """What `gather` and `scatter` need for these rows of each matrix."""
    return [*(core.positions(x.sizes[:-1], axis) for axis in range(x.ndim - 2)), rows]
