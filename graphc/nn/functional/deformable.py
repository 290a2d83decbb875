"""Convolution whose taps are moved by learnt offsets."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Shape, Size, product
from graphc.nn.functional.conv import add_bias, read_geometry, with_channels
from graphc.nn.functional.support import require_rank, shaped
from graphc.nn.functional.windows import Ints, count_windows
from graphc.ops.api import public
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widened
from graphc.tracing.tensor import Tensor


@public()
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """A convolution whose taps read between pixels.

    For each deformable group and tap, `offset` has a channel of shifts down and one across, and `mask` one of factors.
    """
    require_rank(floating(x), 4)
    geometry, paddings, spans = read_geometry(x, weight, stride, padding, dilation, groups, False)
    x = with_channels(x, weight.sizes[1] * groups, False)
    if deformable_groups < 1 or x.sizes[1] % deformable_groups != 0:
        raise located(
            ArgumentError, f"{x.sizes[1]} channels cannot be split into {deformable_groups} deformable groups"
        )
    padded = [size + extra for size, extra in zip(x.sizes[2:], paddings, strict=True)]
    x, counts = count_windows(x, padded, spans, geometry["strides"])
    taps = deformable_groups * product(weight.sizes[2:])
    offset = shaped(floating(offset, "offset"), (x.sizes[0], 2 * taps, *counts), "offset")
    masks = [] if mask is None else [shaped(floating(mask, "mask"), (x.sizes[0], taps, *counts), "mask")]
    sliding = {"before": geometry["before"], "strides": geometry["strides"], "dilations": geometry["dilations"]}
    y = deform_conv(x, weight, offset, *masks, groups=groups, offset_groups=deformable_groups, **sliding)  # type: ignore[arg-type]
    return add_bias(y, bias, False)


@composite("deform_conv")
@widened
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    *mask: Tensor,
    before: Shape,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    groups: int,
    offset_groups: int,
) -> Tensor:
    """Over any number of spatial axes, with the channels first."""
    (batch, channels), kernel, counts, rank = x.sizes[:2], weight.sizes[2:], offsets.sizes[2:], x.ndim - 2
    grid = (batch, offset_groups, *kernel, *counts)
    shifts = core.reshape(offsets, (batch, offset_groups, product(kernel), rank, *counts))
    neighbours = []
    for axis, size in enumerate(x.sizes[2:]):
        start = core.positions(grid, 2 + rank + axis) * strides[axis] - before[axis]
        regular = core.cast(start + core.positions(grid, 2 + axis) * dilations[axis], x.dtype)
        shift = core.cast(core.reshape(core.slice_axis(shifts, 3, axis, 1), grid), x.dtype)
        # As in Paddle, a tap on the padding next to the image has no slope. A new layer's taps all lie on whole pixels.
        at = regular + shift
        neighbours.append(either_side(select(at == -1, -2, at), size))
    planes = core.reshape(x, (batch, offset_groups, channels // offset_groups, *x.sizes[2:]))
    pixels, images = core.move_axes(planes, [2], [x.ndim]), (core.positions(grid, 0), core.positions(grid, 1))
    samples = core.scalar(0, x.dtype)
    for corner in itertools.product(*neighbours):
        share = math.prod([part for _, part in corner] + [core.reshape(factor, grid) for factor in mask], start=1.0)
        read = core.gather(pixels, *images, *(place for place, _ in corner))
        samples = samples + read * core.insert_axes(core.cast(share, x.dtype), [len(grid)])  # type: ignore[arg-type]
    depth = channels // groups * product(kernel)
    patches = core.reshape(core.move_axes(samples, [len(grid)], [2]), (batch, groups, depth, product(counts)))
    y = matmul(core.reshape(weight, (groups, weight.sizes[0] // groups, depth)), patches)
    return core.reshape(y, (batch, weight.sizes[0], *counts))


def either_side(at: Tensor, size: Size) -> Sequence[tuple[Tensor, Tensor]]:
    """The two positions around `at`, each with its share. One outside the image has none."""
    low = core.detach(apply(prim.floor, at))
    found = []
    for place, share in ((low, 1 - (at - low)), (low + 1, at - low)):
        inside = (place >= 0) & (place < size)
        found.append((core.cast(select(inside, place, 0), DType.int64), share * core.cast(inside, at.dtype)))
    return found
