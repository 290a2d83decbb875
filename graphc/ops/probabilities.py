"""The functions from logits to probabilities. They are Tensor methods, so they load before `graphc.nn` does."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DTypeLike, as_dtype
from graphc.ops.api import as_axis, public
from graphc.tracing import core
from graphc.tracing.arithmetic import inexact
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widened
from graphc.tracing.tape import saves
from graphc.tracing.tensor import Tensor
from graphc.transforms.derivatives import Gradients


@public(method=True, in_place=True)
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _sigmoid(inexact(x))


@composite("sigmoid")
@widened
def _sigmoid(x: Tensor) -> Tensor:
    return 1 / (1 + apply(prim.exp, -x))


@_sigmoid.vjp
@widened
def _sigmoid_vjp(grad: Tensor, out: Tensor, x: Tensor) -> Gradients:
    return [grad * core.conj(out * (1 - out))]


def _logits(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    return floating(x if dtype is None else core.cast(x, as_dtype(dtype)))


def _over(x: Tensor, mode: str, axis: int) -> Tensor:
    return core.reduce(x, mode, [axis], keepdim=True) if x.ndim else x


def shifted_exponentials(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """`x - max(x)`, its exponential, and the sum of that. All that build on softmax share these ops, through CSE."""
    shifted = x - _over(x, "max", axis)
    exponentials = apply(prim.exp, shifted)
    return shifted, exponentials, _over(exponentials, "add", axis)


@public(method=True)
def softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None) -> Tensor:
    """`exp(x)` scaled to sum to 1 along `axis`, without overflow. `x` is first cast to `dtype`."""
    return _softmax(_logits(x, dtype), axis=as_axis(axis, x.ndim))


@composite("softmax")
@widened
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    _, exponentials, total = shifted_exponentials(x, axis)
    return exponentials * (1 / total)


@_softmax.vjp
@widened
def _softmax_vjp(grad: Tensor, out: Tensor, x: Tensor, *, axis: int) -> Gradients:
    return [out * (grad - _over(grad * out, "add", axis))]


@public()
def log_softmax(x: Tensor, axis: int = -1, dtype: DTypeLike | None = None) -> Tensor:
    """`log(softmax(x))`, without overflow or underflow. `x` is first cast to `dtype`."""
    return _log_softmax(_logits(x, dtype), axis=as_axis(axis, x.ndim))


@composite("log_softmax")
@widened
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted, _, total = shifted_exponentials(x, axis)
    return shifted - apply(prim.log, total)


@_log_softmax.vjp
@widened
def _log_softmax_vjp(grad: Tensor, out: Tensor, x: Tensor, *, axis: int) -> Gradients:
    return [grad - apply(prim.exp, out) * _over(grad, "add", axis)]


saves(_sigmoid, _softmax, _log_softmax, results=True)
