"""What the functions of this package share: argument checks, and a few small tensor helpers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, TypeVar, cast

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Shape, Size, product
from graphc.ops.api import as_int, at_most
from graphc.tracing import core
from graphc.tracing.composite import composite
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

ANY_FORMAT = ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC")
REDUCTIONS = ("mean", "sum", "none")

Op = TypeVar("Op", bound=Callable[..., Any])


def pytorch_order(position: int, telling: type | UnionType, *names: str) -> Callable[[Op], Op]:
    """Let an op take `names` from `position` on, as PyTorch's does, when the argument there has a `telling` type."""

    def decorate(op: Op) -> Op:
        @functools.wraps(op)
        def _call(*args: Any, **kwargs: Any) -> Any:
            if position < len(args) <= position + len(names) and isinstance(args[position], telling):
                return op(*args[:position], **dict(zip(names, args[position:], strict=False)), **kwargs)
            return op(*args, **kwargs)

        return cast(Op, _call)

    return decorate


def as_float(number: Any, what: str) -> float:
    if isinstance(number, str | complex) or not hasattr(number, "__float__"):
        raise located(DTypeError, f"{what} must be a real number, not {number!r}")
    return float(number)


def positive(number: Any, what: str) -> int:
    if (whole := as_int(number, what)) < 1:
        raise located(ArgumentError, f"{what} must be at least 1, not {whole}")
    return whole


def scaled_size(size: Size, factor: float) -> Size:
    """`floor(size * factor)`. A fraction keeps the size an expression, and 10 * 0.7 at 7."""
    from fractions import Fraction  # Slow to import.

    ratio = Fraction(float(factor)).limit_denominator(1_000_000)
    return size * ratio.numerator // ratio.denominator


def one_of(value: Any, options: Sequence[str], what: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise located(ArgumentError, f"{what} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def require_rank(x: Tensor, rank: int, what: str = "x") -> None:
    if x.ndim != rank:
        raise located(ShapeError, f"{what} must have rank {rank}, but it is {x.type}")


def channel_axis(x: Tensor, data_format: str) -> int:
    if floating(x).ndim < 2:
        raise located(ShapeError, f"x needs a batch axis and a channel axis, but it is {x.type}")
    return 1 if one_of(data_format, ANY_FORMAT, "data_format")[1] == "C" else x.ndim - 1


def shaped(x: Tensor, shape: Sequence[Size], what: str) -> Tensor:
    """`x`, which must have this shape. Unlike broadcasting, it takes no size of 1 for another."""
    if x.ndim != len(shape) or any(a != b and isinstance(a - b, int) for a, b in zip(x.sizes, shape, strict=True)):
        raise located(ShapeError, f"{what} must have the shape {list(shape)}, but it is {x.type}")
    return x if x.sizes == tuple(shape) else _check_shape(x, shape=tuple(shape), what=what)


@composite("check_shape")
def _check_shape(x: Tensor, *, shape: Shape, what: str) -> Tensor:
    for given, wanted in zip(x.sizes, shape, strict=True):
        if given != wanted:
            differs = core.scalar(given - wanted, DType.int64) != 0
            x = core.check(x, differs, "shape", f"{what} has a size of {{}} where {{}} is needed", given, wanted)
    return core.broadcast(x, shape)  # Unlike a reshape, it tells shape inference which sizes are equal.


def split_axis(x: Tensor, axis: int, factor: int, what: str, leading: bool = True) -> Tensor:
    """Make two axes of one, which `factor` must divide. That is the size of the first if `leading`, else the second."""
    size = x.sizes[axis]
    known = f", {size}," if isinstance(size, int) else ""
    x = at_most(x, size % factor, 0, f"{what}{known} must be a multiple of {factor}, but {{}} is left over, not {{}}")
    pair = (factor, size // factor) if leading else (size // factor, factor)
    return core.reshape(x, (*x.sizes[:axis], *pair, *x.sizes[axis + 1 :]))


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """View a tensor so that it broadcasts against one of this rank, with its first axis at `axis`."""
    return core.reshape(vector, (*vector.sizes, *[1] * (rank - axis - vector.ndim)))


def mean(x: Tensor, axes: Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    count = x.count if axes is None else product(x.sizes[axis] for axis in axes)
    return core.reduce(x, "add", axes, keepdim) / count


def take(x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Replace `axis` by the axes of `index`, which is clamped into range."""
    rows = core.gather(core.move_axes(x, [axis], [0]), index)
    return core.move_axes(rows, range(index.ndim), range(axis, axis + index.ndim))


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if one_of(reduction, REDUCTIONS, "reduction") == "none":
        return losses
    total = mean(widen(losses)) if reduction == "mean" else core.reduce(widen(losses), "add")
    return core.cast(total, losses.dtype)
