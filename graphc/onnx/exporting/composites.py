"""The composites that ONNX has as one operator, for which runtimes have kernels. Any other case is left to the body."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op
from graphc.onnx.exporting.writer import Writer, form
from graphc.tracing.core import integer_range


def _is_single(op: Op) -> bool:
    """ONNX Runtime has most of these for float32 alone."""
    return op.inputs[0].type.dtype is DType.float32 and op.inputs[0].type.rank > 0


@form("relu")
def _relu(w: Writer, op: Op, x: str) -> str | None:
    return w("Relu", x) if _is_single(op) else None


@form("softmax", "log_softmax")
def _softmax(w: Writer, op: Op, x: str) -> str | None:
    operator = "Softmax" if op.kind.name == "softmax" else "LogSoftmax"
    return w(operator, x, axis=op.attrs["axis"]) if _is_single(op) else None


@form("layer_norm")
def _layer_norm(w: Writer, op: Op, x: str, *affine: str) -> str | None:
    first, types = op.attrs["first"], [value.type for value in op.inputs]
    if not (_is_single(op) and affine) or any(
        type != types[0]._replace(shape=types[0].shape[first:]) for type in types[1:]
    ):
        return None
    return w("LayerNormalization", x, *affine, axis=first, epsilon=float(op.attrs["epsilon"]))


def _pads(op: Op, spans: Sequence[int]) -> list[int] | None:
    """Before and after each axis, if fixed numbers give the op's size."""
    shape, before = op.inputs[0].type.shape, op.attrs["before"]
    if not _is_single(op) or not all(isinstance(start, int) and start >= 0 for start in before):
        return None
    after, sizes = [], shape[1:-1] if op.attrs["channel_last"] else shape[2:]
    for size, start, span, stride, wanted in zip(
        sizes, before, spans, op.attrs["strides"], op.attrs["size"], strict=True
    ):
        choices = (end for end in (start, *range(start + span + stride)))
        after.append(next((end for end in choices if (size + start + end - span) // stride + 1 == wanted), -1))
    return None if -1 in after else [*before, *after]


def _on_channels_first(w: Writer, op: Op, operator: str, x: str, *rest: str, **attrs: object) -> str:
    rank, strides = op.inputs[0].type.rank, op.attrs["strides"]
    if not op.attrs["channel_last"]:
        return w(operator, x, *rest, strides=strides, **attrs)
    x = w.transpose(x, [0, rank - 1, *range(1, rank - 1)])
    return w.transpose(w(operator, x, *rest, strides=strides, **attrs), [0, *range(2, rank), 1])


@form("conv")
def _conv(w: Writer, op: Op, x: str, weight: str) -> str | None:
    kernel, dilations = op.inputs[1].type.shape[2:], op.attrs["dilations"]
    pads = _pads(op, [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)])
    if pads is None:
        return None
    return _on_channels_first(w, op, "Conv", x, weight, pads=pads, dilations=dilations, group=op.attrs["groups"])


@form("max_pool", "avg_pool")
def _pool(w: Writer, op: Op, x: str) -> str | None:
    kernel = op.attrs["kernel"]
    pads = _pads(op, kernel)
    if pads is None or any(pad >= taps for pad, taps in zip(pads, kernel * 2, strict=True)):
        return None
    if op.kind.name == "max_pool":
        return _on_channels_first(w, op, "MaxPool", x, pads=pads, kernel_shape=kernel)
    counts = int(not op.attrs["exclusive"])
    return _on_channels_first(w, op, "AveragePool", x, pads=pads, kernel_shape=kernel, count_include_pad=counts)


def _linear_form(w: Writer, op: Op, operator: str, codes: DType, x: str, *parameters: str) -> str | None:
    """ONNX has a scale and a zero point of one shape, which is 0-d or a vector along an axis."""
    types = [value.type for value in op.inputs]
    axes = {axis for type in types[1:] for axis, size in enumerate(type.shape) if size != 1}
    if len(axes) > 1 or any(type.dtype.is_float and type.dtype is not DType.float32 for type in types):
        return None
    given = [*parameters, w.constant(0, codes)][:2]
    if not axes:
        return w(operator, x, *(w.reshape(p, ()) if any(type.rank for type in types[1:]) else p for p in given))
    (axis,) = axes
    vectors = (w("Expand", w.reshape(p, (-1,)), w.shape([types[0].shape[axis]])) for p in given)
    return w(operator, x, *vectors, axis=axis)


@form("quantize_linear")
def _quantize(w: Writer, op: Op, x: str, scale: str, *zero: str) -> str:
    dtype = op.attrs["dtype"]
    if dtype.itemsize == 1 and (codes := _linear_form(w, op, "QuantizeLinear", dtype, x, scale, *zero)):
        return codes
    # The body rounds by the bits of a float, which ONNX has no quick way to.
    steps = w("Round", w("Div", w.cast(x, DType.float32), w.cast(scale, DType.float32)))
    steps = w("Add", steps, w.cast(zero[0], DType.float32)) if zero else steps
    return w.cast(w("Clip", steps, *(w.constant(end, DType.float32) for end in integer_range(dtype))), dtype)


@form("dequantize_linear")
def _dequantize(w: Writer, op: Op, *operands: str) -> str | None:
    dtype = op.inputs[0].type.dtype
    is_known = dtype.itemsize == 1 or (dtype is DType.int32 and len(operands) == 2)
    return _linear_form(w, op, "DequantizeLinear", dtype, *operands) if is_known else None
