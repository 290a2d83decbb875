"""Convolution and pooling, over any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, UnsupportedError, located
from graphc.graph.sizes import Shape, Size, ceil_div, max_size, min_size, product
from graphc.nn.functional import maxima
from graphc.nn.functional.conv import Geometry, _conv, transposed_conv
from graphc.nn.functional.support import along, mean, one_of, shaped
from graphc.nn.functional.windows import count_windows, ints_per_axis, kernel_axes, span, windows
from graphc.onnx import operands
from graphc.onnx.operators.registry import convert_each, converts
from graphc.ops.api import checked_index
from graphc.ops.manipulation.arguments import flat
from graphc.ops.manipulation.positions import ravel_index, unravel_index
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.precision import widened
from graphc.tracing.reference import neutral
from graphc.tracing.tensor import Tensor

Ints = Sequence[int] | None


class Sliding(NamedTuple):
    """The attributes that these operators share, with their defaults."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    auto_pad: str

    @property
    def spans(self) -> list[int]:
        return list(map(span, self.kernel, self.dilations))

    def padded_by(self, totals: Sequence[Size]) -> Sliding:
        """Share each total between the two ends. The odd element goes last only for SAME_UPPER."""
        halves, rests = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        before, after = (halves, rests) if self.auto_pad == "SAME_UPPER" else (rests, halves)
        return self._replace(before=before, after=after)

    def reach(self, counts: Sequence[Size]) -> list[Size]:
        """How far so many windows extend."""
        return [(n - 1) * stride + extent for n, stride, extent in zip(counts, self.strides, self.spans, strict=True)]

    def padded(self, sizes: Sequence[Size]) -> list[Size]:
        return [first + size + last for first, size, last in zip(self.before, sizes, self.after, strict=True)]

    def geometry(self, groups: int) -> Geometry:
        return Geometry(
            before=self.before, strides=self.strides, dilations=self.dilations, groups=groups, channel_last=False
        )

    def windows(self, x: Tensor, counts: Shape, fill: Any) -> Tensor:
        return windows(x, range(2, x.ndim), self.kernel, counts, self.before, self.strides, self.dilations, fill)


def read_sliding(
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    pads: Ints = None,
    strides: Ints = None,
    dilations: Ints = None,
) -> Sliding:
    rank = len(kernel_shape)
    one_of(auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "auto_pad")
    amounts = ints_per_axis(pads if pads and auto_pad == "NOTSET" else 0, 2 * rank, "pads", lowest=0)
    named = {"kernel_shape": kernel_shape, "strides": strides, "dilations": dilations}
    kernel, steps, gaps = (ints_per_axis(given or 1, rank, what) for what, given in named.items())
    return Sliding(kernel, steps, gaps, amounts[:rank], amounts[rank:], auto_pad)


def _slide(x: Tensor, sliding: Sliding, ceil_mode: int = 0) -> tuple[Tensor, Sliding, Shape]:
    """`x` checked to hold a window, the padding worked out, and the number of windows on each axis."""
    sizes = x.sizes[2:]
    if sliding.auto_pad.startswith("SAME"):
        counts = tuple(ceil_div(size, stride) for size, stride in zip(sizes, sliding.strides, strict=True))
        totals = [max_size(reach - size, 0) for reach, size in zip(sliding.reach(counts), sizes, strict=True)]
        return x, sliding.padded_by(totals), counts
    rounds_up = bool(ceil_mode) and sliding.auto_pad == "NOTSET"
    x, counts = count_windows(x, sliding.padded(sizes), sliding.spans, sliding.strides, rounds_up)
    if rounds_up:  # No window starts in the trailing padding.
        starts = map(ceil_div, (a + b for a, b in zip(sizes, sliding.before, strict=True)), sliding.strides)
        counts = tuple(map(min_size, counts, starts))
    return x, sliding, counts


def read_kernel(weight: Tensor, declared: Ints) -> Sequence[int]:
    if declared is None and not isinstance(product(weight.sizes[2:]), int):
        raise located(UnsupportedError, f"the kernel's size must be fixed, but the weight is {weight.type}")
    if declared is not None and list(declared) != weight.shape[2:]:
        raise located(ShapeError, f"kernel_shape is {list(declared)}, but the weight is {weight.type}")
    return weight.shape[2:]


def with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + along(bias, 1, y.ndim)


@converts("Conv")
def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int, kernel_shape: Ints = None, **attributes: Any
) -> Tensor:
    x = shaped(x, (x.sizes[0], weight.sizes[1] * group, *x.sizes[2:]), "X, to match the channels of W,")
    x, sliding, counts = _slide(x, read_sliding(read_kernel(weight, kernel_shape), **attributes))
    return with_bias(_conv(x, weight, size=counts, **sliding.geometry(group)), bias)


@converts("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    **attributes: Any,
) -> Tensor:
    sliding, sizes = read_sliding(read_kernel(weight, kernel_shape), **attributes), x.sizes[2:]
    extras = ints_per_axis(output_padding or 0, len(sizes), "output_padding", lowest=0)
    whole = [reach + extra for reach, extra in zip(sliding.reach(sizes), extras, strict=True)]
    if output_shape or sliding.auto_pad.startswith("SAME"):
        same = [size * stride for size, stride in zip(sizes, sliding.strides, strict=True)]
        result: Sequence[Size] = output_shape[-len(sizes) :] if output_shape else same
        sliding = sliding.padded_by([max_size(a - b, 0) for a, b in zip(whole, result, strict=True)])
    else:
        result = [size - a - b for size, a, b in zip(whole, sliding.before, sliding.after, strict=True)]
    return with_bias(transposed_conv(x, weight, size=tuple(result), **sliding.geometry(group)), bias)


