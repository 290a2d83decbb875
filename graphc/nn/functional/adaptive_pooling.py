"""Pooling to a given size, over cells whose bounds follow from it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Shape, Size, ceil_div, max_size
from graphc.nn.functional.maxima import first_max, first_position, numbered
from graphc.nn.functional.support import along, as_float, mean, take
from graphc.nn.functional.windows import (
    FORMATS,
    Ints,
    ints_per_axis,
    is_channel_last,
    read_sizes,
    spatial_axes,
    spatial_sizes,
)
from graphc.ops.api import at_most, public
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.composite import composite, whole
from graphc.tracing.precision import widened
from graphc.tracing.random_bits import next_key, random_unit
from graphc.tracing.tensor import Tensor

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
]

OutputSize: TypeAlias = "int | Sequence[int | Tensor | None] | Tensor"

_MASK_ALIAS = {"return_indices": "return_mask"}


def _read_cells(x: Tensor, output_size: Any, channel_last: bool) -> tuple[Tensor, Shape]:
    """`x`, provided that no cell is empty, and the number of cells on each axis."""
    sizes = spatial_sizes(x, channel_last)
    if isinstance(output_size, list | tuple) and len(output_size) == len(sizes):
        output_size = [size if item is None else item for item, size in zip(output_size, sizes, strict=True)]
    counts = read_sizes(output_size, len(sizes), "output_size")
    for count in counts:
        x = at_most(x, 0, count, "output_size must be at least {}, not {}")
    return x, counts


def _is_even(size: Size, count: Size) -> bool:
    return count == 0 or size % count == 0


def _even_cells(x: Tensor, axis: int, count: Size) -> Tensor:
    x, length = (core.slice_axis(x, axis, 0, 0), 1) if count == 0 else (x, x.sizes[axis] // count)
    return core.reshape(x, (*x.sizes[:axis], count, length, *x.sizes[axis + 1 :]))


def _adaptive_bounds(size: Size, count: Size) -> tuple[Tensor, Tensor, Size]:
    """Each cell's start `floor(i * size / count)` and end `ceil((i + 1) * size / count)`, and a bound on its length."""
    cells = core.insert_axes(core.iota(count), [1])
    return cells * size // count, ((cells + 1) * size + (count - 1)) // count, ceil_div(size, count) + 1


def _adaptive_mean(x: Tensor, axis: int, count: Size) -> Tensor:
    if _is_even(x.sizes[axis], count):
        return mean(_even_cells(x, axis, count), [axis + 1])
    starts, ends, longest = _adaptive_bounds(x.sizes[axis], count)
    index = starts + core.iota(longest)
    cell_sums = core.reduce(select(along(index < ends, axis, x.ndim + 1), take(x, axis, index), 0), "add", [axis + 1])
    return cell_sums / along(core.cast(core.reshape(ends - starts, [count]), x.dtype), axis, x.ndim)


@composite("adaptive_avg_pool")
@widened
def adaptive_avg_pool(x: Tensor, *, size: Shape, channel_last: bool) -> Tensor:
    counts = dict(zip(spatial_axes(x, channel_last), size, strict=True))
    if single := [axis for axis, count in counts.items() if count == 1 != x.sizes[axis]]:  # In one pass.
        x = mean(x, single, keepdim=True)
    for axis, count in counts.items():
        x = x if count == x.sizes[axis] else _adaptive_mean(x, axis, count)
    return x


@whole
def _means(x: Tensor, output_size: OutputSize, data_format: str, rank: int) -> Tensor:
    channel_last = is_channel_last(x, data_format, rank)
    x, size = _read_cells(x, output_size, channel_last)
    return adaptive_avg_pool(x, size=size, channel_last=channel_last)


