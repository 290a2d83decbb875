"""Padding with a constant, or with the tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.graph.sizes import Shape, Size, max_size
from graphc.nn.functional.support import one_of, take
from graphc.nn.functional.windows import FORMATS, embed
from graphc.ops.api import at_most, public
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum
from graphc.tracing.composite import composite
from graphc.tracing.symbolic import as_shape
from graphc.tracing.tensor import Tensor

__all__ = ["pad", "zeropad2d"]


@public()
def pad(
    x: Tensor,
    pad: Sequence[int | Tensor] | Tensor,
    mode: str = "constant",
    value: float | Tensor = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
) -> Tensor:
    """Extend `x` by "constant" `value`, or by its own elements: "reflect", "replicate" or "circular".

    `pad` is a flat list of (before, after) pairs, where a negative amount crops. They apply from the last spatial
    axis backwards. In "constant" mode, a list that does not have one pair per spatial axis applies from the last axis
    backwards, or from the first onwards if it covers all axes and `pad_from_left_axis` is set.
    """
    one_of(mode, ("constant", "reflect", "replicate", "circular"), "mode")
    if isinstance(pad, int):
        raise located(DTypeError, f"pad must be a list of (before, after) pairs, not the number {pad}")
    amounts = as_shape(pad)
    before, after = _spread(amounts, _padded_axes(x, len(amounts), mode, data_format, pad_from_left_axis), x.ndim)
    for size, first, last in zip(x.sizes, before, after, strict=True):
        x = at_most(x, -first - last, size, "cannot crop {} elements from an axis of size {}")
        if mode != "constant" and (first, last) != (0, 0):
            x = at_most(x, 1, size, "an axis needs at least {} element to be padded with its own, but it has {}")
        if mode == "reflect" and (first, last) != (0, 0):
            x = at_most(
                x, max_size(first, last), size - 1, "cannot reflect {} elements: the axis has {} beside its edge"
            )
    if mode != "constant":
        return _pad_with_elements(x, before=before, after=after, mode=mode)
    fill = core.cast(core.reshape(value, ()), x.dtype) if isinstance(value, Tensor) else core.scalar(value, x.dtype)
    return _pad_with_constant(x, fill, before=before, after=after)


@public()
def zeropad2d(x: Tensor, padding: Sequence[int | Tensor] | Tensor, data_format: str = "NCHW") -> Tensor:
    """`pad` images with zeros, by [left, right, top, bottom]."""
    return pad(x, padding, data_format=data_format)


def _padded_axes(x: Tensor, count: int, mode: str, data_format: str | None, from_left: bool) -> Sequence[int]:
    """The axis of each pair."""
    axes = range(x.ndim - 1, -1, -1)
    if x.ndim - 2 in FORMATS and (mode != "constant" or count == 2 * (x.ndim - 2)):
        first, last = FORMATS[x.ndim - 2]
        channel_last = one_of((data_format or first).upper(), (first, last), "data_format") == last
        axes = axes[1:-1] if channel_last else axes[:-2]
    elif mode != "constant" and count:
        raise located(ArgumentError, f"mode {mode!r} needs a tensor of rank 3, 4 or 5, not {x.type}")
    elif count == 2 * x.ndim and from_left:
        axes = axes[::-1]
    if count % 2 or count > 2 * len(axes):
        raise located(ArgumentError, f"pad must hold at most {len(axes)} pairs for {x.type}, not {count} numbers")
    return axes[: count // 2]


def _spread(amounts: Sequence[Size], axes: Sequence[int], rank: int) -> tuple[Shape, Shape]:
    before, after = (dict(zip(axes, amounts[side::2], strict=True)) for side in (0, 1))
    return tuple(before.get(axis, 0) for axis in range(rank)), tuple(after.get(axis, 0) for axis in range(rank))


@composite("pad_with_constant")
def _pad_with_constant(x: Tensor, fill: Tensor, *, before: Shape, after: Shape) -> Tensor:
    sizes = [first + size + last for first, size, last in zip(before, x.sizes, after, strict=True)]
    return embed(x, range(x.ndim), before, sizes, [1] * x.ndim, fill)


@composite("pad_with_elements")
def _pad_with_elements(x: Tensor, *, before: Shape, after: Shape, mode: str) -> Tensor:
    for axis, (first, size, last) in enumerate(zip(before, x.sizes, after, strict=True)):
        if (first, last) != (0, 0):
            index = core.iota(first + size + last) - first
            if mode == "reflect":
                index = size - 1 - abs(size - 1 - abs(index))
            else:
                index = index % size if mode == "circular" else minimum(maximum(index, 0), size - 1)
            x = take(x, axis, index)
    return x
