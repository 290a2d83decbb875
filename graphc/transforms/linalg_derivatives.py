"""The derivatives of the factorisation primitives, by the conventions of `graphc.transforms.derivatives`.

`potrf` and `heevd` are functions of a Hermitian matrix, so their gradients are Hermitian, as in Paddle, although they
read one triangle only.
"""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.sizes import Size, min_size
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.matrices import (
    adjoint,
    as_column,
    as_row,
    destinations,
    hermitian_part,
    leading,
    lower,
    on_diagonal,
    real_part,
    row_indices,
    skew_part,
    solve_upper,
    times,
    unit_lower,
    upper,
)
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients, vjp_rule


def ratio(x: Tensor, y: Tensor) -> Tensor:
    """`x / y` with 0 / 0 = 0: a repeated or zero eigenvalue does no harm unless its vectors matter to the loss."""
    return x / select((x == 0) & (y == 0), 1, y)


def orthogonal_to(q: Tensor, x: Tensor) -> Tensor:
    """What is left of `x` outside the span of the orthonormal columns of `q`."""
    return x - times(q, times(adjoint(q), x))


def _split_columns(x: Tensor, count: Size) -> tuple[Tensor, Tensor]:
    axis = x.ndim - 1
    return core.slice_axis(x, axis, 0, count), core.slice_axis(x, axis, count, x.sizes[axis] - count)


def _thin(q: Tensor, grad: Tensor, count: Size) -> tuple[Tensor, Tensor]:
    """The first `count` columns of a unitary `q`, and their gradient. The others only move to stay orthogonal."""
    if q.sizes[-1] == count:
        return q, grad
    (q, rest), (grad, rest_grad) = _split_columns(q, count), _split_columns(grad, count)
    return q, grad - times(rest, times(adjoint(rest_grad), q))


def _from_lower(x: Tensor) -> Tensor:
    """The Hermitian matrix that has the lower triangle of `x`."""
    below = lower(x, strict=True)
    return select(on_diagonal(x), core.cast(real_part(x), x.dtype), below + adjoint(below))


def _divide_by_lower(x: Tensor, a: Tensor) -> Tensor:
    """`x @ inverse(tril(a))`"""
    return adjoint(solve_upper(adjoint(a), adjoint(x)))


@vjp_rule(prim.solve)
def _solve_vjp(grad: list[Tensor], out: list[Tensor], a: Tensor, b: Tensor) -> Gradients:
    b_grad = apply(prim.solve, adjoint(a), grad[0])
    return [lambda: -times(b_grad, adjoint(out[0])), b_grad]


