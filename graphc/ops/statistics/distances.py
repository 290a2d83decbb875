"""Distances between rows, and limits on the norms of slices."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.ops.api import as_axis, public
from graphc.ops.linalg.norms import vector_norm
from graphc.ops.linalg.products import matmul
from graphc.ops.manipulation import searchsorted
from graphc.tracing import core
from graphc.tracing.arithmetic import promote, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import whole
from graphc.tracing.matrices import as_matrices, transposed, with_sizes
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

# How many rows it takes for each mode to find Euclidean distances from a matrix product.
_FEWEST_MULTIPLIED = {
    "use_mm_for_euclid_dist_if_necessary": 26,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": float("inf"),
}


def _require_order(p: float) -> None:
    if not p >= 0:
        raise located(ArgumentError, f"the order p must be at least 0, not {p}")


@public(method=True)
@whole
def cdist(x: Tensor, y: Tensor, p: float = 2.0, compute_mode: str = "use_mm_for_euclid_dist_if_necessary") -> Tensor:
    """The `p`-norm of each row of `x` minus each row of `y`. Batch axes broadcast.

    For `p=2` and more than 25 rows it uses a matrix product, which is faster but loses the digits of small distances.
    `compute_mode` may be "use_mm_for_euclid_dist" or "donot_use_mm_for_euclid_dist" to decide that.
    """
    if compute_mode not in _FEWEST_MULTIPLIED:
        raise located(ArgumentError, f"compute_mode must be one of {list(_FEWEST_MULTIPLIED)}, not {compute_mode!r}")
    _require_order(p)
    x, y = promote(floating(x), floating(y, "y"))
    a, b = as_matrices(x), as_matrices(y)
    b = with_sizes(b, [*b.sizes[:-1], a.sizes[-1]], "the rows of x have {} elements, but those of y have {}")
    rows = max(size if isinstance(size, int) else 0 for size in (a.sizes[-2], b.sizes[-2]))
    if p != 2 or rows < _FEWEST_MULTIPLIED[compute_mode]:
        differences = core.insert_axes(a, [a.ndim - 1]) - core.insert_axes(b, [b.ndim - 2])
        return core.cast(vector_norm(differences, p, -1), x.dtype)
    first, second = (core.reduce(z * z, "add", [z.ndim - 1], keepdim=True) for z in (a, b))
    squares = first + transposed(second) - 2 * matmul(a, b, transpose_y=True)
    return core.cast(select(squares <= 0, 0, apply(prim.sqrt, select(squares <= 0, 1, squares))), x.dtype)


@public()
@whole
def pdist(x: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm of the difference of each pair of a matrix's rows: (0, 1), (0, 2), ..., (1, 2), ..."""
    if floating(x).ndim != 2:
        raise located(ShapeError, f"takes a matrix, not {x.type}")
    _require_order(p)
    count = x.sizes[0]
    pairs, ends = core.iota(count * (count - 1) // 2), core.cumulate(core.flip(core.iota(count), [0]), "add", 0)
    first = searchsorted(ends, pairs, right=True)
    second = pairs - core.gather(ends, first) + count
    return core.cast(vector_norm(core.gather(widen(x), first) - core.gather(widen(x), second), p, 1), x.dtype)


@public(method=True, in_place=True)
@whole
def renorm(x: Tensor, p: float, axis: int, max_norm: float) -> Tensor:
    """Scale each slice along `axis` whose `p`-norm is above `max_norm` down to that."""
    kept, wide = as_axis(axis, x.ndim), widen(floating(x))
    others = [other for other in range(x.ndim) if other != kept]
    norms = vector_norm(wide, p, others, keepdim=True) if others else abs(wide)
    return core.cast(select(norms > max_norm, wide * (max_norm / select(norms > max_norm, norms, 1)), wide), x.dtype)
