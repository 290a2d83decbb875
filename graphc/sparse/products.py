"""Matrix products with a sparse operand. The work follows the entries that meet, not the shapes."""

from __future__ import annotations

from typing import overload

from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.ops.manipulation.arguments import with_shape
from graphc.ops.manipulation.axes import matrix_transpose
from graphc.ops.manipulation.ordering import searchsorted
from graphc.ops.manipulation.positions import ravel_index, run_numbers
from graphc.sparse.entries import Entries, add_up
from graphc.sparse.manipulation import coalesce, transposed
from graphc.sparse.tensor import SparseTensor, named, require_sparse
from graphc.tracing import core
from graphc.tracing.arithmetic import promote
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def _times_dense(x: Entries, y: Tensor) -> Tensor:
    """`y` is one vector or matrix for all of `x`, or a matrix for each of its batch."""
    (*batch, rows, columns), values, shape, _ = x.spread(len(x.shape))
    shared = y.ndim <= 2
    inner = (shape[-1],) if shared else (*shape[:-2], shape[-1])
    y = with_shape(y, inner + y.sizes[-1:] if y.ndim > 1 else inner, f"to multiply {list(shape)}, the dense operand")
    values, y = promote(values, y)
    picked = core.gather(y, columns) if shared else core.gather(y, *batch, columns)
    wide = DType.float32 if y.dtype.is_half else y.dtype
    terms = core.insert_axes(core.cast(values, wide), range(1, picked.ndim)) * core.cast(picked, wide)
    return core.cast(add_up(terms, [*batch, rows], shape[:-1]), y.dtype)


def _times_sparse(x: Entries, y: Entries) -> Entries:
    if (*x.shape[:-2], x.shape[-1]) != y.shape[:-1]:
        raise located(ShapeError, f"cannot multiply the shapes {list(x.shape)} and {list(y.shape)}")
    x, y = x.spread(len(x.shape)), y.spread(len(y.shape)).coalesce()
    # Each entry of x meets one row of y, whose entries are consecutive.
    rows = ravel_index(y.indices[:-1], y.shape[:-1])
    wanted = ravel_index([*x.indices[:-2], x.indices[-1]], y.shape[:-1])
    stops = searchsorted(rows, wanted, right=True)
    counts = stops - searchsorted(rows, wanted)
    ends, total = core.cumulate(counts, "add", 0), as_size(core.reduce(counts, "add"))
    owners = run_numbers(ends, length=total)
    left, right = x.taken(owners), y.taken(core.iota(total) + core.gather(stops - ends, owners))
    return Entries([*left.indices[:-1], right.indices[-1]], left.values * right.values, (*x.shape[:-1], y.shape[-1]))


@overload
def matmul(x: SparseTensor, y: SparseTensor, name: str | None = None) -> SparseTensor: ...
@overload
def matmul(x: SparseTensor | Tensor, y: Tensor, name: str | None = None) -> Tensor: ...
@overload
def matmul(x: Tensor, y: SparseTensor, name: str | None = None) -> Tensor: ...
def matmul(x: SparseTensor | Tensor, y: SparseTensor | Tensor, name: str | None = None) -> SparseTensor | Tensor:
    """The product of two matrices, or of two equal batches of them, of which at least one is sparse.

    Two sparse operands give a sparse result in the layout of `x`; otherwise it is dense. A dense operand may also be
    one matrix for the whole batch, or a vector.
    """
    for operand in (x, y):
        if not isinstance(operand, SparseTensor | Tensor):
            raise located(DTypeError, f"an operand must be a tensor, not {type(operand).__name__}")
        if operand.ndim < (2 if isinstance(operand, SparseTensor) else 1):
            raise located(ShapeError, f"cannot multiply the shapes {list(x.sizes)} and {list(y.sizes)}")
    if isinstance(x, SparseTensor):
        if isinstance(y, SparseTensor):
            return named(x.from_entries(_times_sparse(x.entries(), y.entries()).coalesce()), name)
        return named(_times_dense(x.entries(), y), name)
    if not isinstance(y, SparseTensor):
        raise located(DTypeError, "both operands are dense", "hint: use graphc.matmul")
    swapped = transposed(y.entries(), [*range(y.ndim - 2), y.ndim - 1, y.ndim - 2])
    return named(_times_dense(swapped, x) if x.ndim == 1 else matrix_transpose(_times_dense(swapped, x.mT)), name)


def mv(x: SparseTensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The product of a sparse matrix and a dense vector."""
    require_sparse(x)
    if x.ndim != 2 or not isinstance(vec, Tensor) or vec.ndim != 1:
        raise located(ShapeError, f"takes a sparse matrix and a dense vector, not the shapes {x.shape} and {vec.shape}")
    return named(_times_dense(x.entries(), vec), name)


def addmm(
    input: SparseTensor | Tensor,
    x: SparseTensor,
    y: SparseTensor | Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> SparseTensor | Tensor:
    """`beta * input + alpha * matmul(x, y)`. `input` and `y` are both dense, or both sparse."""
    if isinstance(input, Tensor) and isinstance(y, Tensor):
        return named(input * beta + matmul(x, y) * alpha, name)
    if isinstance(input, SparseTensor) and isinstance(y, SparseTensor):
        return named(input * beta + matmul(x, y) * alpha, name)
    raise located(DTypeError, "input and y must be both dense tensors, or both sparse ones")


def masked_matmul(x: Tensor, y: Tensor, mask: SparseTensor, name: str | None = None) -> SparseTensor:
    """The product of two dense matrices, or batches of them, at the entries of `mask` alone."""
    require_sparse(mask, "mask")
    if not (isinstance(x, Tensor) and isinstance(y, Tensor) and x.ndim == y.ndim == mask.sparse_dim() == mask.ndim > 1):
        raise located(
            ShapeError, f"takes dense matrices of the rank of the mask, {mask.shape}, which has no dense axis"
        )
    mask = mask if mask.is_coalesced() else coalesce(mask)
    x = with_shape(x, (*mask.sizes[:-1], x.sizes[-1]), "x")
    y = with_shape(y, (*mask.sizes[:-2], x.sizes[-1], mask.sizes[-1]), "y")
    *batch, rows, columns = mask.entries().indices
    terms = core.gather(x, *batch, rows) * core.gather(matrix_transpose(y), *batch, columns)
    return named(mask.with_values(terms.sum(-1)), name)
