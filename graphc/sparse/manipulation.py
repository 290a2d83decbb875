"""Sparse ops that select, move or merge entries."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import DTypeError, UnsupportedError, located
from graphc.graph.sizes import product
from graphc.ops.manipulation.arguments import as_operand
from graphc.ops.manipulation.axes import as_permutation
from graphc.ops.manipulation.indexing import slice_key
from graphc.ops.manipulation.positions import ravel_index, true_positions, unravel_index
from graphc.ops.manipulation.reshaping import resolve_shape
from graphc.ops.manipulation.spans import Span, resolve_slice
from graphc.sparse.entries import Entries
from graphc.sparse.tensor import CsrTensor, SparseTensor, named, require_sparse
from graphc.tracing import core
from graphc.tracing.tensor import IntsLike, Tensor


def coalesce(x: SparseTensor, name: str | None = None) -> SparseTensor:
    """The same tensor with its entries in row-major order, and those at one position added up."""
    require_sparse(x)
    return named(x.from_entries(x.entries().coalesce()), name)


def slice(
    x: SparseTensor, axes: Sequence[int], starts: IntsLike, ends: IntsLike, name: str | None = None
) -> SparseTensor:
    """`x[start:end]` along each of `axes`. The entries that remain keep their order."""
    require_sparse(x)
    key = slice_key(x.ndim, axes, starts, ends)
    resolved = [resolve_slice(part.start, part.stop, None, size) for part, size in zip(key, x.sizes, strict=True)]
    spans = [span for span in resolved if isinstance(span, Span)]
    entries = x.entries()
    inside = [
        (index >= span.start) & (index < span.start + span.length)
        for index, span, size in zip(entries.indices, spans, x.sizes, strict=False)
        if span != Span(0, size)
    ]
    indices, values, _, _ = (
        entries.taken(true_positions(functools.reduce(operator.and_, inside))) if inside else entries
    )
    for axis, span in enumerate(spans[len(indices) :], 1):
        values = core.slice_axis(values, axis, span.start, span.length)
    shifted = [index - span.start for index, span in zip(indices, spans, strict=False)]
    kept = Entries(shifted, values, tuple(span.length for span in spans), entries.coalesced)
    return named(CsrTensor.from_entries(kept, in_row_order=True) if x.is_sparse_csr() else x.from_entries(kept), name)


def transposed(entries: Entries, perm: Sequence[int]) -> Entries:
    sparse_dim = 1 + max(position for position, axis in enumerate(perm) if axis < len(entries.indices))
    while sorted(perm[:sparse_dim]) != list(range(sparse_dim)):
        sparse_dim += 1
    indices, values, shape, _ = entries.spread(sparse_dim)
    values = core.transpose(values, [0, *(axis - sparse_dim + 1 for axis in perm[sparse_dim:])])
    return Entries([indices[axis] for axis in perm[:sparse_dim]], values, tuple(shape[axis] for axis in perm))


def transpose(x: SparseTensor, perm: Sequence[int], name: str | None = None) -> SparseTensor:
    """Reorder the axes. A dense axis that moves ahead of a sparse one becomes sparse."""
    require_sparse(x)
    return named(x.from_entries(transposed(x.entries(), as_permutation(perm, x.ndim))), name)


def reshape(x: SparseTensor, shape: IntsLike, name: str | None = None) -> SparseTensor:
    """The same elements in another shape, as in `graphc.reshape`. Dense axes stay dense if they stay as they are."""
    require_sparse(x)
    sizes, count = tuple(resolve_shape(x.sizes, shape)), product(x.sizes)
    if not sizes or (isinstance(count, int) and count >= 2**63):
        raise located(
            UnsupportedError, f"needs at least one axis and under 2**63 elements, not the shape {list(sizes)}"
        )
    sparse_dim = len(sizes) - x.dense_dim()
    if sparse_dim > 0 and sizes[sparse_dim:] == x.sizes[x.sparse_dim() :]:
        entries = x.entries()
    else:
        entries, sparse_dim = x.entries().spread(x.ndim), len(sizes)
    offsets = ravel_index(entries.indices, x.sizes[: len(entries.indices)])
    if product(sizes) != count:
        differ = as_operand(count) != product(sizes)
        offsets = core.check(offsets, differ, "shape", "cannot arrange {} elements as {}", count, product(sizes))
    return named(
        x.from_entries(entries._replace(indices=unravel_index(offsets, sizes[:sparse_dim]), shape=sizes)), name
    )


def cast(
    x: SparseTensor, index_dtype: DTypeLike | None = None, value_dtype: DTypeLike | None = None, name: str | None = None
) -> SparseTensor:
    """The same entries with other dtypes. The indices may be int32 or int64."""
    require_sparse(x)
    parts = list((x if value_dtype is None else x.astype(value_dtype)).components)
    if index_dtype is not None:
        dtype, count = as_dtype(index_dtype), 1 + x.is_sparse_csr()
        if dtype not in (DType.int32, DType.int64):
            raise located(DTypeError, f"index_dtype must be int32 or int64, not {dtype.label}")
        for position, index in enumerate(parts[:count]):
            narrow = core.cast(index, dtype)
            parts[position] = core.check(
                narrow, (core.cast(narrow, index.dtype) != index).any(), "value", "an index does not fit in int32"
            )
    return named(x.with_components(parts), name)


def mask_as(x: Tensor, mask: SparseTensor, name: str | None = None) -> SparseTensor:
    """The elements of a dense tensor at the entries of `mask`."""
    require_sparse(mask, "mask")
    mask = mask if mask.is_coalesced() else coalesce(mask)
    return named(mask.with_values(mask.sample(x)), name)


def is_same_shape(x: SparseTensor | Tensor, y: SparseTensor | Tensor) -> bool:
    """Whether two tensors, sparse or dense, have one shape."""
    return x.sizes == y.sizes
