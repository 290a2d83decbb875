"""Elementwise arithmetic and sums of sparse tensors."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import UnsupportedError, located
from graphc.ops.api import as_axes
from graphc.sparse.entries import Entries, aligned
from graphc.sparse.tensor import SparseTensor, named, require_same_shape, require_sparse
from graphc.tracing import core
from graphc.tracing.tensor import Tensor


def _on_union(combine: Callable[[Tensor, Tensor], Tensor], x: SparseTensor, y: SparseTensor) -> SparseTensor:
    require_same_shape(x, y)
    first, second, _ = aligned(x.entries(), y.entries())
    return x.from_entries(first._replace(values=combine(first.values, second.values)))


def add(x: SparseTensor, y: SparseTensor | Tensor, name: str | None = None) -> SparseTensor:
    """The sum of two sparse tensors of one shape, on the union of their entries and in the layout of `x`.

    `y` may also be a dense vector, which is added as a bias along the last, dense axis of each entry of `x`.
    """
    require_sparse(x)
    if isinstance(y, SparseTensor):
        return named(_on_union(operator.add, x, y), name)
    if not isinstance(y, Tensor) or not x.dense_dim() or y.sizes != x.sizes[-1:]:
        raise located(
            UnsupportedError, "y must be sparse, or a bias for the last, dense axis", "hint: use x.to_dense()"
        )
    entries = x.entries().coalesce()
    return named(x.from_entries(entries._replace(values=entries.values + y)), name)


def subtract(x: SparseTensor, y: SparseTensor, name: str | None = None) -> SparseTensor:
    """The difference of two sparse tensors of one shape, on the union of their entries and in the layout of `x`."""
    require_sparse(x)
    require_sparse(y, "y")
    return named(_on_union(operator.sub, x, y), name)


def multiply(x: SparseTensor, y: SparseTensor | Tensor | float, name: str | None = None) -> SparseTensor:
    """The elementwise product with a sparse tensor of the same shape, on the union of their entries.

    The product with a number, or with a dense tensor that broadcasts to `x`, is on the entries of `x`.
    """
    require_sparse(x)
    if isinstance(y, SparseTensor):
        return named(_on_union(operator.mul, x, y), name)
    factor = x.sample(core.broadcast(y, x.sizes)) if isinstance(y, Tensor) and y.ndim else y
    return named(x.with_values(x.values() * factor), name)


def divide(x: SparseTensor, y: SparseTensor | float, name: str | None = None) -> SparseTensor:
    """The quotient by a number, on the entries of `x`. By a sparse tensor it stores all elements, as 0 / 0 is NaN."""
    require_sparse(x)
    if not isinstance(y, SparseTensor | Tensor):
        return named(x.with_values(x.values() / y), name)
    require_sparse(y, "y")
    require_same_shape(x, y)
    rows = Entries([core.iota(x.sizes[0])], x.to_dense() / y.to_dense(), x.sizes, coalesced=True)
    return named(x.from_entries(rows.spread(x.sparse_dim())), name)


def sum(
    x: SparseTensor,
    axis: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """The sum along the given axes, by default all, as a sparse tensor. Integers and bools add up in int64.

    A result that would have too few sparse axes for its layout (one for COO, two for CSR) keeps axes of size 1.
    """
    require_sparse(x)
    axes, entries = as_axes(axis, x.ndim), x.entries()
    sparse_dim, fewest = x.sparse_dim(), 2 if x.is_sparse_csr() else 1
    result_dtype = as_dtype(dtype) if dtype is not None else x.dtype if x.dtype.is_inexact else DType.int64
    values = core.cast(entries.values, DType.float32 if result_dtype.is_half else result_dtype)
    values = core.reduce(values, "add", [a - sparse_dim + 1 for a in axes if a >= sparse_dim], keepdim)
    summed = sorted(a for a in axes if a < sparse_dim)
    dropped = [] if keepdim else summed[: sparse_dim - fewest]
    kept = [a for a in range(sparse_dim) if a not in dropped]
    indices = [core.zeros_like(entries.indices[a]) if a in summed else entries.indices[a] for a in kept]
    shape = (*(1 if a in summed else x.sizes[a] for a in kept), *values.sizes[1:])
    totals = Entries(indices, values, shape, entries.coalesced and not summed).coalesce()
    return named(x.from_entries(totals._replace(values=core.cast(totals.values, result_dtype))), name)
