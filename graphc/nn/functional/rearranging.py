"""Moving the elements of images between the batch, the channels and the spatial axes."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Shape, product
from graphc.nn.functional.support import as_float, positive, require_rank, scaled_size, shaped, split_axis
from graphc.nn.functional.windows import (
    Ints,
    count_windows,
    embed,
    ints_per_axis,
    read_format,
    read_sizes,
    span,
    windows,
)
from graphc.ops.api import public
from graphc.tracing import core
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import floating, widened
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

__all__ = ["channel_shuffle", "fold", "pixel_shuffle", "pixel_unshuffle", "temporal_shift", "unfold"]


def _channels_first(x: Tensor, data_format: str) -> Tensor:
    return core.move_axes(x, [3], [1]) if read_format(x, data_format, 2) else x


def _in_format(x: Tensor, data_format: str) -> Tensor:
    return core.move_axes(x, [1], [3]) if data_format == "NHWC" else x


@public()
@whole
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW") -> Tensor:
    """Turn [N, C * r * r, H, W] into [N, C, H * r, W * r]: each run of `r * r` channels becomes a block of pixels."""
    r = positive(upscale_factor, "upscale_factor")
    x = split_axis(_channels_first(x, data_format), 1, r * r, "the channels", leading=False)
    batch, channels, _, height, width = x.sizes
    blocks = core.transpose(core.reshape(x, (batch, channels, r, r, height, width)), [0, 1, 4, 2, 5, 3])
    return _in_format(core.reshape(blocks, (batch, channels, height * r, width * r)), data_format)


@public()
@whole
def pixel_unshuffle(x: Tensor, downscale_factor: int, data_format: str = "NCHW") -> Tensor:
    """The inverse of `pixel_shuffle`: [N, C, H * r, W * r] becomes [N, C * r * r, H, W]."""
    r = positive(downscale_factor, "downscale_factor")
    x = split_axis(_channels_first(x, data_format), 3, r, "the width", leading=False)
    blocks = core.transpose(split_axis(x, 2, r, "the height", leading=False), [0, 1, 3, 5, 2, 4])
    return _in_format(core.reshape(blocks, (x.sizes[0], x.sizes[1] * r * r, *blocks.sizes[4:])), data_format)


@public()
@whole
def channel_shuffle(x: Tensor, groups: int, data_format: str = "NCHW") -> Tensor:
    """Interleave `groups` equal runs of channels: the first of each, then the second of each, and so on."""
    axis = 3 if read_format(x, data_format, 2) else 1
    runs = split_axis(x, axis, positive(groups, "groups"), "the channels")
    return core.reshape(core.move_axes(runs, [axis], [axis + 1]), x.sizes)


@public()
@whole
def temporal_shift(
    x: Tensor, seg_num: int, shift_ratio: float = 0.25, name: str | None = None, data_format: str = "NCHW"
) -> Tensor:
    """Mix the frames of videos, each of which is `seg_num` adjacent images of the batch.

    The first `shift_ratio` of the channels come from the frame before, and as many more from the frame after.
    """
    if not 0 < as_float(shift_ratio, "shift_ratio") <= 0.5:
        raise located(ArgumentError, f"shift_ratio must be above 0 and at most 0.5, not {shift_ratio}")
    axis, frames = 4 if read_format(x, data_format, 2) else 2, positive(seg_num, "seg_num")
    videos = split_axis(x, 0, frames, "the batch", leading=False)
    channels = videos.sizes[axis]
    edges = [0, scaled_size(channels, shift_ratio), scaled_size(channels, 2 * shift_ratio), channels]
    parts = [
        embed(core.slice_axis(videos, axis, start, end - start), range(1, 2), [delay], [frames], [1], 0)
        for start, end, delay in zip(edges, edges[1:], (1, -1, 0), strict=False)
    ]
    return core.reshape(core.concat(parts, axis), x.sizes)


def _read_patches(
    x: Tensor, image: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> tuple[Tensor, dict[str, Sequence[int]], Shape]:
    """`x`, provided that a patch fits in the image; how the patches lie; and how many there are on each axis."""
    kernel, steps = ints_per_axis(kernel_sizes, 2, "kernel_sizes"), ints_per_axis(strides, 2, "strides")
    gaps = ints_per_axis(dilations, 2, "dilations")
    has_both_ends = isinstance(paddings, list | tuple) and len(paddings) == 4
    margins = ints_per_axis(paddings, 4 if has_both_ends else 2, "paddings", lowest=0)
    padded = [first + size + last for first, size, last in zip(margins[:2], image, margins[-2:], strict=True)]
    x, counts = count_windows(x, padded, list(map(span, kernel, gaps)), steps)
    return x, {"kernel": kernel, "before": margins[:2], "strides": steps, "dilations": gaps}, counts


@public()
@whole
def unfold(x: Tensor, kernel_sizes: Ints, strides: Ints = 1, paddings: Ints = 0, dilations: Ints = 1) -> Tensor:
    """The patches of [N, C, H, W] that a convolution would read, as the columns of [N, C * kh * kw, patches].

    Four `paddings` are those of the top, the left, the bottom and the right.
    """
    require_rank(floating(x, or_complex=True), 4)
    x, sliding, counts = _read_patches(x, x.sizes[2:], kernel_sizes, strides, paddings, dilations)
    patches = _unfold(x, size=counts, **sliding)
    return core.reshape(patches, (x.sizes[0], product(patches.sizes[1:4]), product(counts)))


@public(
    aliases={name: f"{name}s" for name in ("output_size", "kernel_size", "stride", "padding", "dilation")},
)
@whole
def fold(
    x: Tensor, output_sizes: Ints, kernel_sizes: Ints, strides: Ints = 1, paddings: Ints = 0, dilations: Ints = 1
) -> Tensor:
    """Add each column of `x` to the patch that `unfold` would take it from, in images of `output_sizes`."""
    require_rank(floating(x, or_complex=True), 3)
    image = read_sizes(output_sizes, 2, "output_sizes")
    x, sliding, counts = _read_patches(x, image, kernel_sizes, strides, paddings, dilations)
    x = shaped(x, (*x.sizes[:2], product(counts)), "x, to have a column for each patch,")
    x = split_axis(x, 1, sliding["kernel"][0] * sliding["kernel"][1], "the rows of x", leading=False)
    return _fold(core.reshape(x, (*x.sizes[:2], *sliding["kernel"], *counts)), size=image, **sliding)


@composite("unfold_patches")
def _unfold(x: Tensor, *, size: Shape, **sliding: Sequence[int]) -> Tensor:
    """[N, C, *kernel, *size]."""
    kernel, before = sliding["kernel"], tuple(sliding["before"])
    patches = windows(x, range(2, 4), kernel, size, before, sliding["strides"], sliding["dilations"])
    return core.transpose(patches, [0, 1, 3, 5, 2, 4])


@composite("fold_patches")
@widened
def _fold(patches: Tensor, *, size: Shape, **sliding: Sequence[int]) -> Tensor:
    """A scatter, since a sum of one shifted image for each tap would cost the taps times the image."""
    places, canvas = [], []
    for axis, stride, dilation in zip((0, 1), sliding["strides"], sliding["dilations"], strict=True):
        grid = patches.sizes[2:]
        places.append(core.positions(grid, axis) * dilation + core.positions(grid, 2 + axis) * stride)
        canvas.append(grid[axis] * dilation + grid[2 + axis] * stride)
    empty = core.full((*canvas, *patches.sizes[:2]), 0, patches.dtype)
    sums = core.scatter(empty, core.move_axes(patches, [0, 1], [4, 5]), *places, mode="add")
    starts = [-before for before in sliding["before"]]
    return embed(core.move_axes(sums, [2, 3], [0, 1]), range(2, 4), starts, size, [1, 1], 0)


@_unfold.vjp
def _unfold_vjp(grad: Tensor, out: Tensor, x: Tensor, *, size: Shape, **sliding: Sequence[int]) -> Gradients:
    return [_fold(grad, size=x.sizes[2:], **sliding)]


@_fold.vjp
def _fold_vjp(grad: Tensor, out: Tensor, patches: Tensor, *, size: Shape, **sliding: Sequence[int]) -> Gradients:
    return [_unfold(grad, size=patches.sizes[4:], **sliding)]


saves(_unfold, _fold)
