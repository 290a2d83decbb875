"""From integer tensors to sizes: shape arithmetic is followed symbolically, and the rest is read at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import DTypeError, ShapeError, located
from graphc.graph.nodes import Literal, Value
from graphc.graph.sizes import Expr, Size, calls_in, floor_div, is_nonnegative, max_size, min_size, product, total
from graphc.graph.types import symbols_in
from graphc.tracing import core
from graphc.tracing.bind import bind, current_frame, snapshot
from graphc.tracing.composite import Composite
from graphc.tracing.device_arrays import on_host
from graphc.tracing.mode import mode
from graphc.tracing.reference import REFERENCE
from graphc.tracing.tensor import Tensor, UnknownSize
from graphc.tracing.views import reshaped

_MAX_ELEMENTS = 64
_MAX_DEPTH = 100
_MOST_CALLS = 32


def _decide(holds: bool, fails: bool) -> bool | None:
    return True if holds else False if fails else None


def _less(a: Size, b: Size) -> bool | None:
    return _decide(is_nonnegative(b - a - 1), is_nonnegative(a - b))


_ELEMENTWISE: dict[Any, Callable[..., Any]] = {
    prim.identity: lambda a: a,
    prim.detach: lambda a: a,
    prim.neg: operator.neg,
    prim.add: operator.add,
    prim.sub: operator.sub,
    prim.mul: operator.mul,
    prim.floordiv: floor_div,
    prim.mod: lambda a, b: a - b * floor_div(a, b),
    prim.max_: max_size,
    prim.min_: min_size,
    prim.lt: _less,
    prim.le: lambda a, b: _less(a, b + 1),
    prim.eq: lambda a, b: _decide(a == b, bool(_less(a, b) or _less(b, a))),
}
_MOVEMENT = (prim.reshape, prim.transpose, prim.broadcast, prim.flip, prim.slice_, prim.concat, prim.pad)


def symbolic_elements(x: Tensor) -> list[Size | None]:
    """The elements of a small integer tensor, flattened: a Size where it follows from shapes and constants."""
    if not isinstance(x.count, int):
        raise located(ShapeError, f"a tensor that stands for sizes or axes needs a fixed shape, not {x.type}")
    value = snapshot(x).value
    if isinstance(value, Value):
        elements = _evaluate(value, {}, 0)
    else:
        elements = None if x.dtype.is_inexact else on_host(value.array).astype(object)
    return [None] * x.count if elements is None else list(elements.flat)


def _evaluate(value: Value, seen: dict[Value, Array | None], depth: int) -> Array | None:
    """An object array of Size or None."""
    if value not in seen:
        count, elements = value.type.numel, None
        if isinstance(value, Literal) and not value.type.dtype.is_inexact:
            elements = on_host(value.array).astype(object)
        elif not symbols_in(value.type) and isinstance(count, int) and count <= _MAX_ELEMENTS and depth < _MAX_DEPTH:
            elements = None if value.type.dtype.is_inexact else _produce(value, seen, depth)
            elements = np.broadcast_to(np.asarray(elements, object), value.type.shape)  # type: ignore[arg-type]
        seen[value] = elements
    return seen[value]


def _produce(value: Value, seen: dict[Value, Array | None], depth: int) -> Any:
    op = value.producer
    if op is None:
        return None
    if op.kind in (prim.constant, prim.size):
        return op.attrs["value"].astype(object) if op.kind is prim.constant else op.attrs["value"]
    if op.kind is prim.iota:
        return np.arange(op.attrs["length"]).astype(object)
    found = [_evaluate(operand, seen, depth + 1) for operand in (op.inputs[:1] if op.kind is prim.check else op.inputs)]
    inputs = [array for array in found if array is not None]
    if len(inputs) < len(found):
        return None
    if isinstance(op.kind, Composite):
        body = op.kind.body([operand.type for operand in op.inputs], op.attrs)
        return _evaluate(body.results[value.index], dict(zip(body.params, inputs, strict=True)), depth + 1)
    if op.kind is prim.check or (op.kind is prim.cast and value.type.dtype in (DType.int32, DType.int64)):
        return inputs[0]
    if op.kind is prim.select:
        return np.frompyfunc(lambda c, a, b: None if c is None else a if c else b, 3, 1)(*inputs)
    if op.kind in _ELEMENTWISE:
        function = _ELEMENTWISE[op.kind]
        return np.frompyfunc(lambda *args: None if None in args else function(*args), len(inputs), 1)(*inputs)
    if op.kind in _MOVEMENT and not any(isinstance(start, Expr) for start in op.attrs.get("starts", ())):
        return REFERENCE[op.kind](*inputs, **op.attrs)
    if op.kind is prim.gather and all(isinstance(i, int) for index in inputs[1:] for i in index.flat):
        return REFERENCE[op.kind](*inputs)
    if op.kind is prim.reduce and op.attrs["mode"] in ("add", "mul") and value.type.rank == 0:
        elements = list(inputs[0].flat)
        return None if None in elements else (total if op.attrs["mode"] == "add" else product)(elements)
    return None


def as_size(size: Any) -> Size:
    """What a user may pass for one size: an int, a -1 from a static shape, or a one-element integer tensor."""
    if isinstance(size, UnknownSize):
        return size.size
    if isinstance(size, Tensor):
        if isinstance(size.count, int) and size.count != 1:
            raise located(ShapeError, f"a size must have exactly one element, but it is {size.type}")
        return as_shape(size if size.count == 1 else core.reshape(size, ()))[0]
    if isinstance(size, Expr):
        return size
    try:
        return operator.index(size)
    except TypeError:
        raise located(DTypeError, f"a size must be an integer, not {size!r}") from None


def as_shape(shape: Any) -> list[Size]:
    """What a user may pass for several sizes: a sequence of what `as_size` takes, or an integer tensor.

    An element that depends on data becomes a new run-time size, and must not be negative.
    """
    if not isinstance(shape, Tensor):
        return [as_size(size) for size in (shape if isinstance(shape, list | tuple | range | np.ndarray) else [shape])]
    if not shape.dtype.is_integer:
        raise located(DTypeError, f"sizes must be integers, not {shape.dtype.label}")
    frame, sizes = current_frame(), []
    for position, size in enumerate(symbolic_elements(shape)):
        if size is None:
            assert frame is not None
            size = frame.program.fresh_symbol()
            element = core.slice_axis(core.reshape(shape, [shape.count]), 0, position, 1) if shape.ndim else shape
            bind(prim.read_size, core.cast(core.reshape(element, ()), DType.int64), defines=(size,))
        sizes.append(size)
    return sizes


def with_plain_sizes(x: Tensor) -> Tensor:
    """`x`, with a symbol in place of each size whose formula has grown intricate: each slice may double its length.

    Only what a user builds is changed. A composite, a derivative or a pass has a location, and owes exact sizes.
    """
    intricate = [size for size in x.sizes if isinstance(size, Expr) and calls_in(size) > _MOST_CALLS]
    frame = current_frame() if intricate and mode.location is None else None
    if frame is None:
        return x
    names, shape = frame.program.named_sizes, dict[Size, Size]()
    for size in intricate:
        if (frame.block, size) not in names:
            names[frame.block, size] = frame.program.fresh_symbol()
            bind(prim.read_size, core.scalar(size, DType.int64), defines=(names[frame.block, size],))
        shape[size] = names[frame.block, size]
    return reshaped(x, [shape.get(size, size) for size in x.sizes])
