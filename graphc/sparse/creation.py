"""Making sparse tensors from their parts, which are checked here so that no op has to."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Shape, Size, product
from graphc.ops.manipulation.arguments import with_shape
from graphc.ops.math import to_tensor
from graphc.sparse.tensor import CooTensor, CsrTensor, SparseTensor, require_csr_rank
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.bind import current_frame
from graphc.tracing.symbolic import as_shape, as_size
from graphc.tracing.tensor import IntsLike, Tensor


def _as_tensor(given: Any, dtype: DTypeLike | None, place: object) -> Tensor:
    if not isinstance(given, Tensor):
        return to_tensor(given, dtype, place)
    return given if place is None else given.to(place)


def _as_index(given: Any, rank: int, what: str, place: object) -> Tensor:
    index = _as_tensor(given, None, place)
    if index.count == 0 and not index.dtype.is_integer:  # An empty list says nothing of its dtype.
        index = core.cast(index, DType.int64)
    if not index.dtype.is_integer:
        raise located(DTypeError, f"{what} must be integers, not {index.dtype.label}")
    if index.ndim != rank:
        raise located(ShapeError, f"{what} must be {rank}-D, not {index.type}")
    return core.detach(index if index.dtype is DType.int32 else core.cast(index, DType.int64))


def _as_values(given: Any, count: Size, dtype: DTypeLike | None, stop_gradient: bool, place: object) -> Tensor:
    values = _as_tensor(given, dtype, place)
    if not stop_gradient:
        values.stop_gradient = False
    values = with_shape(values, (count, *values.sizes[1:]), "values")
    values = values if dtype is None else core.cast(values, as_dtype(dtype))
    if current_frame() is not None:
        return values
    if stop_gradient:
        return core.detach(values)
    values.retain_grads()
    return values


def _axis_size(declared: Size | None, index: Tensor) -> Size:
    """The declared size of a sparse axis; where there is none, the least that holds `index`."""
    if declared is None or declared == -1:
        return as_size(maximum(core.cast(core.reduce(index, "max"), DType.int64), -1) + 1)
    if isinstance(declared, int) and declared < 0:
        raise located(ShapeError, f"a size must not be negative, but it is {declared}")
    return declared


def _declared(shape: Any) -> list[Size]:
    return as_shape([-1 if size is None else size for size in shape] if isinstance(shape, list | tuple) else shape)


def _check_range(checked: Tensor, index: Tensor, size: Size, axis: int) -> Tensor:
    """`checked`, unless a coordinate in `index` lies outside its axis."""
    least, most = (core.cast(core.reduce(index, mode), DType.int64) for mode in ("min", "max"))
    message = f"the coordinate {{}} is out of range for axis {axis} of size {{}}"
    return core.check(checked, (least < 0) | (most >= size), "index", message, select(least < 0, least, most), size)


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    shape: IntsLike | None = None,
    dtype: DTypeLike | None = None,
    place: object = None,
    stop_gradient: bool = True,
) -> CooTensor:
    """A sparse tensor that holds `values[i]` at the coordinates `indices[:, i]`, which may repeat and be in any order.

    Further axes of `values` are dense. A size that `shape` does not give is the least that holds the coordinates. In a
    Program, `values` keeps its gradient history whatever `stop_gradient` is.
    """
    indices = _as_index(indices, 2, "indices", place)
    sparse_dim, count = indices.sizes
    if not isinstance(sparse_dim, int) or sparse_dim == 0:
        raise located(ShapeError, f"indices needs a fixed number of rows, one for each sparse axis, not {indices.type}")
    values = _as_values(values, count, dtype, stop_gradient, place)
    declared = [-1] * sparse_dim + list(values.sizes[1:]) if shape is None else _declared(shape)
    if len(declared) != sparse_dim + values.ndim - 1:
        raise located(ShapeError, f"the shape {declared} needs {sparse_dim} sparse and {values.ndim - 1} dense axes")
    sizes = []
    for axis in range(sparse_dim):
        row = core.slice_axis(indices, 0, axis, 1)
        sizes.append(_axis_size(declared[axis], row))
        indices = _check_range(indices, row, sizes[axis], axis)
    dense = [own if size == -1 else size for size, own in zip(declared[sparse_dim:], values.sizes[1:], strict=True)]
    return CooTensor([indices], with_shape(values, (count, *dense), "values"), (*sizes, *dense))


def _check_offsets(crows: Tensor, shape: Shape, count: Size) -> Tensor:
    batch, rows = product(shape[:-2]), shape[-2]
    crows = with_shape(crows, [batch * (rows + 1)], f"for {rows} rows, crows")
    offsets = core.reshape(core.cast(crows, DType.int64), (batch, rows + 1))
    first, last = core.slice_axis(offsets, 1, 0, 1), core.slice_axis(offsets, 1, rows, 1)
    falls = core.slice_axis(offsets, 1, 1, rows) < core.slice_axis(offsets, 1, 0, rows)
    crows = core.check(crows, core.reduce(first != 0, "max"), "value", "crows must start at 0 for each matrix")
    crows = core.check(crows, core.reduce(falls, "max"), "value", "crows must not decrease within a matrix")
    total = core.reduce(last, "add")
    miscounts = (total != count) | core.reduce(last > count, "max")
    return core.check(crows, miscounts, "value", "crows counts {} entries, but there are {}", total, count)


def sparse_csr_tensor(
    crows: Any,
    cols: Any,
    values: Any,
    shape: IntsLike | None = None,
    dtype: DTypeLike | None = None,
    place: object = None,
    stop_gradient: bool = True,
) -> CsrTensor:
    """A sparse matrix whose row `i` holds the `values` from `crows[i]` up to `crows[i + 1]`, in the columns `cols`.

    For a batch of matrices, the three follow each other matrix by matrix, and `crows` starts at 0 for each. In a
    Program, `values` keeps its gradient history whatever `stop_gradient` is.
    """
    crows, cols = _as_index(crows, 1, "crows", place), _as_index(cols, 1, "cols", place)
    values = with_shape(_as_values(values, cols.count, dtype, stop_gradient, place), cols.sizes, "values")
    declared = [*_inferred_leading(crows), -1] if shape is None else _declared(shape)
    require_csr_rank(declared)
    if any(isinstance(size, int) and size < 0 for size in declared[:-1]):
        raise located(ShapeError, f"only the number of columns may be left open, but the shape is {declared}")
    sizes = (*declared[:-1], _axis_size(declared[-1], cols))
    indices = _check_offsets(crows, sizes, cols.count), _check_range(cols, cols, sizes[-1], len(sizes) - 1)
    return CsrTensor(indices, values, sizes)


def _inferred_leading(crows: Tensor) -> list[Size]:
    """The sizes before the last. Each fall of `crows` starts another matrix; a Program takes it for one matrix."""
    if crows.count == 0:
        raise located(ArgumentError, "crows must not be empty")
    batch = (
        1
        if current_frame() is not None
        else 1 + as_size(core.reduce(core.cast(crows[1:] < crows[:-1], DType.int64), "add"))
    )
    return [crows.count - 1] if batch == 1 else [batch, crows.count // batch - 1]


def from_scipy(matrix: Any, stop_gradient: bool = True) -> SparseTensor:
    """A copy of a `scipy.sparse` array or matrix: in the CSR layout if it is a CSR matrix, otherwise in COO."""
    import scipy.sparse

    if not scipy.sparse.issparse(matrix):
        raise located(DTypeError, f"expected a scipy.sparse array or matrix, not {type(matrix).__name__}")
    if matrix.format == "csr" and matrix.ndim == 2:
        return sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape, stop_gradient=stop_gradient)
    coo = matrix.tocoo()
    return sparse_coo_tensor(np.stack(coo.coords), coo.data, coo.shape, stop_gradient=stop_gradient)
