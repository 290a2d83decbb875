"""Ops that rearrange, cut, join, index and overwrite tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import graphc
from graphc.graph.dtypes import DType
from graphc.nn import functional as F
from graphc.ops.manipulation.arguments import at_least_1d
from graphc.ops.manipulation.indexing import assigned, slice_key
from graphc.paddle_models.operators.arrays import slice_array, slice_array_dense
from graphc.paddle_models.operators.registry import convert_as_they_are, convert_each, converts
from graphc.paddle_models.values import integers, plain, scalar
from graphc.tracing import core
from graphc.tracing.folding import size_vector
from graphc.tracing.tensor import Tensor

convert_as_they_are(
    graphc,
    """crop diag diag_embed diagonal flatten flip gather_nd index_put index_sample index_select masked_select multiplex
    nonzero numel scatter scatter_nd_add shard_index stack transpose tril triu""",
)
convert_as_they_are(F, "fold gather_tree temporal_shift unfold")
convert_each(
    **dict.fromkeys(("assign", "assign_array", "memcpy", "memcpy_d2h", "memcpy_h2d", "share_data"), lambda x: x),
    **{"builtin.slice": lambda parts, index: parts[index]},
    assign_out=lambda x, target: x,
    at_least_1d=at_least_1d,
    broadcast_tensors=lambda parts: list(graphc.broadcast_tensors(parts)),
    concat=lambda parts, axis: graphc.concat(parts, plain(axis)),
    expand=lambda x, shape: graphc.expand(x, integers(shape)),
    expand_as=lambda x, y, target_shape=(): graphc.expand(x, target_shape if y is None else list(y.sizes)),
    gather=lambda x, index, axis=None: graphc.gather(x, index, plain(axis) or 0),
    index_add=lambda x, index, value, axis: graphc.index_add(x, index, axis, value),
    meshgrid=lambda parts: list(graphc.meshgrid(*parts)),
    pad=lambda x, pad_value, paddings: F.pad(x, paddings, value=scalar(pad_value)),
    reshape=lambda x, shape: graphc.reshape(x, integers(shape)),
    reverse=lambda x, axis: graphc.flip(x, integers(axis)),
    roll=lambda x, shifts, axis: graphc.roll(x, integers(shifts), axis or None),
    shape=lambda x: core.cast(size_vector(x.sizes), DType.int32),
    shape64=lambda x: size_vector(x.sizes),
    split=lambda x, sections, axis, num=0: list(graphc.split(x, num or integers(sections), plain(axis))),
    split_with_num=lambda x, axis, num: list(graphc.split(x, num, plain(axis))),
    squeeze=lambda x, axis: graphc.squeeze(x, integers(axis) or None),
    take_along_axis=lambda x, indices, axis: graphc.take_along_axis(x, indices, axis, broadcast=False),
    tile=lambda x, repeat_times: graphc.tile(x, integers(repeat_times)),
    tril_triu=lambda x, diagonal, lower: (graphc.tril if lower else graphc.triu)(x, diagonal),
    unbind=lambda x, axis: list(graphc.unbind(x, axis)),
    unsqueeze=lambda x, axis: graphc.unsqueeze(x, integers(axis)),
    unstack=lambda x, axis, num: list(graphc.unstack(x, axis, num)),
)


@converts("repeat_interleave", "repeat_interleave_with_tensor_index")
def repeat_interleave(x: Tensor, repeats: Any, axis: int, output_size: int = -1) -> Tensor:
    return graphc.repeat_interleave(x, repeats, axis, output_size=None if output_size < 0 else output_size)


@converts("put_along_axis")
def put_along_axis(
    x: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str, include_self: bool = True
) -> Tensor:
    return graphc.put_along_axis(x, indices, values, axis, reduce, include_self, broadcast=False)


@converts("slice")
def slice_(x: Any, starts: Any, ends: Any, axes: Sequence[int], decrease_axis: Sequence[int] = ()) -> Any:
    if not isinstance(x, Tensor):
        return slice_array_dense(x, starts) if decrease_axis else slice_array(x, starts, ends)
    return strided_slice(x, starts, ends, [1] * len(axes), axes, decrease_axis)


@converts("strided_slice")
def strided_slice(
    x: Tensor,
    starts: Any,
    ends: Any,
    strides: Any,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
    is_legacy: bool = False,
) -> Tensor:
    return x[tuple(_key(slice_key(x.ndim, axes, starts, ends, strides), decrease_axis, is_legacy))]


def _key(slices: Sequence[slice], dropped: Sequence[int], is_legacy: bool) -> list[Any]:
    """An axis that is dropped has one index, which may be negative, whatever the end is."""
    key: list[Any] = list(slices)
    for axis, part in enumerate(slices):
        if axis in dropped or axis - len(slices) in dropped:
            key[axis] = part.start
        elif is_legacy and type(part.stop) is type(part.step) is int and part.stop == -1 and part.step < 0:
            key[axis] = slice(part.start, None, part.step)  # Until Paddle 3, that end lay before the first element.
    return key


@converts("set_value_with_tensor")
def set_value(
    x: Tensor,
    values: Any,
    starts: Any,
    ends: Any,
    steps: Any,
    axes: Sequence[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    is_legacy: bool = False,
) -> Tensor:
    key = _key(slice_key(x.ndim, axes, starts, ends, steps), decrease_axes, is_legacy)
    for axis in none_axes:
        key.insert(axis, None)
    if not isinstance(values, Tensor):
        values = np.array(values, x.dtype.numpy).reshape(shape if len(values) > 1 else ())
    return assigned(x, tuple(key), values, "set")


convert_each(
    set_value=lambda x, starts, ends, steps, axes, decrease_axes, none_axes, shape, values: set_value(
        x, values, starts, ends, steps, axes, decrease_axes, none_axes, shape
    )
)