def _taps(x: Tensor) -> tuple[int, ...]:
    return tuple(kernel_axes(range(2, x.ndim)))


def _offsets(shape: Sequence[Size]) -> Tensor:
    return core.reshape(core.iota(product(shape)), shape)


@converts("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, ceil_mode: int = 0, outputs: int, **attributes: Any) -> list[Tensor]:
    x, sliding, counts = _slide(x, read_sliding(**attributes), ceil_mode)
    if outputs == 1 and max(sliding.dilations) == 1:
        kernel, before, strides = sliding.kernel, sliding.before, sliding.strides
        return [maxima.max_pool(x, kernel=kernel, size=counts, before=before, strides=strides, channel_last=False)]
    spread = sliding.windows(x, counts, neutral("max", x.dtype))
    largest = maxima.first_max(spread, axes=_taps(x))
    if outputs == 1:
        return [largest]
    nowhere = neutral("min", DType.int64)
    found = (spread == core.insert_axes(largest, _taps(x))) | (spread != spread)
    first = core.reduce(select(found, sliding.windows(_offsets(x.sizes), counts, nowhere), nowhere), "min", _taps(x))
    if storage_order:
        order, position = [0, 1, *range(x.ndim - 1, 1, -1)], unravel_index(first, x.sizes)
        first = ravel_index([position[axis] for axis in order], [x.sizes[axis] for axis in order])
    return [largest, first]


@converts("AveragePool")
@widened
def average_pool(x: Tensor, *, count_include_pad: int, ceil_mode: int = 0, **attributes: Any) -> Tensor:
    x, sliding, counts = _slide(x, read_sliding(**attributes), ceil_mode)
    if ceil_mode and count_include_pad and max(sliding.dilations) > 1:
        # ONNX Runtime and onnx's own evaluator divide a window that overhangs by different numbers.
        raise located(UnsupportedError, "dilations are not supported together with ceil_mode and count_include_pad")
    total = core.reduce(sliding.windows(x, counts, 0), "add", _taps(x))
    counted = sliding.padded(x.sizes[2:]) if count_include_pad else x.sizes[2:]
    if not ceil_mode and list(counted) == sliding.padded(x.sizes[2:]):
        return total / math.prod(sliding.kernel)
    sliding = sliding._replace(before=(0,) * len(counts)) if count_include_pad else sliding
    return total / core.reduce(sliding.windows(core.full((1, 1, *counted), 1, x.dtype), counts, 0), "add", _taps(x))


@converts("LpPool")
@widened
def lp_pool(x: Tensor, *, p: int, ceil_mode: int = 0, **attributes: Any) -> Tensor:
    x, sliding, counts = _slide(x, read_sliding(**attributes), ceil_mode)
    return core.reduce(sliding.windows(abs(x) ** p, counts, 0), "add", _taps(x)) ** (1 / p)


convert_each(
    GlobalAveragePool=widened(lambda x: mean(x, range(2, x.ndim), keepdim=True)),
    GlobalMaxPool=lambda x: core.reduce(x, "max", range(2, x.ndim), keepdim=True),
    GlobalLpPool=widened(lambda x, p: core.reduce(abs(x) ** p, "add", range(2, x.ndim), keepdim=True) ** (1 / p)),
)


@converts("MaxUnpool")
def max_unpool(x: Tensor, indices: Tensor, output_shape: Tensor | None = None, **attributes: Any) -> Tensor:
    sliding = read_sliding(**attributes)
    natural = [n - a - b for n, a, b in zip(sliding.reach(x.sizes[2:]), sliding.before, sliding.after, strict=True)]
    shape = [*x.sizes[:2], *natural] if output_shape is None else operands.sizes(output_shape)
    zeros = core.full([product(shape)], 0, x.dtype)
    return core.reshape(core.scatter(zeros, flat(x), checked_index(flat(indices), zeros.count), mode="set"), shape)


@converts("Col2Im")
def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **attributes: Any) -> Tensor:
    image, block = operands.sizes(image_shape), operands.sizes(block_shape)
    sliding = read_sliding([1] * len(image), **attributes)  # The blocks' size may be fed, so it cannot be the kernel.
    padded, rank = sliding.padded(image), len(image)
    steps = zip(padded, block, sliding.strides, sliding.dilations, strict=True)
    grid = [*block, *((size - (length - 1) * gap - 1) // stride + 1 for size, length, stride, gap in steps)]
    targets = [
        core.positions(grid, axis) * sliding.dilations[axis] + core.positions(grid, rank + axis) * sliding.strides[axis]
        for axis in range(rank)
    ]
    planes = (x.sizes[0], x.sizes[1] // product(block))
    blocks = core.move_axes(core.reshape(x, (*planes, *grid)), [0, 1], [2 * rank, 2 * rank + 1])
    canvas = core.scatter(core.full((*padded, *planes), 0, x.dtype), blocks, *targets, mode="add")
    for axis in range(rank):
        canvas = core.slice_axis(canvas, axis, sliding.before[axis], image[axis])
    return core.move_axes(canvas, [rank, rank + 1], [0, 1])
