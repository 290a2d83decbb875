"""Fields: tensors as functions from a point to a scalar expression. Views of them are index arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import OpKind
from graphc.graph.sizes import Shape, Size, is_below, max_size, min_size, product
from graphc.graph.types import TensorType
from graphc.passes.plan import scalars
from graphc.passes.plan.indexing import estimate, linear, row_major, unflatten
from graphc.passes.plan.scalars import Buffer, Leaf, Scalar, multiply_add, node, storage
from graphc.passes.plan.steps import Combine, Origins, cost_of

Point: TypeAlias = Sequence[Size]

_DEPTH_OF_A_MERGE = 16


class Field(NamedTuple):
    type: TensorType
    at: Callable[[Point], Scalar]
    cost: int = 0  # Of evaluating one point.
    streams: int = 0  # How many buffers of about its own size that reads.
    depth: int = 0  # How deep `at` calls go.
    origins: Origins = frozenset()
    is_windowed: bool = False

    @property
    def shape(self) -> Shape:
        return self.type.shape


def stored(buffer: Buffer, type: TensorType, strides: Sequence[Size] | None = None) -> Field:
    steps = row_major(type.shape) if strides is None else strides
    return Field(type, lambda point: scalars.load(buffer, linear(point, steps)), cost=1, streams=1)


def uniform(value: Scalar, type: TensorType) -> Field:
    return Field(type, lambda point: value)


def derived(
    type: TensorType, at: Callable[[Point], Scalar], operands: Sequence[Field], cost: int, copies: int = 1
) -> Field:
    count, streams, depth, is_windowed = estimate(type.numel), 0, 0, False
    for x in operands:
        cost += copies * x.cost if x.type.shape or not type.shape else 0  # 0-d parts leave the loops.
        streams += copies * x.streams if x.streams and 2 * estimate(x.type.numel) > count else 0
        depth, is_windowed = max(depth, x.depth), is_windowed or x.is_windowed
    return Field(type, at, cost, streams, 1 + depth, frozenset().union(*[x.origins for x in operands]), is_windowed)


def broadcast_point(x: Field, point: Point) -> Point:
    shape = x.type.shape
    last = point[len(point) - len(shape) :]
    return [0 if size == 1 else at for size, at in zip(shape, last, strict=True)] if 1 in shape else last


def elementwise(kind: OpKind, type: TensorType, operands: Sequence[Field], attrs: dict[str, Any]) -> Field:
    dtype = storage(type.dtype)
    distinct = list({id(x): x for x in operands}.values())

    def at(point: Point) -> Scalar:
        values = {id(x): x.at(broadcast_point(x, point)) for x in distinct}
        args = tuple(values[id(x)] for x in operands)
        return args[0] if attrs and args[0].dtype is dtype else node(kind, dtype, args)  # A cast that changes nothing.

    x = derived(type, at, distinct, cost_of(kind))
    return x if type.shape else x._replace(at=uniform(at(()), type).at)  # Each use would build it again.


def _reshaped_point(point: Point, new: Shape, old: Shape) -> Point:
    """Flatten and unflatten only the groups of axes that really are regrouped."""
    result: list[Size] = []
    start = 0
    for end in range(1, len(new)):
        count = product(new[start:end])
        stop = next((k for k in range(len(result), len(old) + 1) if product(old[len(result) : k]) == count), None)
        if stop is not None:
            result += unflatten(linear(point[start:end], row_major(new[start:end])), old[len(result) : stop])
            start = end
    return result + unflatten(linear(point[start:], row_major(new[start:])), old[len(result) :])


def _window_point(point: Point, axis: int, length: int, stride: int, dilation: int) -> Point:
    return [*point[:axis], point[axis] * stride + point[axis + 1] * dilation, *point[axis + 2 :]]


# For each view: the point of the operand `x` that a point of the result shows.
VIEWS: dict[OpKind, Callable[..., Point]] = {
    prim.reshape: lambda x, point, shape: _reshaped_point(point, shape, x.shape),
    prim.transpose: lambda x, point, perm: [point[perm.index(axis)] for axis in range(len(perm))],
    prim.broadcast: lambda x, point, shape: broadcast_point(x, point),
    prim.flip: lambda x, point, axes: [x.shape[k] - 1 - at if k in axes else at for k, at in enumerate(point)],
    prim.slice_: lambda x, point, starts, shape, steps: lattice_point(point, starts, steps),
    prim.window: lambda x, point, **attrs: _window_point(point, **attrs),
}


def lattice_point(point: Point, starts: Sequence[Size], steps: Sequence[int]) -> Point:
    return [start + at * step for start, at, step in zip(starts, point, steps, strict=True)]


def view(kind: OpKind, type: TensorType, x: Field, attrs: dict[str, Any]) -> Field:
    field = derived(type, lambda point: x.at(VIEWS[kind](x, point, **attrs)), [x], 0)
    if kind is prim.reshape and not set(row_major(x.shape)) <= {type.numel, *row_major(type.shape)}:
        # Merged axes are taken apart by divisions, and each such level multiplies the length of the offsets.
        return field._replace(depth=field.depth + _DEPTH_OF_A_MERGE)
    return field._replace(is_windowed=True) if kind is prim.window else field


def indexed_point(shape: Shape, indices: Sequence[Field], point: Point) -> Point:
    """The point of a tensor that a gather reads, or a scatter writes, for a point of the other side."""
    rank = len(point) - len(shape) + len(indices)
    positions = [index.at(broadcast_point(index, point[:rank])) for index in indices]
    return [*(_clamped(position, extent) for position, extent in zip(positions, shape, strict=False)), *point[rank:]]


def _clamped(position: Scalar, extent: Size) -> Size:
    known = position.offset if position.op is Leaf.INDEX else position.detail if position.op is Leaf.CONSTANT else -1
    if extent == 1 or is_below(known, extent):
        return known if extent != 1 else 0
    if position.dtype is not DType.int64:
        position = node(prim.cast, DType.int64, (position,))
    below = node(prim.min_, DType.int64, (position, scalars.index(extent - 1)))
    return scalars.lookup(node(prim.max_, DType.int64, (below, scalars.index(0))), extent)


def gathered(type: TensorType, x: Field, indices: Sequence[Field]) -> Field:
    return derived(type, lambda point: x.at(indexed_point(x.shape, indices, point)), [x, *indices], 8)


def padded(type: TensorType, x: Field, fill: Field, starts: Shape) -> Field:
    """In one pass. `x` is not empty, so a point of the border can read its nearest element and drop it."""

    def at(point: Point) -> Scalar:
        inside, tests = list(point), []
        for axis in (axis for axis, size in enumerate(x.shape) if size != type.shape[axis]):
            position = point[axis] - starts[axis]
            inside[axis] = min_size(max_size(position, 0), x.shape[axis] - 1)
            tests.append(node(prim.eq, DType.bool, (scalars.index(position), scalars.index(inside[axis]))))
        result = x.at(inside)
        for is_inside in tests:
            result = node(prim.select, result.dtype, (is_inside, result, fill.at(())))
        return result

    return derived(type, at, [x, fill], 4)


def unrolled_reduction(type: TensorType, x: Field, mode: Combine, axes: Sequence[int], count: int) -> Field:
    """A reduction of a few elements as an elementwise expression, which can then be vectorized along any other axis."""

    def at(point: Point) -> Scalar:
        terms = []
        for position in range(count):
            kept, dropped = iter(point), iter(unflatten(position, [x.shape[axis] for axis in sorted(axes)]))
            terms.append(x.at([next(dropped if axis in axes else kept) for axis in range(x.type.rank)]))
        result = terms[0]
        for term in terms[1:]:
            is_fused = x.is_windowed and mode is Combine.ADD and term.op is prim.mul and term.dtype.is_float
            kind, operands = (multiply_add, (*term.args, result)) if is_fused else (mode.primitive, (result, term))
            result = node(kind, result.dtype, operands)
        return result

    return derived(type, at, [x], count - 1, copies=count)
