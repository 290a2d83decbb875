"""Reshaping, joining, indexing, searching and sorting."""

from graphc.ops.api import in_place_form, other_forms
from graphc.ops.manipulation.axes import (
    diagonal,
    flip,
    matrix_transpose,
    moveaxis,
    permute,
    roll,
    rot90,
    swapaxes,
    t,
    transpose,
)
from graphc.ops.manipulation.counting import bincount, unique, unique_consecutive
from graphc.ops.manipulation.gathering import (
    gather,
    gather_nd,
    index_sample,
    index_select,
    multiplex,
    shard_index,
    take,
    take_along_axis,
)
from graphc.ops.manipulation.indexing import index_put, narrow, slice, strided_slice
from graphc.ops.manipulation.joining import chunk, concat, split, stack, unbind, unstack
from graphc.ops.manipulation.masks import argwhere, masked_fill, masked_scatter, masked_select, nonzero
from graphc.ops.manipulation.medians import kthvalue, median
from graphc.ops.manipulation.ordering import argmax, argmin, argsort, bucketize, msort, searchsorted, sort, topk
from graphc.ops.manipulation.regions import (
    crop,
    diag_embed,
    diagflat,
    diagonal_scatter,
    select_scatter,
    slice_scatter,
    tril_indices,
    triu_indices,
)
from graphc.ops.manipulation.repeating import (
    broadcast_shape,
    broadcast_shapes,
    broadcast_tensors,
    broadcast_to,
    expand,
    expand_as,
    repeat_interleave,
    tile,
)
from graphc.ops.manipulation.reshaping import flatten, ravel, reshape, squeeze, unflatten, unsqueeze, view, view_as
from graphc.ops.manipulation.scattering import (
    index_add,
    index_fill,
    put_along_axis,
    scatter,
    scatter_add,
    scatter_nd,
    scatter_nd_add,
    scatter_reduce,
    scattering_in_place,
)
from graphc.ops.manipulation.sets import cartesian_prod, combinations, isin
from graphc.ops.manipulation.stacking import (
    block_diag,
    column_stack,
    dsplit,
    dstack,
    hsplit,
    hstack,
    tensor_split,
    vsplit,
    vstack,
)
from graphc.ops.manipulation.strides import as_strided, unfold
from graphc.tracing.views import become

index_add_ = in_place_form(scattering_in_place(index_add))
index_fill_ = in_place_form(scattering_in_place(index_fill))
index_put_ = in_place_form(scattering_in_place(index_put))
masked_fill_ = in_place_form(masked_fill)
put_along_axis_ = in_place_form(scattering_in_place(put_along_axis))
scatter_add_ = in_place_form(scattering_in_place(scatter_add))
scatter_ = in_place_form(scattering_in_place(scatter))

# These change how one tensor sees its elements, so they reach no other view of them.
flatten_ = in_place_form(flatten, become)
reshape_ = in_place_form(reshape, become)
squeeze_ = in_place_form(squeeze, become)
t_ = in_place_form(t, become)
transpose_ = in_place_form(transpose, become)
unsqueeze_ = in_place_form(unsqueeze, become)

# fmt: off
__all__ = [
    "argmax", "argmin", "argsort", "argwhere", "as_strided", "bincount", "block_diag", "broadcast_shape",
    "broadcast_shapes", "broadcast_tensors", "broadcast_to", "bucketize", "cartesian_prod", "chunk", "column_stack",
    "combinations", "concat", "crop", "diag_embed", "diagflat", "diagonal", "diagonal_scatter", "dsplit", "dstack",
    "expand", "expand_as", "flatten", "flatten_", "flip", "gather", "gather_nd", "hsplit", "hstack", "index_add",
    "index_add_", "index_fill", "index_fill_", "index_put", "index_put_", "index_sample", "index_select", "isin",
    "kthvalue", "masked_fill", "masked_fill_", "masked_scatter", "masked_select", "matrix_transpose", "median",
    "moveaxis", "msort", "multiplex", "narrow", "nonzero", "permute", "put_along_axis", "put_along_axis_", "ravel",
    "repeat_interleave", "reshape", "reshape_", "roll", "rot90", "scatter", "scatter_", "scatter_add", "scatter_add_",
    "scatter_nd", "scatter_nd_add", "scatter_reduce", "searchsorted", "select_scatter", "shard_index", "slice",
    "slice_scatter", "sort", "split", "squeeze", "squeeze_", "stack", "strided_slice", "swapaxes", "t", "t_", "take",
    "take_along_axis", "tensor_split", "tile", "topk", "transpose", "transpose_", "tril_indices", "triu_indices",
    "unbind", "unflatten", "unfold", "unique", "unique_consecutive", "unsqueeze", "unsqueeze_", "unstack", "view",
    "view_as", "vsplit", "vstack",
]
# fmt: on
__all__ += other_forms(globals())