@public()
def adaptive_avg_pool1d(x: Tensor, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` along the last axis of [N, C, L]."""
    return _means(x, output_size, "NCL", 1)


@public()
def adaptive_avg_pool2d(x: Tensor, output_size: OutputSize, data_format: str = "NCHW") -> Tensor:
    """The mean of each cell of a grid of `output_size`. None keeps an axis as it is."""
    return _means(x, output_size, data_format, 2)


@public()
def adaptive_avg_pool3d(x: Tensor, output_size: OutputSize, data_format: str = "NCDHW") -> Tensor:
    """`adaptive_avg_pool2d` for volumes, in "NCDHW" or "NDHWC"."""
    return _means(x, output_size, data_format, 3)


def _cell_maxima(
    x: Tensor, cells: Sequence[tuple[Tensor, Tensor, Size] | Size], with_mask: bool
) -> Tensor | tuple[Tensor, Tensor]:
    """Each spatial axis has its cells' bounds, or the number of equal ones. A short cell repeats its last element."""

    def spread(image: Tensor) -> Tensor:
        for axis, bounds in reversed(list(enumerate(cells, 2))):
            if isinstance(bounds, tuple):
                starts, ends, longest = bounds
                image = take(image, axis, minimum(starts + core.iota(longest), ends - 1))
            else:
                image = _even_cells(image, axis, bounds)
        return image

    elements, axes = spread(x), tuple(range(3, 2 + 2 * len(cells), 2))
    largest = first_max(elements, axes=axes)
    if not with_mask:
        return largest
    return largest, first_position(elements, largest, spread(numbered(x.sizes, range(2, x.ndim))), axes)


@composite("adaptive_max_pool")
def _adaptive_max_pool(x: Tensor, *, size: Shape, with_mask: bool) -> Tensor | tuple[Tensor, Tensor]:
    axes = zip(x.sizes[2:], size, strict=True)
    return _cell_maxima(
        x, [count if _is_even(n, count) else _adaptive_bounds(n, count) for n, count in axes], with_mask
    )


def _read_max_cells(x: Tensor, output_size: OutputSize, rank: int) -> tuple[Tensor, Shape]:
    x, counts = _read_cells(x, output_size, is_channel_last(x, FORMATS[rank][0], rank))
    for size in x.sizes[2:]:
        x = at_most(x, 1, size, "the image must have a size of at least {}, not {}")
    return x, counts


@whole
def _maxima(x: Tensor, output_size: OutputSize, return_mask: bool, rank: int) -> Tensor | tuple[Tensor, Tensor]:
    x, size = _read_max_cells(x, output_size, rank)
    return _adaptive_max_pool(x, size=size, with_mask=bool(return_mask))


@public(aliases=_MASK_ALIAS)
def adaptive_max_pool1d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """`adaptive_max_pool2d` along the last axis of [N, C, L]."""
    return _maxima(x, output_size, return_mask, 1)


@public(aliases=_MASK_ALIAS)
def adaptive_max_pool2d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """The maximum of each cell of a grid of `output_size` over [N, C, H, W]. `return_mask` is as in `max_pool2d`."""
    return _maxima(x, output_size, return_mask, 2)


@public(aliases=_MASK_ALIAS)
def adaptive_max_pool3d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """`adaptive_max_pool2d` for volumes, [N, C, D, H, W]."""
    return _maxima(x, output_size, return_mask, 3)


def _fractional_bounds(size: Size, count: Size, kernel: int, u: Tensor) -> tuple[Tensor, Tensor, Size]:
    """Cell `i` starts at `floor((i + u) * step) - floor(u * step)`. Without a kernel, it ends where the next starts."""
    steps = core.scalar(max_size(count - 1, 1) if kernel else count, u.dtype)
    step, shortest = core.scalar(size - kernel, u.dtype) / steps, size // count
    if not kernel:  # Only so small an offset keeps the first and the last cell within one element of the others.
        u = u * minimum((shortest + 2) / step - 1, (size + 1 - shortest) / step - (steps - 1))
    cells = core.cast(core.insert_axes(core.iota(count), [1]), u.dtype)
    starts, nexts = (
        core.cast((i + u) * step, DType.int64) - core.cast(u * step, DType.int64) for i in (cells, cells + 1)
    )
    return starts, minimum(starts + kernel if kernel else nexts, size), kernel or shortest + 2


@composite("fractional_max_pool")
def _fractional_max_pool(
    x: Tensor, u: Tensor, *, size: Shape, kernel: tuple[int, ...], with_mask: bool
) -> Tensor | tuple[Tensor, Tensor]:
    return _cell_maxima(
        x, [_fractional_bounds(*axis, u) for axis in zip(x.sizes[2:], size, kernel, strict=True)], with_mask
    )


def _fractional_maxima(
    x: Tensor, output_size: OutputSize, kernel_size: Ints | None, random_u: float | None, return_mask: bool, rank: int
) -> Tensor | tuple[Tensor, Tensor]:
    x, size = _read_max_cells(x, output_size, rank)
    kernel = (0,) * rank if kernel_size is None else ints_per_axis(kernel_size, rank, "kernel_size", lowest=0)
    for given, count, length in zip(x.sizes[2:], size, kernel, strict=True):
        x = at_most(x, 1, count, "output_size must be at least {}, not {}")
        x = at_most(x, max_size(count, length), given, "output_size or kernel_size is {}, above the image's size {}")
    if random_u is None:
        u = random_unit(next_key(), shape=(), dtype=DType.float32)
    elif 0 < as_float(random_u, "random_u") < 1:
        u = core.scalar(random_u, DType.float32)
    else:
        raise located(ArgumentError, f"random_u must lie strictly between 0 and 1, not {random_u}")
    return _fractional_max_pool(x, u, size=size, kernel=kernel, with_mask=bool(return_mask))


@public()
def fractional_max_pool2d(
    x: Tensor,
    output_size: OutputSize,
    kernel_size: Ints | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The maxima of `output_size` unevenly spaced cells over [N, C, H, W], which overlap only with a `kernel_size`.

    `random_u`, in (0, 1), fixes their places. Without it, each call draws them anew.
    """
    return _fractional_maxima(x, output_size, kernel_size, random_u, return_mask, 2)


@public()
def fractional_max_pool3d(
    x: Tensor,
    output_size: OutputSize,
    kernel_size: Ints | None = None,
    random_u: float | None = None,
    return_mask: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`fractional_max_pool2d` for volumes, [N, C, D, H, W]."""
    return _fractional_maxima(x, output_size, kernel_size, random_u, return_mask, 3)
