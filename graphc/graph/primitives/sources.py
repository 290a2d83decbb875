"""Primitives through which tensors and sizes enter a Program."""

from __future__ import annotations

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ShapeError
from graphc.graph.nodes import primitive
from graphc.graph.sizes import Shape, Size
from graphc.graph.types import Constraints, TensorType

INDEX = TensorType(DType.int64, ())


def valid_shape(sizes: Constraints, shape: Shape) -> Shape:
    for size in shape:
        sizes.at_most(0, size, "a size must be at least {}, but it is {}")
        if type(size) is int and size >= 2**63:
            raise ShapeError(f"the size {size} does not fit in int64")
    return shape


@primitive("data", differentiable=False)
def data(sizes: Constraints, *, name: str, type: TensorType, labels: tuple[str, ...] = ()) -> TensorType:
    """A feed. A symbol in its shape takes the value of that size of the fed array.

    Sizes of feeds that have the same label, other than "", are likely to be equal. That decides only what is compiled.
    """
    return TensorType(type.dtype, valid_shape(sizes, type.shape))


@primitive("state", differentiable=False)
def state(sizes: Constraints, *, name: str, type: TensorType) -> TensorType:
    """A variable of the Scope, as it is when the run starts."""
    if not all(isinstance(size, int) for size in type.shape):
        raise ShapeError(f"the variable {name!r} needs a fixed shape, not {type}")
    return TensorType(type.dtype, valid_shape(sizes, type.shape))


@primitive("constant", differentiable=False)
def constant(sizes: Constraints, *, value: Array) -> TensorType:
    return TensorType.of(value)


@primitive("pooled", differentiable=False)
def pooled(sizes: Constraints, *, index: int, type: TensorType) -> TensorType:
    """A large constant that compiled code receives by pointer. Only the compiler makes these."""
    return type


@primitive("size", differentiable=False)
def size(sizes: Constraints, *, value: Size) -> TensorType:
    """A symbolic size as a tensor."""
    return INDEX


@primitive("iota", differentiable=False)
def iota(sizes: Constraints, *, length: Size) -> TensorType:
    return TensorType(DType.int64, valid_shape(sizes, (length,)))


@primitive("read_size", differentiable=False)
def read_size(sizes: Constraints, x: TensorType, *, defines: Shape) -> list[TensorType]:
    """Give a symbol the value of a computed integer, which must not be negative."""
    if x != INDEX or len(defines) != 1:
        raise ShapeError(f"one size is read from a tensor of type {INDEX}, not {x}")
    return []
