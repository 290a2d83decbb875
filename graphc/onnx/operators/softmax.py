"""Softmax and its relatives, whole or spelled out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph import primitives as prim
from graphc.graph.nodes import Op, Value
from graphc.nn import functional as F
from graphc.onnx.operators.registry import convert_each, converts
from graphc.ops import manipulation
from graphc.ops import math as ops
from graphc.ops.api import as_axis
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.bind import read
from graphc.tracing.precision import widen, widened
from graphc.tracing.tensor import Tensor


def _rowwise(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, *, axis: int, version: int) -> Tensor:
        axis = as_axis(axis, x.ndim)
        if version >= 13:
            return function(x, axis)
        return core.reshape(function(core.flatten_axes(x, range(axis, x.ndim)), axis), x.sizes)

    return convert


def _shifted(x: Tensor, axis: int) -> Tensor:
    return x - core.detach(core.reduce(x, "max", [axis], keepdim=True))


def _log_of_sum_of_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    """A term of exactly 1, as the maximum of a shifted row gives, would swallow small ones: `log1p` keeps them."""
    terms = ops.exp(x)
    ones = core.cast(x == 0, x.dtype)
    rest, count = core.reduce(terms - ones, "add", axes), core.reduce(ones, "add", axes)
    return select(count > 0, ops.log1p(rest + maximum(count - 1, 0)), ops.log(rest + count))


@widened
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = _shifted(x, axis)
    return shifted - core.insert_axes(_log_of_sum_of_exp(shifted, [axis]), [axis])


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return core.cast(core.positions(x.sizes, axis) == manipulation.argmax(x, axis, keepdim=True), x.dtype)


convert_each(
    Softmax=_rowwise(F.softmax),
    LogSoftmax=_rowwise(lambda x, axis: _log_softmax(x, axis=axis)),
    Hardmax=_rowwise(_hardmax),
)


def _origin(value: Value, *skipped: object) -> Op | None:
    """The op that computed `value`, looking through ops of the `skipped` kinds between half and single precision."""
    op = value.producer
    while op is not None and op.kind in skipped:
        operand, result = op.inputs[0].type.dtype, op.results[0].type.dtype
        if operand is not result and not (operand.is_float and (operand.is_half or result.is_half)):
            break
        op = op.inputs[0].producer
    return op


@converts("Log")
def log(x: Tensor) -> Tensor:
    """A LogSoftmax that an exporter has decomposed is as accurate as a whole one."""
    total = _origin(read(x), prim.reshape, prim.cast)
    if total is not None and total.kind is prim.reduce and total.attrs["mode"] == "add":
        terms = _origin(total.inputs[0], prim.cast)
        if terms is not None and terms.kind is prim.exp:
            result = _log_of_sum_of_exp(widen(Tensor(terms.inputs[0])), total.attrs["axes"])
            return core.reshape(core.cast(result, x.dtype), x.sizes)
    return ops.log(x)
