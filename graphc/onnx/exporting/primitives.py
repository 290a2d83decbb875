"""The ONNX form of each primitive that has one, which covers every composite without a form of its own."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op
from graphc.graph.sizes import Shape, max_size, product
from graphc.onnx.exporting.writer import FORMS, Writer, form
from graphc.tracing.random_bits import RNG_STATE

_SAME_NAME = "neg abs floor round sqrt exp log sin cos tanh erf add sub mul div pow"
_ON_BOOLS = {"max": "Or", "min": "And", "not": "Not", "and": "And", "or": "Or", "xor": "Xor"}
_COMPARISONS = {"eq": "Equal", "lt": "Less", "le": "LessOrEqual"}
_REDUCTIONS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}

FORMS.update(dict.fromkeys(_SAME_NAME.split(), lambda w, op, *inputs: w(op.kind.name.title(), *inputs)))
FORMS.update(dict.fromkeys(("identity", "detach", "anew", "assign"), lambda w, op, x, *_: x))
FORMS.update(
    {
        "data": lambda w, op: op.attrs["name"],
        "constant": lambda w, op: w.stored(op.attrs["value"], "constant"),
        "size": lambda w, op: w.scalar(op.attrs["value"]),
        "iota": lambda w, op: w("Range", w.scalar(0), w.scalar(op.attrs["length"]), w.scalar(1)),
        "cast": lambda w, op, x: w.cast(x, op.attrs["dtype"]),
        "reshape": lambda w, op, x: w.reshape(x, op.attrs["shape"]),
        "transpose": lambda w, op, x: w.transpose(x, op.attrs["perm"]),
        "concat": lambda w, op, *parts: w("Concat", *parts, axis=op.attrs["axis"]),
        "custom_gradient": lambda w, op, *inputs: inputs[: op.attrs["outputs"]],
    }
)


def _dtype(op: Op) -> DType:
    return op.inputs[0].type.dtype


def _as_numbers(w: Writer, dtype: DType, *inputs: str) -> Sequence[str]:
    return [w.cast(x, DType.int32) for x in inputs] if dtype is DType.bool else inputs


@form("state")
def _state(w: Writer, op: Op) -> str:
    name = op.attrs["name"]
    if name == RNG_STATE:
        return w.lacks("random numbers")
    if name in w.supplied:
        return w.constant(w.supplied[name](), op.results[0].type.dtype)
    return w.stored(w.weights[name], name)


@form(*_ON_BOOLS)
def _logical(w: Writer, op: Op, *inputs: str) -> str:
    name = op.kind.name
    on_numbers = name.title() if name in ("max", "min") else f"Bitwise{name.title()}"
    return w(_ON_BOOLS[name] if _dtype(op) is DType.bool else on_numbers, *inputs)


@form(*_COMPARISONS)
def _compare(w: Writer, op: Op, x: str, y: str) -> str:
    return w(_COMPARISONS[op.kind.name], *_as_numbers(w, _dtype(op), x, y))


@form("select")
def _select(w: Writer, op: Op, condition: str, x: str, y: str) -> str:
    if op.results[0].type.dtype is DType.bool:  # ONNX Runtime has no Where for these.
        return w("Or", w("And", condition, x), w("And", w("Not", condition), y))
    return w("Where", condition, x, y)


@form("expm1")
def _expm1(w: Writer, op: Op, x: str) -> str:
    """exp(x) - 1 would lose a small x."""
    half, one = (w.constant(number, _dtype(op)) for number in (0.5, 1))
    return w("Mul", w("Tanh", w("Mul", x, half)), w("Add", w("Exp", x), one))


@form("log1p")
def _log1p(w: Writer, op: Op, x: str) -> str:
    """The rounding error of 1 + x cancels in log(1 + x) / ((1 + x) - 1)."""
    one, infinity = (w.constant(number, _dtype(op)) for number in (1, math.inf))
    whole = w("Add", x, one)
    corrected = w("Mul", w("Log", whole), w("Div", x, w("Sub", whole, one)))
    return w("Where", w("Or", w("Equal", whole, one), w("Equal", x, infinity)), x, corrected)


@form("atan2")
def _atan2(w: Writer, op: Op, y: str, x: str) -> str:
    zero, one, pi = (w.constant(number, _dtype(op)) for number in (0, 1, math.pi))

    def with_sign_of(z: str, number: str) -> str:
        return w("Where", w("Less", w("Add", z, w("Div", one, z)), zero), w("Neg", number), number)  # Of -0.0 too.

    rise, run = w("Abs", y), w("Abs", x)
    slope = w("Where", w("Equal", rise, run), w("Sign", rise), w("Div", rise, run))  # 0/0 and inf/inf.
    angle = w("Atan", slope)
    return with_sign_of(y, w("Where", w("Less", with_sign_of(x, one), zero), w("Sub", pi, angle), angle))


@form("floordiv", "mod")
def _divide(w: Writer, op: Op, x: str, y: str) -> str:
    zero, one = (w.constant(number, _dtype(op)) for number in (0, 1))
    if _dtype(op).is_float:
        rest = w("Mod", x, y, fmod=1)
        is_across = w("And", w("Not", w("Equal", rest, zero)), w("Xor", w("Less", rest, zero), w("Less", y, zero)))
        return w("Where", is_across, w("Add", rest, y), rest)
    is_zero = w.cast(w("Equal", y, zero), _dtype(op))  # A runtime may trap there.
    divisor = w("Add", y, is_zero)
    return (
        w("Mod", x, divisor) if op.kind.name == "mod" else w("Mul", w.floor_divide(x, divisor), w("Sub", one, is_zero))
    )


@form("broadcast")
def _broadcast(w: Writer, op: Op, x: str) -> str:
    shape = op.attrs["shape"]
    if 0 in shape:  # ONNX Runtime takes expanding 1 to 0 for no change.
        return w.reshape(w.constant([], _dtype(op)), shape)
    return w("Expand", x, w.shape(shape))


@form("flip")
def _flip(w: Writer, op: Op, x: str) -> str:
    return flipped(w, x, op.attrs["axes"])


def flipped(w: Writer, x: str, axes: Sequence[int]) -> str:
    back, end = (w.constant([number] * len(axes)) for number in (-1, np.iinfo(np.int64).min))
    return w("Slice", x, back, end, w.constant(axes), back) if axes else x


@form("slice")
def _slice(w: Writer, op: Op, x: str) -> str:
    starts, shape, steps = (op.attrs[key] for key in ("starts", "shape", "steps"))
    ends = [start + size * step for start, size, step in zip(starts, shape, steps, strict=True)]
    return (
        w("Slice", x, w.shape(starts), w.shape(ends), w.constant(range(len(shape))), w.constant(steps)) if shape else x
    )


@form("pad")
def _pad(w: Writer, op: Op, x: str, fill: str) -> str:
    starts, shape, steps = (op.attrs[key] for key in ("starts", "shape", "steps"))
    sizes = op.inputs[0].type.shape
    if 0 in sizes:
        return w("Expand", fill, w.shape(shape))
    if set(steps) - {1}:  # Each element gets an axis of its own to be padded along.
        after = [amount for step in steps for amount in (0, step - 1)]
        x = w.reshape(x, tuple(size for own in sizes for size in (own, 1)))
        sizes = tuple(own * step for own, step in zip(sizes, steps, strict=True))
        x = w.reshape(w("Pad", x, w.constant([0] * len(after) + after), fill), sizes)
    rest = [max_size(whole - start - own, 0) for whole, start, own in zip(shape, starts, sizes, strict=True)]
    if not shape:
        return x
    padded = w("Pad", x, w.shape([*(max_size(start, 0) for start in starts), *rest]), fill)
    is_exact = all(
        start + own + more == whole for start, own, more, whole in zip(starts, sizes, rest, shape, strict=True)
    )
    return padded if is_exact else w("Slice", padded, w.constant([0] * len(shape)), w.shape(shape))


@form("window")
def _window(w: Writer, op: Op, x: str) -> str:
    axis, length, stride, dilation = (op.attrs[key] for key in ("axis", "length", "stride", "dilation"))
    count = op.results[0].type.shape[axis]
    starts = w.reshape(w("Range", w.scalar(0), w.scalar(count * stride), w.scalar(stride)), (count, 1))
    return w("Gather", x, w("Add", starts, w.constant(np.arange(length) * dilation)), axis=axis)


def _flat_index(w: Writer, shape: Shape, indices: Sequence[str]) -> str:
    """Into the leading axes taken as one, with each index clamped to its own."""
    terms = []
    for axis, index in enumerate(indices):
        clamped = w("Max", w("Min", w.cast(index, DType.int64), w.scalar(shape[axis] - 1)), w.scalar(0))
        stride = product(shape[axis + 1 : len(indices)])
        terms.append(clamped if stride == 1 else w("Mul", clamped, w.scalar(stride)))
    return functools.reduce(functools.partial(w, "Add"), terms)


@form("gather")
def _gather(w: Writer, op: Op, x: str, *indices: str) -> str:
    shape, count = op.inputs[0].type.shape, len(indices)
    rows = x if count == 1 else w.reshape(x, (product(shape[:count]), *shape[count:]))
    return w("Gather", rows, _flat_index(w, shape, indices))


@form("scatter")
def _scatter(w: Writer, op: Op, x: str, updates: str, *indices: str) -> str:
    """ONNX Runtime's ScatterND takes repeated indices in any order."""
    shape, given, mode = op.inputs[0].type.shape, op.inputs[1].type.shape, op.attrs["mode"]
    width, count = product(shape[len(indices) :]), product(given[: len(given) - len(shape) + len(indices)])
    places = w("Expand", w.reshape(_flat_index(w, shape, indices), (count, 1)), w.shape((count, width)))
    rows, updates = w.reshape(x, (product(shape[: len(indices)]), width)), w.reshape(updates, (count, width))
    return w.reshape(w("ScatterElements", rows, places, updates, reduction="none" if mode == "set" else mode), shape)


