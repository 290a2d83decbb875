"""Putting the maxima of a pooling back where they came from."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.sizes import Shape, max_size, product
from graphc.nn.functional.support import one_of, shaped
from graphc.nn.functional.windows import FORMATS, Ints, ints_per_axis, read_format, read_sizes
from graphc.ops.api import at_most, checked_index, public
from graphc.tracing import core
from graphc.tracing.composite import composite
from graphc.tracing.tensor import Tensor

__all__ = ["max_unpool1d", "max_unpool2d", "max_unpool3d"]


def _unpool(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    data_format: str,
    output_size: Sequence[int | Tensor] | None,
    rank: int,
) -> Tensor:
    read_format(x, one_of(data_format, FORMATS[rank][:1], "data_format"), rank)
    kernel, margins = ints_per_axis(kernel_size, rank, "kernel_size"), ints_per_axis(padding, rank, "padding", lowest=0)
    strides = kernel if stride is None else ints_per_axis(stride, rank, "stride")
    usual = tuple((n - 1) * s + k - 2 * m for n, s, k, m in zip(x.sizes[2:], strides, kernel, margins, strict=True))
    if isinstance(output_size, list | tuple) and len(output_size) == x.ndim:
        output_size = output_size[2:]
    size = usual if output_size is None else read_sizes(output_size, rank, "output_size")
    for given, expected, step in zip(size, usual, strides, strict=True):
        x = at_most(x, max_size(expected - step + 1, 0), given, "the result must have a size of at least {}, not {}")
        x = at_most(x, given, expected + step - 1, "output_size is {}, but can be at most {}")
    return _max_unpool(x, checked_index(shaped(indices, x.sizes, "indices"), product(size), negative=False), size=size)


@composite("max_unpool")
def _max_unpool(x: Tensor, indices: Tensor, *, size: Shape) -> Tensor:
    planes = core.positions(x.sizes, 0), core.positions(x.sizes, 1)
    flat = core.scatter(core.full((*x.sizes[:2], product(size)), 0, x.dtype), x, *planes, indices, mode="set")
    return core.reshape(flat, (*x.sizes[:2], *size))


@public()
def max_unpool1d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCL",
    output_size: Sequence[int | Tensor] | None = None,
) -> Tensor:
    """`max_unpool2d` along the last axis of [N, C, L]."""
    return _unpool(x, indices, kernel_size, stride, padding, data_format, output_size, 1)


@public()
def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int | Tensor] | None = None,
) -> Tensor:
    """Images of zeros with each element of `x` at its place in `indices`, which is the mask of a `max_pool2d`.

    Several sizes pool to that of `x`. The result has the smallest, unless `output_size` names another.
    """
    return _unpool(x, indices, kernel_size, stride, padding, data_format, output_size, 2)


@public()
def max_unpool3d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCDHW",
    output_size: Sequence[int | Tensor] | None = None,
) -> Tensor:
    """`max_unpool2d` for volumes, [N, C, D, H, W]."""
    return _unpool(x, indices, kernel_size, stride, padding, data_format, output_size, 3)
