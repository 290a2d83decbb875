"""Matrix and vector products."""

from __future__ import annotations

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import join, max_size, min_size
from graphc.ops.api import as_axes, as_axis, as_int, public
from graphc.ops.linalg.contraction import Label, multiplied, stacked
from graphc.tracing import core
from graphc.tracing.arithmetic import promote, select
from graphc.tracing.composite import composite
from graphc.tracing.interpreter import describe
from graphc.tracing.matrices import with_sizes
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor, attach

UncheckedTensor = Tensor  # `public` leaves it to the op to refuse anything else.

_FIRST_AXIS_OF_THREE = 9  # Paddle's way of saying that `cross` was given no axis.


def _refuse(message: str, x: Tensor, y: Tensor, *hints: str) -> Exception:
    return located(ShapeError, message, f"x: {describe(x.value)}", f"y: {describe(y.value)}", *hints)


def _require_ranks(x: Tensor, y: Tensor, *ranks: int) -> None:
    if (x.ndim, y.ndim) != ranks:
        raise _refuse(f"takes tensors of ranks {ranks[0]} and {ranks[1]}, not {x.ndim} and {y.ndim}", x, y)


@composite("matmul")
def _matmul(x: Tensor, y: Tensor, *, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    if y.ndim == 2 and not transpose_x:  # Nothing to broadcast or arrange, which in eager mode costs more than this.
        return core.contract(x, core.transpose(y, [1, 0]) if transpose_y else y, 0, 1)
    left = stacked(x, *("k" if x.ndim == 1 else "km" if transpose_x else "mk"))
    right = stacked(y, *("k" if y.ndim == 1 else "nk" if transpose_y else "kn"))
    batch: list[Label] = list(range(2 - max(x.ndim, y.ndim), 0))
    labels = batch + [label for label, operand in (("m", x), ("n", y)) if operand.ndim > 1]
    return multiplied(left, right, labels, batch).arranged(labels)


@public(method=True)
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    """The matrix product over the last two axes; the others broadcast. A 1-d operand is a vector."""
    first, second = x.value.type, y.value.type
    is_plain = first.dtype is second.dtype and not (transpose_x or transpose_y) and len(second.shape) > 1
    if is_plain and first.shape[-1:] == second.shape[-2:-1]:  # The usual case of what follows.
        return _matmul(x, y)
    if not (x.ndim and y.ndim):
        raise _refuse("the operands must have at least one axis", x, y)
    columns = x.sizes[-2 if transpose_x and x.ndim > 1 else -1]
    rows, other = y.sizes[-2:][:: -1 if transpose_y else 1] if y.ndim > 1 else y.sizes * 2
    if columns != rows and isinstance(columns - rows, int):
        hints = [f"hint: y has {other} columns; did you mean transpose_y={not transpose_y}?"] * (other == columns)
        raise _refuse(f"x has {columns} columns but y has {rows} rows; they must be equal", x, y, *hints)
    flags = {"transpose_x": transpose_x, "transpose_y": transpose_y}
    x, y = promote(x, y)
    return _matmul(x, y, **{flag: True for flag, given in flags.items() if given})


@public(method=True)
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The same as `matmul`."""
    return matmul(input, mat2)


@public(method=True, aliases={"mat2": "y"})
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """[b, m, k] times [b, k, n] gives [b, m, n]. Nothing broadcasts."""
    _require_ranks(x, y, 3, 3)
    return core.contract(*promote(x, y), 1, 1)


@public(method=True)
def mv(x: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    _require_ranks(x, vec, 2, 1)
    return matmul(x, vec)


@public(method=True, aliases={"tensor": "y"})
def dot(x: Tensor, y: Tensor) -> Tensor:
    """The sum of products of two vectors, or of each pair of rows of two matrices. Nothing is conjugated."""
    if x.ndim != y.ndim or x.ndim not in (1, 2):
        raise _refuse("takes two vectors, or two matrices of one shape", x, y)
    return _dot(*promote(x, y))


@composite("dot")
def _dot(x: Tensor, y: Tensor) -> Tensor:
    # As a reduction rather than a `contract`, it fuses with what produces its operands.
    y = with_sizes(y, x.sizes, "the operands have sizes {} and {}; they must be equal")
    return core.cast(core.reduce(widen(x) * widen(y), "add", [x.ndim - 1]), x.dtype)


@public()
def vecdot(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    """The sum of `conj(x) * y` along an axis. The operands broadcast, and int32 is summed as int64."""
    x, y = (core.cast(z, DType.int64) if z.dtype is DType.int32 else z for z in promote(x, y))
    products = core.conj(widen(x)) * widen(y)
    return core.cast(core.reduce(products, "add", as_axes(as_int(axis), products.ndim)), x.dtype)


@public(method=True)
def inner(x: Tensor, y: Tensor) -> Tensor:
    """The sum of products along the last axis of both, for every pair of rows. A 0-d operand scales the other."""
    x, y = promote(x, y)
    return core.contract(x, core.move_axes(y, [y.ndim - 1], [0]), 0, 1) if x.ndim and y.ndim else x * y


@public(method=True, aliases={"vec2": "y"})
def outer(x: UncheckedTensor, y: UncheckedTensor) -> Tensor:
    """The matrix of products `x[i] * y[j]`, with both operands flattened."""
    for position, (key, operand) in enumerate((("x", x), ("y", y))):
        if not isinstance(operand, Tensor):  # Paddle's wording and class, which callers match on.
            found = f"{type(operand).__module__}.{type(operand).__name__}".removeprefix("builtins.")
            message = f"multiply(): argument {key!r} (position {position}) must be Tensor, but got {found} instead"
            raise located(ArgumentError, message)
    return _outer(*promote(x, y))


ger = outer


@composite("outer")
def _outer(x: Tensor, y: Tensor) -> Tensor:
    return core.reshape(x, [x.count, 1]) * core.reshape(y, [1, y.count])


@public(method=True)
def kron(x: Tensor, y: Tensor) -> Tensor:
    """The Kronecker product: a block of `y` for each element of `x`, scaled by it."""
    return _kron(*promote(x, y))


@composite("kron")
def _kron(x: Tensor, y: Tensor) -> Tensor:
    rank = max(x.ndim, y.ndim)
    x, y = (core.insert_axes(operand, range(rank - operand.ndim)) for operand in (x, y))
    blocks = core.insert_axes(x, range(1, 2 * rank, 2)) * core.insert_axes(y, range(0, 2 * rank, 2))
    return core.reshape(blocks, [m * n for m, n in zip(x.sizes, y.sizes, strict=True)])


@public(method=True, in_place=True, aliases={"mat1": "x", "mat2": "y"})
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """`beta * input + alpha * (x @ y)` for two matrices, with `input` broadcast to their product."""
    _require_ranks(x, y, 2, 2)
    return _added_product(input, x, y, beta, alpha)


@public(method=True, in_place=True, aliases={"batch1": "x", "batch2": "y"})
def baddbmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """`addmm` for two batches of matrices. An `input` of rank 2 has one row for each product."""
    _require_ranks(x, y, 3, 3)
    return _added_product(core.insert_axes(input, [1]) if input.ndim == 2 else input, x, y, beta, alpha)


def _added_product(input: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    if x.dtype.is_half and input.dtype is x.dtype is y.dtype:  # The product alone may overflow.
        return core.cast(_added_product(widen(input), widen(x), widen(y), beta, alpha), x.dtype)
    product = matmul(x, y) if alpha == 1 else alpha * matmul(x, y)
    addend = core.broadcast(input, product.sizes)
    if beta == 0:  # As in BLAS, even a NaN in `input` is then ignored.
        return select(core.scalar(True, DType.bool), product, addend)
    return product + (addend if beta == 1 else beta * addend)


@public(method=True)
def cross(x: Tensor, y: Tensor, axis: int | None = _FIRST_AXIS_OF_THREE) -> Tensor:
    """The cross product of the 3-vectors along `axis`; by default, along the first axis of size 3."""
    if x.ndim != y.ndim or not x.ndim:
        raise _refuse("the operands must have one shape, with an axis of size 3", x, y)
    if axis is None or as_int(axis) == _FIRST_AXIS_OF_THREE:
        sizes = [join(m, n) for m, n in zip(x.sizes, y.sizes, strict=True)]
        if 3 not in sizes:
            raise _refuse("no axis has size 3", x, y)
        axis = sizes.index(3)
    return _cross(*promote(x, y), axis=as_axis(axis, x.ndim))


@composite("cross")
def _cross(x: Tensor, y: Tensor, *, axis: int) -> Tensor:
    def components(v: Tensor) -> list[Tensor]:
        v = with_sizes(v, [*v.sizes[:axis], 3, *v.sizes[axis + 1 :]], f"axis {axis} must have size {{}}, not {{}}")
        return [core.slice_axis(widen(v), axis, i, 1) for i in range(3)]

    a, b = components(x), components(y)
    return core.cast(core.concat([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis), x.dtype)


@public(method=True)
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of a diagonal of the matrices that two axes span, `offset` above the main one."""
    if x.ndim < 2:
        raise located(ShapeError, f"needs at least two axes, but x is {x.type}")
    if x.dtype is DType.bool:
        raise located(DTypeError, "takes numbers, not bool")
    return _trace(x, offset=as_int(offset, "offset"), axes=as_axes([axis1, axis2], x.ndim))


@composite("trace")
def _trace(x: Tensor, *, offset: int, axes: tuple[int, ...]) -> Tensor:
    x, row, column = core.move_axes(x, axes, [0, 1]), max(-offset, 0), max(offset, 0)
    steps = core.iota(max_size(min_size(x.sizes[0] - row, x.sizes[1] - column), 0))
    return core.reduce(core.gather(x, steps + row, steps + column), "add", [0])


def _matmul_operator(x: Tensor | Array, y: Tensor | Array) -> Tensor:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return matmul(x, y)
    if all(isinstance(operand, Tensor | np.ndarray) for operand in (x, y)):
        return matmul(*promote(x, y))
    return NotImplemented  # type: ignore[no-any-return]


def _reflected_matmul_operator(y: Tensor, x: Tensor | Array) -> Tensor:
    return _matmul_operator(x, y)


attach("__matmul__", _matmul_operator)
attach("__rmatmul__", _reflected_matmul_operator)