@form("reduce")
def _reduce(w: Writer, op: Op, x: str) -> str:
    mode, axes, dtype = op.attrs["mode"], op.attrs["axes"], _dtype(op)
    if not axes:
        return x
    result = w(_REDUCTIONS[mode], *_as_numbers(w, dtype, x), w.constant(axes), keepdims=0)
    if dtype.is_float and mode in ("max", "min"):  # ONNX leaves open whether a NaN wins.
        nans = w("ReduceSum", w("Where", w("IsNaN", x), x, w.constant(0, dtype)), w.constant(axes), keepdims=0)
        return w("Add", result, nans)
    return w("Greater", result, w.constant(0, DType.int32)) if dtype is DType.bool else result


@form("cumulate")
def _cumulate(w: Writer, op: Op, x: str) -> str | None:
    return w("CumSum", x, w.constant(op.attrs["axis"])) if op.attrs["mode"] == "add" else None


@form("argsort")
def _argsort(w: Writer, op: Op, x: str) -> str:
    length = w.size(op.inputs[0].type.shape[-1])
    return w.several(2, "TopK", *_as_numbers(w, _dtype(op), x), length, largest=0)[1]


@form("contract")
def _contract(w: Writer, op: Op, x: str, y: str) -> str:
    (left, right), batch, depth = (value.type.shape for value in op.inputs), op.attrs["batch"], op.attrs["depth"]
    if depth == 1 and len(right) == batch + 2 and (len(left) == batch + 2 or (not batch and len(left) > 1)):
        return w("MatMul", x, y)
    outer, summed = (product(left[:batch]),) * bool(batch), product(right[batch : batch + depth])
    x = w.reshape(x, (*outer, product(left[batch : len(left) - depth]), summed))
    y = w.reshape(y, (*outer, summed, product(right[batch + depth :])))
    return w.reshape(w("MatMul", x, y), op.results[0].type.shape)
