"""Operators that rearrange, cut, join and extend tensors."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from graphc.graph.errors import ShapeError, UnsupportedError, located
from graphc.graph.sizes import Size, ceil_div, join, min_size, product, total
from graphc.nn.functional.support import one_of, take
from graphc.onnx import operands
from graphc.onnx.operands import Integers, by_axis, integers, positive_part, with_axes
from graphc.onnx.operators.registry import converts
from graphc.ops.api import as_axis, at_most
from graphc.ops.manipulation.arguments import Integer, as_operand, with_shape
from graphc.ops.manipulation.reshaping import resolve_shape
from graphc.ops.manipulation.spans import resolve_slice
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor

_TO_THE_END = 2**63 - 1
_OPEN_ENDS = (2**31 - 1, _TO_THE_END)


@converts("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    asked = integers(shape)
    if allowzero and any(isinstance(size, int) and size == 0 for size in asked):
        return core.reshape(x, as_shape(asked))
    for axis, (size, old) in enumerate(zip(asked, () if allowzero else x.sizes, strict=False)):
        asked[axis] = select(size == 0, old, size) if isinstance(size, Tensor) else old if size == 0 else size
    return core.reshape(x, resolve_shape(x.sizes, asked))


@converts("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else as_axis(axis, x.ndim)
    return core.reshape(x, [product(x.sizes[:axis]), product(x.sizes[axis:])])


@converts("Squeeze")
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    def without(dropped: Sequence[int]) -> Tensor:
        ones = with_shape(x, [1 if axis in dropped else size for axis, size in enumerate(x.sizes)], "the operand")
        return core.reshape(ones, [size for axis, size in enumerate(x.sizes) if axis not in dropped])

    if integers(axes):
        return with_axes(integers(axes), x.ndim, without, lambda axis: x.shape[axis] in (1, -1))
    if not isinstance(x.count, int):
        raise located(UnsupportedError, f"without axes, the rank of the result would depend on the sizes of {x.type}")
    return without([axis for axis, size in enumerate(x.sizes) if size == 1])


@converts("Unsqueeze")
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    listed = integers(axes)
    return with_axes(listed, x.ndim + len(listed), lambda chosen: core.insert_axes(x, chosen))


@converts("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return core.transpose(x, range(x.ndim)[::-1] if perm is None else perm)


@converts("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    asked = operands.sizes(shape)
    result: list[Size] = []
    for own, size in itertools.zip_longest(x.sizes[::-1], asked[::-1], fillvalue=1):
        result.append(join(own, size))
        if size not in (1, result[-1]):  # `broadcast` checks only the operand's side.
            misfit = (as_operand(size) != 1) & (as_operand(size) != result[-1])
            x = core.check(x, misfit, "shape", "cannot expand a size of {} to {}", own, size)
    return core.broadcast(x, result[::-1])


@converts("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    pairs = list(zip(operands.sizes(repeats), x.sizes, strict=True))
    copies = core.broadcast(core.insert_axes(x, range(0, 2 * x.ndim, 2)), [size for pair in pairs for size in pair])
    return core.reshape(copies, [count * size for count, size in pairs])


@converts("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return core.concat(parts, as_axis(axis, parts[0].ndim))


@converts("Split")
def split(x: Tensor, split: Integers | None = None, *, axis: int, outputs: int, num_outputs: int = 0) -> list[Tensor]:
    axis, count = as_axis(axis, x.ndim), num_outputs or outputs
    size = x.sizes[axis]
    if split is None or not integers(split):
        ends = [min_size(ceil_div(size, count) * (i + 1), size) for i in range(count - 1)] + [size]
        lengths = [end - start for start, end in itertools.pairwise([0, *ends])]
        lengths = [size // count] * count if not num_outputs else lengths
    else:
        lengths = operands.sizes(split)
    if len(lengths) != outputs:
        raise located(ShapeError, f"cannot split into {len(lengths)} parts for {outputs} outputs")
    x = at_most(x, size, total(lengths), "the axis has size {}, but the parts add up to {}")
    return [core.slice_axis(x, axis, total(lengths[:i]), length) for i, length in enumerate(lengths)]


@converts("Slice")
def slice_(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Tensor | None = None
) -> Tensor:
    count = len(integers(starts))
    listed = integers(range(count) if axes is None else axes)
    columns = [(starts, 0), (ends, _TO_THE_END), ([1] * count if steps is None else steps, 1)]
    bounds = [by_axis(listed, integers(given), [default] * x.ndim) for given, default in columns]
    for axis, (start, end, step) in enumerate(zip(*bounds, strict=True)):
        size = x.sizes[axis]
        span = resolve_slice(_clamped_start(start, step, size), _open_end(end, step), step, size)
        if isinstance(span, Tensor):
            x = take(x, axis, span)
        else:
            x = core.slice_axis(core.flip(x, [axis] * span.mirrored), axis, span.start, span.length, span.step)
    return x


def _clamped_start(start: Integer, step: Integer, size: Size) -> Integer:
    """Going backwards from before the first element selects that element, where Python selects none."""
    if (isinstance(step, int) and step > 0) or (isinstance(start, int) and start >= -1):
        return start
    return maximum(as_operand(start), -size)


def _open_end(end: Integer, step: Integer) -> Integer:
    """As in ONNX Runtime, the largest int32 or int64 means "to the end" going backwards too."""
    if (isinstance(step, int) and step > 0) or not (isinstance(end, Tensor) or end in _OPEN_ENDS):
        return end
    if isinstance(step, int) and isinstance(end, int):
        return -_TO_THE_END
    bound = as_operand(end)
    return select((as_operand(step) < 0) & ((bound == _OPEN_ENDS[0]) | (bound == _OPEN_ENDS[1])), -_TO_THE_END, bound)


@converts("Pad", constants=(2,))
def pad(
    x: Tensor, pads: Integers, value: Tensor | float | None = None, axes: Tensor | None = None, *, mode: str
) -> Tensor:
    one_of(mode, ("constant", "reflect", "edge", "wrap"), "mode")
    amounts, listed = integers(pads), integers(range(x.ndim) if axes is None else axes)
    sides = [by_axis(listed, side, [0] * x.ndim) for side in (amounts[: len(listed)], amounts[len(listed) :])]
    before, after = ([positive_part(amount) for amount in side] for side in sides)

    def cropped(x: Tensor) -> Tensor:
        for axis, (first, last) in enumerate(zip(*sides, strict=True)):
            start = positive_part(-first)
            x = core.slice_axis(x, axis, start, x.sizes[axis] - start - positive_part(-last))
        return x

    x = (
        x if mode == "constant" else cropped(x)
    )  # Cropping may remove a constant fill, but what it removes is not copied.
    shape = [first + size + last for first, size, last in zip(before, x.sizes, after, strict=True)]
    if mode == "constant":
        fill = operands.scalar(value) if isinstance(value, Tensor) else value or 0
        return cropped(core.pad(x, before, shape, fill=fill))
    for axis, size in enumerate(x.sizes):
        if shape[axis] != size:
            index = core.iota(shape[axis]) - before[axis]  # For "edge", `take` clamps it.
            if mode == "reflect":
                index = size - 1 - abs(index % maximum(as_operand(2 * size - 2), 1) - (size - 1))
            x = take(x, axis, index % maximum(as_operand(size), 1) if mode == "wrap" else index)
    return x


@converts("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.sizes
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if one_of(mode, ("DCR", "CRD"), "mode") == "DCR":
        x = core.transpose(core.reshape(x, (batch, *block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        x = core.transpose(core.reshape(x, (batch, depth, *block, height, width)), (0, 1, 4, 2, 5, 3))
    return core.reshape(x, (batch, depth, height * blocksize, width * blocksize))


@converts("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.sizes
    rows, columns = height // blocksize, width // blocksize
    x = core.reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    x = core.transpose(x, (0, 3, 5, 1, 2, 4) if one_of(mode, ("DCR", "CRD"), "mode") == "DCR" else (0, 1, 3, 5, 2, 4))
    return core.reshape(x, (batch, channels * blocksize**2, rows, columns))
