"""Complex arithmetic as real arithmetic on two tensors, the real and the imaginary parts.

A complex value remains only where it is a buffer: at sources, results and Block boundaries, and around the matrix
primitives. `to_parts` and `from_parts` reinterpret such a buffer.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import Location, ShapeError
from graphc.graph.graph import Graph
from graphc.graph.nodes import Block, Literal, Op, Value, primitive
from graphc.graph.primitives.elementwise import common_dtype
from graphc.graph.types import Constraints, TensorType
from graphc.passes.optimize.legalize.complex_formulas import FORMULAS, Parts, multiply
from graphc.passes.rewrite import rewrite
from graphc.tracing import core
from graphc.tracing.bind import apply
from graphc.tracing.control_flow import while_loop
from graphc.tracing.reference import REFERENCE
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor

# These treat the two parts alike and apart. So does `reduce` or `cumulate`, unless it multiplies.
# fmt: off
_PARTWISE = {
    prim.identity, prim.detach, prim.neg, prim.add, prim.sub, prim.select, prim.reshape, prim.transpose, prim.broadcast,
    prim.flip, prim.slice_, prim.pad, prim.window, prim.concat, prim.gather, prim.scatter, prim.reduce, prim.cumulate,
}
# fmt: on
_REPLACED = {*_PARTWISE, *FORMULAS, prim.cast, prim.complex_, prim.contract}


@primitive("to_parts", differentiable=False)
def to_parts(sizes: Constraints, x: TensorType) -> TensorType:
    """A complex tensor's memory as reals, with a last axis of (real, imaginary). Only the compiler makes these."""
    return TensorType(common_dtype("c", x).real, (*x.shape, 2))


@primitive("from_parts", differentiable=False)
def from_parts(sizes: Constraints, x: TensorType) -> TensorType:
    """The inverse of `to_parts`."""
    if x.shape[-1:] != (2,) or x.dtype not in (DType.float32, DType.float64):
        raise ShapeError(f"{x} does not hold pairs of float32 or float64")
    return TensorType(x.dtype.complex, x.shape[:-1])


def _joined(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs).view(np.result_type(pairs.dtype, np.complex64))[..., 0]


REFERENCE[to_parts] = lambda x: np.stack([x.real, x.imag], -1)
REFERENCE[from_parts] = _joined


def split_complex(program: Graph) -> Graph:
    result = rewrite(program, _Splitting().replace)
    _name_literals(result.block, list(result.updates.values()))
    for op in result.block.walk():
        for block in op.blocks:
            _name_literals(block)
    return result


def _name_literals(block: Block, updates: Sequence[Value] = ()) -> None:
    """Replace each complex literal by a `constant` op at the start of the Block."""
    used = dict.fromkeys([*(value for op in block.ops for value in op.inputs), *block.results, *updates])
    constants = {
        value: Op(prim.constant, (), {"value": value.array}, (), Location("<literal>", 0, ""))
        for value in used
        if isinstance(value, Literal) and value.type.dtype.is_complex
    }
    if constants:
        edit.replace_uses(block, {value: block.append(op, [value.type])[0] for value, op in constants.items()})
        edit.insert_after(block, {None: list(constants.values())})


class _Splitting:
    def __init__(self) -> None:
        self.known: dict[Value | EagerValue, Parts] = {}

    def replace(self, op: Op, inputs: list[Tensor]) -> Tensor | None:
        if op.kind not in _REPLACED or not any(value.type.dtype.is_complex for value in (*op.inputs, *op.results)):
            return None
        result, type = self.compute(op, inputs), op.results[0].type
        if isinstance(result, Tensor):
            return result
        parts = Parts(*(core.broadcast(part, type.shape) for part in result))
        # Dead code, unless something needs the value as a buffer.
        whole = apply(from_parts, core.concat([core.insert_axes(part, [type.rank]) for part in parts], type.rank))
        self.known[whole.value] = parts
        return whole

    def compute(self, op: Op, inputs: list[Tensor]) -> Tensor | Parts:
        dtype = op.results[0].type.dtype
        if op.kind is prim.complex_:
            return Parts(*(core.cast(x, dtype.real) for x in inputs))
        if op.kind is prim.cast and not inputs[0].dtype.is_complex:
            return Parts(core.cast(inputs[0], dtype.real), core.scalar(0, dtype.real))
        operands = [self.parts(x) if x.dtype.is_complex else Parts(x, x) for x in inputs]
        x = operands[0]
        if op.kind is prim.cast:
            return _cast(x, dtype)
        if op.kind is prim.contract:
            return multiply(x, operands[1], lambda a, b: apply(prim.contract, a, b, **op.attrs))
        if op.attrs.get("mode") == "mul":
            return _product(x, op.attrs["axes"]) if op.kind is prim.reduce else _running_product(x, op.attrs["axis"])
        if op.kind in FORMULAS:
            return FORMULAS[op.kind](*operands)
        return Parts(*(apply(op.kind, *alike, **op.attrs) for alike in zip(*operands, strict=True)))

    def parts(self, x: Tensor) -> Parts:
        if x.is_eager:
            return Parts(core.scalar(x.array.real, x.dtype.real), core.scalar(x.array.imag, x.dtype.real))
        if x.value not in self.known:
            pairs = apply(to_parts, x)
            self.known[x.value] = Parts(*(core.reshape(core.slice_axis(pairs, x.ndim, i, 1), x.sizes) for i in (0, 1)))
        return self.known[x.value]


def _cast(x: Parts, dtype: DType) -> Tensor | Parts:
    if dtype is DType.bool:
        return (x.real != 0) | (x.imag != 0)
    return Parts(*(core.cast(part, dtype.real) for part in x)) if dtype.is_complex else core.cast(x.real, dtype)


def _prefix_products(x: Parts) -> list[Tensor]:
    """The products of the first 0, 1, ..., n rows, in float64. Polar form would need no loop, but rounds i * i."""
    count = x.real.sizes[0] + 1

    def step(carries: list[Tensor]) -> list[Tensor]:
        index, *rows = carries
        so_far, factor = (Parts(*(core.gather(part, i) for part in rows)) for i in (index - 1, index))
        product = multiply(so_far, factor)
        return [index + 1, *(core.scatter(old, new, index, mode="set") for old, new in zip(rows, product, strict=True))]

    rows = [core.pad_axis(core.cast(x[i], DType.float64), 0, 1, count, fill=one) for i, one in enumerate((1, 0))]
    return while_loop(lambda carries: carries[0] < count, step, [core.full((), 2, DType.int64), *rows])[1:]


def _product(x: Parts, axes: Sequence[int]) -> Parts:
    flat = [core.flatten_axes(part, axes) for part in x]
    prefixes = _prefix_products(Parts(*(core.move_axes(part, [part.ndim - 1], [0]) for part in flat)))
    last = [core.slice_axis(part, 0, part.sizes[0] - 1, 1) for part in prefixes]
    return Parts(*(core.cast(core.reshape(part, part.sizes[1:]), x.real.dtype) for part in last))


def _running_product(x: Parts, axis: int) -> Parts:
    prefixes = _prefix_products(Parts(*(core.move_axes(part, [axis], [0]) for part in x)))
    rows = [core.slice_axis(part, 0, 1, x.real.sizes[axis]) for part in prefixes]
    return Parts(*(core.cast(core.move_axes(part, [0], [axis]), x.real.dtype) for part in rows))
