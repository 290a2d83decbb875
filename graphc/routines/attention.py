"""Attention and its gradient as routines, whose kernels never hold all the scores.

The scores are `where(shown, query @ key.T, 0) + bias`, which can say any scaling, masking and filling. Each weight is
multiplied by `keep`, for dropout. Those three have the scores' shape, and are rarely more than expressions.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, ShapeError
from graphc.graph.sizes import Shape, product
from graphc.graph.types import Constraints, TensorType
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.composite import routine
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients

_FEWEST_TASKS = 8  # With fewer heads than this, the gradients of the keys and values are summed in parts.


def _require(sizes: Constraints, operand: TensorType, dtype: DType, shape: Shape) -> None:
    if operand.dtype is not dtype or operand.rank != len(shape):
        raise ShapeError(f"attention needs {TensorType(dtype, shape)}, not {operand}")
    for given, expected in zip(operand.shape, shape, strict=True):
        sizes.equal(given, expected, "the sizes {} and {} meet in attention; they must be equal")


def _attention_type(
    sizes: Constraints, query: TensorType, key: TensorType, value: TensorType, *tiles: TensorType
) -> list[TensorType]:
    dtype, rows = query.dtype, query.shape[:-1]
    if dtype not in (DType.float32, DType.float64):
        raise DTypeError(f"takes float32 or float64, not {dtype.label}")
    if min(query.rank, key.rank, value.rank) < 2 or not all(
        type(x.shape[-1]) is int and x.shape[-1] for x in (query, value)
    ):
        raise ShapeError(f"takes matrices of a fixed width, not {query}, {key} and {value}")
    _require(sizes, key, dtype, (*rows[:-1], key.shape[-2], query.shape[-1]))
    _require(sizes, value, dtype, (*key.shape[:-1], value.shape[-1]))
    for tile, own in zip(tiles, (DType.bool, dtype, dtype), strict=True):
        _require(sizes, tile, own, (*rows, key.shape[-2]))
    return [TensorType(dtype, (*rows, value.shape[-1])), TensorType(dtype, rows), TensorType(dtype, rows)]


def _turned(x: Tensor) -> Tensor:
    return core.move_axes(x, [x.ndim - 1], [x.ndim - 2])


def _times(x: Tensor, y: Tensor) -> Tensor:
    return core.contract(x, y, x.ndim - 2, 1)


def _column(x: Tensor) -> Tensor:
    return core.insert_axes(x, [x.ndim])


def _scores(query: Tensor, key: Tensor, shown: Tensor, bias: Tensor) -> Tensor:
    return select(shown, _times(query, _turned(key)), 0) + bias


def _weights(scores: Tensor, peak: Tensor, total: Tensor) -> Tensor:
    return apply(prim.exp, scores - _column(core.detach(peak))) * _column(1 / total)


def _dropped(x: Tensor, keep: Tensor) -> Tensor:
    return select(keep == 0, 0, x * keep)


def _mixed(scores: Tensor, value: Tensor, keep: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    peak = core.detach(core.reduce(scores, "max", [scores.ndim - 1]))
    exponentials = apply(prim.exp, scores - _column(peak))
    total = core.reduce(exponentials, "add", [scores.ndim - 1])
    return _times(_dropped(exponentials, keep), value) / _column(select(total == 0, 1, total)), peak, total


@routine("attention", _attention_type, computed=[0, 3, 4, 5])
def attention(
    query: Tensor, key: Tensor, value: Tensor, shown: Tensor, bias: Tensor, keep: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The mixed values; each query's largest score, which has no gradient; and its sum of `exp(score - largest)`."""
    return _mixed(_scores(query, key, shown, bias), value, keep)


@routine("capped_attention", lambda sizes, *types, cap: _attention_type(sizes, *types), computed=[0, 3, 4, 5])
def capped_attention(
    query: Tensor, key: Tensor, value: Tensor, shown: Tensor, bias: Tensor, keep: Tensor, *, cap: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`attention` in which each product `x` of a query and a key becomes `cap * tanh(x / cap)`."""
    capped = apply(prim.tanh, _times(query, _turned(key)) / cap) * cap
    return _mixed(select(shown, capped, 0) + bias, value, keep)


def _gradient_type(sizes: Constraints, *operands: TensorType, parts: int) -> list[TensorType]:
    (query, key, value), (out, row, _) = operands[:3], _attention_type(sizes, *operands[:6])
    for operand, expected in zip(operands[6:], (out, row, row, row), strict=True):
        _require(sizes, operand, *expected)
    sizes.at_most(1, parts, "there must be at least {} part, not {}")
    return [query, *(TensorType(x.dtype, (parts, *x.shape)) for x in (key, value))]


def _slopes(operands: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The weights, and the gradient of the scores."""
    query, key, value, shown, bias, keep, grad, peak, total, mean = operands
    weights = _weights(_scores(query, key, shown, bias), peak, total)
    return weights, weights * (_dropped(_times(grad, _turned(value)), keep) - _column(mean))


@routine("attention_gradient", _gradient_type, computed=[0, 3, 4, 5, 6, 7, 8, 9])
def attention_gradient(*operands: Tensor, parts: int) -> tuple[Tensor, Tensor, Tensor]:
    """The gradient of the query, and `parts` terms of those of the key and the value.

    After attention's operands come the result's gradient, the two other results, and the weighted mean of the weights'
    gradients.
    """
    (query, key, _, shown, _, keep, grad), (weights, slopes) = operands[:7], _slopes(operands)
    slopes = select(shown, slopes, 0)
    for_key, for_value = (
        core.pad_axis(core.insert_axes(_times(_turned(x), y), [0]), 0, 0, parts)
        for x, y in ((slopes, query), (_dropped(weights, keep), grad))
    )
    return _times(slopes, key), for_key, for_value


@attention.vjp
def _attention_vjp(grads: list[Tensor], outs: list[Tensor], *inputs: Tensor) -> Gradients:
    (grad, _, of_total), (out, peak, total) = grads, outs
    mean = core.reduce(grad * out, "add", [out.ndim - 1]) - of_total * total
    operands = (*inputs, grad, peak, total, mean)
    heads = product(size for size in out.sizes[:-2] if isinstance(size, int))
    assert isinstance(heads, int)
    for_query, *summed = attention_gradient(*operands, parts=-(-_FEWEST_TASKS // max(heads, 1)))
    return [for_query, *(core.sum_to(x, x.sizes[1:]) for x in summed), None, lambda: _slopes(operands)[1]]