@vjp_rule(prim.solve_lower)
def _solve_lower_vjp(grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Gradients:
    b_grad = solve_upper(adjoint(a), grad)
    return [lambda: lower(-times(b_grad, adjoint(out))), b_grad]


@vjp_rule(prim.potrf)
def _potrf_vjp(grad: Tensor, out: Tensor, a: Tensor) -> Gradients:
    middle = _from_lower(times(adjoint(out), grad)) * 0.5
    return [_divide_by_lower(solve_upper(adjoint(out), middle), out)]


@vjp_rule(prim.geqrf)
def _geqrf_vjp(grad: list[Tensor], out: list[Tensor], a: Tensor, *, full: bool) -> Gradients:
    # With a = [x, y] and r = [u, v], where u is square: x = q u, and v = q^H y. Only a wide matrix has a y.
    count = min_size(*a.sizes[-2:])
    q, q_grad = _thin(out[0], grad[0], count)
    u, _ = _split_columns(core.slice_axis(out[1], a.ndim - 2, 0, count), count)
    u_grad, v_grad = _split_columns(core.slice_axis(grad[1], a.ndim - 2, 0, count), count)
    wide = a.sizes[-1] != count
    if wide:
        q_grad = q_grad + times(_split_columns(a, count)[1], adjoint(v_grad))
    middle = _from_lower(times(u, adjoint(u_grad)) - times(adjoint(q_grad), q))
    x_grad = _divide_by_lower(q_grad + times(q, middle), adjoint(u))
    return [core.concat([x_grad, times(q, v_grad)], a.ndim - 1) if wide else x_grad]


@vjp_rule(prim.gesdd)
def _gesdd_vjp(grad: list[Tensor], out: list[Tensor], a: Tensor, *, full: bool) -> Gradients:
    s, count = out[1], out[1].sizes[-1]
    (u, u_grad), (v, v_grad) = _thin(out[0], grad[0], count), _thin(adjoint(out[2]), adjoint(grad[2]), count)
    left, right = skew_part(times(adjoint(u), u_grad)), skew_part(times(adjoint(v), v_grad))
    diagonal = on_diagonal(left)
    together = ratio(select(diagonal, 0, left + right), as_row(s) - as_column(s))
    apart = ratio(left - right, as_row(s) + as_column(s))
    product = times(u, select(diagonal, as_row(grad[1]), 0) + together + apart)
    if a.sizes[-2] != count:
        product = product + ratio(orthogonal_to(u, u_grad), as_row(s))
    product = times(product, adjoint(v))
    if a.sizes[-1] != count:
        product = product + times(u, adjoint(ratio(orthogonal_to(v, v_grad), as_row(s))))
    return [product]


@vjp_rule(prim.heevd)
def _heevd_vjp(grad: list[Tensor], out: list[Tensor], a: Tensor, *, upper: bool = False) -> Gradients:
    values, vectors = out
    diagonal = on_diagonal(a)
    turning = select(diagonal, 0, skew_part(times(adjoint(vectors), grad[1])))
    middle = select(diagonal, as_row(grad[0]), 0) + ratio(turning, as_row(values) - as_column(values))
    return [hermitian_part(times(vectors, middle, adjoint(vectors)))]


@vjp_rule(prim.geev)
def _geev_vjp(grad: list[Tensor], out: list[Tensor], a: Tensor) -> Gradients:
    # The vectors keep their length. Their phase is a convention, which the loss is taken not to depend on.
    values, vectors = out
    diagonal, inside = on_diagonal(a), times(adjoint(vectors), grad[1])
    stretching = core.reduce(select(diagonal, real_part(inside), 0), "add", [a.ndim - 2], keepdim=True)
    turning = select(diagonal, 0, inside - times(adjoint(vectors), vectors * stretching))
    middle = select(diagonal, as_row(grad[0]), 0) + ratio(turning, core.conj(as_row(values) - as_column(values)))
    return [apply(prim.solve, adjoint(vectors), times(middle, adjoint(vectors)))]


@vjp_rule(prim.getrf)
def _getrf_vjp(grad: list[Tensor], out: list[Tensor], a: Tensor) -> Gradients:
    (rows, columns), count = a.sizes[-2:], min_size(*a.sizes[-2:])
    packed, packed_grad = out[0], grad[0]
    low, high = unit_lower(leading(packed, rows, count)), upper(leading(packed, count, columns))
    low_grad = lower(leading(packed_grad, rows, count), strict=True)
    high_grad = upper(leading(packed_grad, count, columns))
    low_square, high_square = leading(low, count, count), leading(high, count, count)
    # The rows below the square of a tall matrix, and the columns beside that of a wide one, are triangular solves.
    below = _divide_by_lower(core.slice_axis(low_grad, a.ndim - 2, count, rows - count), adjoint(high_square))
    beside = solve_upper(adjoint(low_square), _split_columns(high_grad, count)[1])
    high_grad = leading(high_grad, count, count) - times(
        adjoint(core.slice_axis(low, a.ndim - 2, count, rows - count)), below
    )
    low_grad = leading(low_grad, count, count) - times(beside, adjoint(_split_columns(high, count)[1]))
    middle = lower(times(adjoint(low_square), lower(low_grad, strict=True)), strict=True)
    middle = middle + upper(times(upper(high_grad), adjoint(high_square)))
    square = _divide_by_lower(solve_upper(adjoint(low_square), middle), adjoint(high_square))
    whole = core.pad_axis(core.concat([square, below], a.ndim - 2), a.ndim - 1, 0, columns)
    whole = whole + core.pad(beside, [*[0] * (a.ndim - 1), count], a.sizes)
    return [core.gather(whole, *row_indices(a, destinations(out[1], rows)))]
