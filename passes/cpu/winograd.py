"""Choosing the convolutions that Winograd's method makes faster, while they are still whole."""

from __future__ import annotations

from typing import NamedTuple, cast

from graphc.graph.dtypes import DType
from graphc.graph.graph import Graph
from graphc.graph.nodes import Op
from graphc.graph.sizes import Shape, ceil_div, max_size
from graphc.passes.cpu.contraction import outlasts
from graphc.passes.cpu.minimal_filtering import evaluated_filters, winograd, winograd_gradient
from graphc.passes.cpu.panels import panel_width
from graphc.passes.cpu.target import as_cpu
from graphc.passes.cpu.tuning import CpuTuning
from graphc.passes.lowering.widened import narrow_dtype
from graphc.passes.plan.indexing import estimate
from graphc.passes.rewrite import rewrite
from graphc.passes.target import Target
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor

# In multiply-adds, for each number of a filter that comes from memory, is computed in the same run, or is a result.
_STREAMING, _EVALUATING, _INTERPOLATING = 17, 40, 30
_TRANSFORMING = 8  # For each number of a transformed tile, going in or coming out.
_FEWEST_TASKS = 8


class _Convolution(NamedTuple):
    """Of an image with a 3 x 3 filter: an op, its transpose, or that whose filters' gradient an op is."""

    channels: int
    filters: int
    size: Shape  # Of the result.
    before: Shape


def use_winograd(program: Graph, target: Target) -> Graph:
    tuning = as_cpu(target).tuning
    found = {op: each for op in program.block.walk() if (each := _described(op))}
    fixed = {op for op in found if outlasts(op.inputs[1], program)}
    tiles = {op: tile for op, each in found.items() if (tile := _best_tile(op, each, op in fixed, tuning))}

    def rule(op: Op, inputs: Tensors) -> Tensor | None:
        if op not in tiles:
            return None
        image = _padded(_channels_last(op, inputs[0]), found[op].before, found[op].size, tiles[op], 2)
        return (_filters_gradient if _is_gradient(op) else _convolved)(
            op, image, inputs[1], found[op], tiles[op], target
        )

    return rewrite(program, rule) if tiles and winograd.name in tuning.routines else program


def _is_gradient(op: Op) -> bool:
    return op.kind.name == "conv_weight_gradient"


def _described(op: Op) -> _Convolution | None:
    if op.kind.name not in ("conv", "conv_transpose", "conv_weight_gradient"):
        return None
    x, other, result = (value.type for value in (*op.inputs, *op.results))
    weight, last = result if _is_gradient(op) else other, op.attrs["channel_last"]
    if weight.dtype is not DType.float32 or weight.shape[2:] != (3, 3) or not isinstance(weight.numel, int):
        return None
    filters, channels = cast(tuple[int, ...], weight.shape[:2])
    size = (other.shape[1:3] if last else other.shape[2:]) if _is_gradient(op) else op.attrs["size"]
    before = op.attrs["before"]
    if op.kind.name == "conv_transpose":
        channels, filters, before = filters, channels, tuple(2 - start for start in before)
    is_dense = (op.attrs["strides"], op.attrs["dilations"], op.attrs["groups"]) == ((1, 1), (1, 1), 1)
    is_bordered = all(start in (0, 1, 2) for start in before) and 0 not in (x.numel, other.numel, result.numel)
    fills_vectors = (
        channels == x.shape[-1 if last else 1] and channels % 16 == 0 and not (_is_gradient(op) and filters % 16)
    )
    return _Convolution(channels, filters, size, before) if is_dense and is_bordered and fills_vectors else None


def _best_tile(op: Op, each: _Convolution, has_fixed_weight: bool, tuning: CpuTuning) -> int:
    """0 for the direct sum. A batch of unknown size is taken to be small, where the larger filters cost most."""
    batch, (height, width) = op.inputs[0].type.shape[0], map(estimate, each.size)
    moving = _INTERPOLATING if _is_gradient(op) else _STREAMING if has_fixed_weight else _EVALUATING
    count = batch if isinstance(batch, int) else min(estimate(batch), 2 if moving == _STREAMING else 16)
    overhead = 1.4 if _is_gradient(op) else 1.1 + _TRANSFORMING / each.channels + _TRANSFORMING / each.filters

    def cost(tile: int) -> float:
        return (tile + 2) ** 2 * (max(count * -(-height // tile) * -(-width // tile), 6) * overhead + moving)

    stays_narrow = has_fixed_weight and narrow_dtype(op.inputs[1])  # Its evaluated filters would be 8 times as large.
    if stays_narrow or min(each.channels, each.filters) < tuning.fewest_winograd_channels:
        return 0
    best = min(tuning.winograd_tiles, key=cost)
    return best if cost(best) < 9 * (count * height * width + moving) * tuning.winograd_share else 0


def _channels_last(op: Op, x: Tensor) -> Tensor:
    return x if op.attrs["channel_last"] else core.move_axes(x, [1], [3])


def _padded(x: Tensor, before: Shape, size: Shape, tile: int, border: int) -> Tensor:
    """To whole tiles."""
    sides = [ceil_div(extent, tile) * tile + border for extent in size]
    canvas = [max_size(side, start + own) for side, start, own in zip(sides, before, x.sizes[1:], strict=False)]
    x = core.pad(x, (0, *before, 0), (x.sizes[0], *canvas, x.sizes[3]))
    return core.slice_axis(core.slice_axis(x, 1, 0, sides[0]), 2, 0, sides[1])


def _convolved(op: Op, x: Tensor, weight: Tensor, each: _Convolution, tile: int, target: Target) -> Tensor:
    if op.kind.name == "conv":
        filters = core.transpose(weight, [2, 3, 1, 0])
    else:
        filters = core.transpose(core.flip(weight, [2, 3]), [2, 3, 0, 1])
    y = winograd(x, filters, evaluated_filters(filters, tile, panel_width(target, x.dtype, each.filters)), tile=tile)
    for axis, extent in enumerate((*each.size, each.filters), 1):
        y = core.slice_axis(y, axis, 0, extent)
    return y if op.attrs["channel_last"] else core.move_axes(y, [3], [1])


def _filters_gradient(op: Op, x: Tensor, grad: Tensor, each: _Convolution, tile: int, target: Target) -> Tensor:
    blocks = -(-each.channels // as_cpu(target).tuning.winograd_channels)
    parts = -(-_FEWEST_TASKS // (blocks * -(-each.filters // panel_width(target, x.dtype, each.filters))))
    grad = _padded(_channels_last(op, grad), (0, 0), each.size, tile, 0)
    terms = winograd_gradient(x, grad, tile=tile, parts=parts, size=each.size)
    return core.transpose(core.sum_to(terms, terms.sizes[1:]), [3, 2, 0, 1])
