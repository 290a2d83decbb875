"""A primitive on a card's arrays: a view is a layout, and what computes is a kernel."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphc.gpu.cards import Card
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import OpKind, Primitive
from graphc.graph.types import TensorType
from graphc.runtime.execution.store import VariableStore
from graphc.tracing.bind import apply, read, recording
from graphc.tracing.device_arrays import DeviceArray
from graphc.tracing.layouts import Layout
from graphc.tracing.mode import using
from graphc.tracing.placement import sent_to
from graphc.tracing.reference import REFERENCE
from graphc.tracing.replay import CALLER
from graphc.utils.signals import Step

if TYPE_CHECKING:
    from graphc.runtime.execution.runner import Runner


def _flip(layout: Layout, *, axes: Sequence[int]) -> Layout:
    return layout.sliced([(0, size, 1, axis in axes) for axis, size in enumerate(layout.shape)])


def _slice(layout: Layout, *, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]) -> Layout:
    return layout.sliced([(*span, False) for span in zip(starts, shape, steps, strict=True)])


def _window(layout: Layout, *, axis: int, length: int, stride: int, dilation: int) -> Layout:
    shape, strides = layout.shape, layout.strides
    count, step = (shape[axis] - (length - 1) * dilation - 1) // stride + 1, strides[axis]
    return layout._replace(
        shape=(*shape[:axis], count, length, *shape[axis + 1 :]),
        strides=(*strides[:axis], step * stride, step * dilation, *strides[axis + 1 :]),
    )


def _part(layout: Layout, position: int) -> Layout:
    real: DType = layout.dtype.real
    return layout._replace(dtype=real, offset=layout.offset + position * real.itemsize)


_LAYOUTS: dict[OpKind, Callable[..., Layout]] = {
    prim.transpose: lambda layout, *, perm: layout.transposed(perm),
    prim.bitcast: lambda layout, *, dtype: layout._replace(dtype=dtype),
    prim.real: lambda layout: _part(layout, 0),
    prim.imag: lambda layout: _part(layout, 1),
    prim.flip: _flip,
    prim.slice_: _slice,
    prim.window: _window,
}
_PASSING_ON = (prim.identity, prim.detach, prim.anew, prim.assign, prim.check, prim.fail_if)
_MOST_OPERANDS = 8


def without_kernel(
    kind: Primitive, card: Card, arrays: Sequence[Array], attrs: dict[str, Any], types: Sequence[TensorType]
) -> list[Array] | None:
    """The results, unless it takes a kernel of its own to compute them."""
    if kind in _PASSING_ON:
        found = REFERENCE[kind](*arrays, **attrs)
        return found if isinstance(found, list) else [found]
    if kind.effectful:  # Python's and MPI's.
        found = REFERENCE[kind](*map(np.asarray, arrays), **attrs)
        return [sent_to(card, np.asarray(array)) for array in (found if isinstance(found, list) else [found])]
    if kind is prim.concat and len(arrays) > _MOST_OPERANDS:
        return [cast(Array, _concatenated(card, arrays, types[0], attrs["axis"]))]
    if not (kind in _LAYOUTS or kind in (prim.reshape, prim.broadcast)):
        return None
    x = cast(DeviceArray, sent_to(card, arrays[0]))
    if kind in _LAYOUTS:
        return [cast(Array, x.laid_out(_LAYOUTS[kind](x.layout, **attrs)))]
    return [cast(Array, (x.reshape if kind is prim.reshape else x.broadcast)(attrs["shape"]))]


def _concatenated(card: Card, parts: Sequence[Array], type: TensorType, axis: int) -> DeviceArray:
    """Each number of parts would need a kernel of its own."""
    whole = DeviceArray.empty(card, cast("tuple[int, ...]", type.shape), type.dtype)
    for part, start in zip(parts, itertools.accumulate((part.shape[axis] for part in parts), initial=0), strict=False):
        starts = [start * (position == axis) for position in range(type.rank)]
        whole.laid_out(_slice(whole.layout, starts=starts, shape=part.shape, steps=[1] * type.rank))[...] = part
    return whole


def step_to_scatter(card: Card, target: Array, indices: Sequence[Array], updates: Array, mode: str) -> Step:
    """`scatter` into the target itself, at the cost of the updates. A view with gaps is copied out and back."""
    shape, view = np.broadcast_shapes(*(index.shape for index in indices)), cast(DeviceArray, target)
    parts = [cast(DeviceArray, sent_to(card, part)) for part in (updates, *indices)]
    rows = parts[0].reshape((math.prod(shape), *target.shape[len(indices) :]))
    feeds = (rows, *(index.broadcast(shape).reshape(-1) for index in parts[1:]))
    code = _scattering(card, view.layout.type, tuple(index.layout.dtype for index in parts[1:]), mode)

    def scatter() -> None:
        store, packed = VariableStore(), view.for_kernels()
        store.arrays["target"] = cast(Array, packed)
        if view.size and rows.size:
            code.run_slowly({str(position): feed for position, feed in enumerate(feeds)}, store)
        if packed is not view:
            view[...] = packed

    return scatter


@functools.lru_cache(maxsize=256)
def _scattering(card: Card, target: TensorType, indices: tuple[DType, ...], mode: str) -> Runner:
    from graphc.runtime.execution.runner import Runner  # The compiler is loaded on first use.
    from graphc.runtime.options import Options

    program = Graph()
    with recording(program), using(grad_enabled=False, group=0, location=CALLER):
        count = program.fresh_symbol()
        rows = TensorType(target.dtype, (count, *target.shape[len(indices) :]))
        types = [rows, *(TensorType(dtype, (count,)) for dtype in indices)]
        feeds = [apply(prim.data, name=str(position), type=type) for position, type in enumerate(types)]
        updated = read(apply(prim.scatter, apply(prim.state, name="target", type=target), *feeds, mode=mode))
    return Runner(program, [], {"target": updated}, Options.from_environment(card=card))
