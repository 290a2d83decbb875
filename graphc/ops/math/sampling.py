"""Random tensors. In a Program each op draws anew on every run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, DTypeLike
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Shape, Size, product
from graphc.ops.api import as_int, public
from graphc.ops.manipulation.arguments import cast_counts
from graphc.ops.math.common import (
    as_scalar,
    dtype_or,
    factory,
    formula_dtype,
    formula_operand,
    known,
    within_range,
)
from graphc.tracing import core, random_arrays
from graphc.tracing.arithmetic import inexact, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.random_arrays import in_pieces, is_drawn_in_numpy
from graphc.tracing.random_bits import Generator, drawing_from, next_key, random_bits, random_unit
from graphc.tracing.random_bits import seed as manual_seed
from graphc.tracing.symbolic import as_shape, as_size
from graphc.tracing.tensor import IntsLike, Operand, Tensor

# fmt: off
__all__ = [
    "Generator", "bernoulli", "get_rng_state", "manual_seed", "multinomial", "normal", "rand", "rand_like", "randint",
    "randint_like", "randn", "randn_like", "randperm", "set_rng_state", "standard_normal", "uniform",
]
# fmt: on

_MAX_CATEGORY_BITS = 32


def get_rng_state(device: object = None) -> list[int]:
    """The state of eager mode's random numbers. A Program's is in its Scope, and `static.save` stores it."""
    return [Generator(device).get_state()]


def set_rng_state(state_list: Sequence[int], device: object = None) -> None:
    """Continue the random numbers from what `get_rng_state` returned."""
    if not isinstance(state_list, list | tuple) or len(state_list) != 1:
        raise located(ArgumentError, f"takes the list that get_rng_state returns, not {state_list!r}")
    Generator(device).set_state(as_int(state_list[0], "the state"))


def _inexact_dtype(dtype: DTypeLike | None) -> DType:
    chosen = dtype_or(dtype)
    if not chosen.is_inexact:
        raise located(DTypeError, f"draws floating-point or complex numbers, not {chosen.label}")
    return chosen


@factory(size="shape")
def uniform(
    shape: IntsLike, dtype: DTypeLike | None = None, min: Operand = 0.0, max: Operand = 1.0, seed: int = 0
) -> Tensor:
    """Uniform numbers in [min, max). A `seed` other than 0 gives the same numbers on every call."""
    chosen = _inexact_dtype(dtype)
    low, high = (as_scalar(bound, formula_dtype(chosen).real, "a bound") for bound in (min, max))
    if not all(map(math.isfinite, known(low, high) or ())):
        raise located(ArgumentError, f"min is {min} and max is {max}; both must be finite as {low.dtype.label}")
    with drawing_from(seed and as_int(seed, "seed")):
        return _uniform(next_key(), low, high, shape=tuple(as_shape(shape)), dtype=chosen)


@composite("uniform")
def _uniform(key: Tensor, low: Tensor, high: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    if is_drawn_in_numpy(shape) and not dtype.is_complex:
        number, bounds = key.array.item(), (low.array, high.array)
        return core.constant(in_pieces(shape, dtype, lambda part: random_arrays.uniform(number, part, *bounds, dtype)))

    def part(key: Tensor) -> Tensor:
        unit = random_unit(key, shape=shape, dtype=low.dtype)
        scale = select(abs(high - low) == math.inf, 2.0, core.scalar(1, low.dtype))  # Half the span cannot overflow.
        drawn = core.cast((low / scale + (high / scale - low / scale) * unit) * scale, dtype.real)
        return select(drawn == core.cast(high, dtype.real), core.cast(low, dtype.real), drawn)  # It rounded up.

    return core.detach(apply(prim.complex_, part(key), part(~key)) if dtype.is_complex else part(key))


@factory(loose_sizes=True, size="shape")
def rand(shape: IntsLike, dtype: DTypeLike | None = None) -> Tensor:
    """Uniform numbers in [0, 1)."""
    return uniform(shape, dtype)


@factory()
def rand_like(input: Tensor, *, dtype: DTypeLike | None = None) -> Tensor:
    """Uniform numbers in [0, 1), in the shape and, by default, the dtype of `input`."""
    return uniform(input.sizes, dtype_or(dtype, input.dtype))


@factory(size="shape")
def standard_normal(shape: IntsLike, dtype: DTypeLike | None = None) -> Tensor:
    """Normal numbers of mean 0 and variance 1."""
    return _standard_normal(next_key(), shape=tuple(as_shape(shape)), dtype=_inexact_dtype(dtype))


@composite("standard_normal")
def _standard_normal(key: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    if is_drawn_in_numpy(shape) and not dtype.is_complex:
        number, wide = key.array.item(), formula_dtype(dtype)
        return core.constant(in_pieces(shape, dtype, lambda part: random_arrays.standard_normal(number, part, wide)))
    # The Box-Muller transform. A complex number spreads its variance over both parts.
    u, v = (random_unit(k, shape=shape, dtype=formula_dtype(dtype).real) for k in (key, ~key))
    radius = apply(prim.sqrt, apply(prim.log, 1 - u) * (-1 if dtype.is_complex else -2))
    angle = v * (2 * math.pi)
    real = radius * apply(prim.cos, angle)
    return apply(prim.complex_, real, radius * apply(prim.sin, angle)) if dtype.is_complex else core.cast(real, dtype)


@factory(loose_sizes=True, size="shape")
def randn(shape: IntsLike, dtype: DTypeLike | None = None) -> Tensor:
    """The same as `standard_normal`."""
    return standard_normal(shape, dtype)


@factory()
def randn_like(x: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """Standard normal numbers in the shape and, by default, the dtype of `x`."""
    return standard_normal(x.sizes, dtype_or(dtype, x.dtype))


@public(aliases={"size": "shape"})
def normal(mean: Operand = 0.0, std: Operand = 1.0, shape: IntsLike | None = None) -> Tensor:
    """Normal numbers. If `mean` or `std` is a tensor, it gives the shape and each element's parameter."""
    tensors = [parameter for parameter in (mean, std) if isinstance(parameter, Tensor)]
    if tensors:
        like = inexact(tensors[0])
        if isinstance(std, Tensor):
            std = core.cast(core.reshape(std, like.sizes) if std.count == like.count else std, like.dtype.real)
        return mean + std * standard_normal(like.sizes, like.dtype)  # type: ignore[return-value]
    if shape is None:
        raise located(DTypeError, "needs a shape when mean and std are both numbers")
    dtype = dtype_or(None).complex if isinstance(mean, complex) else dtype_or(None)
    return standard_normal(shape, dtype) * std + mean


@public(aliases={"size": "shape"})
def randint(low: int = 0, high: int | None = None, shape: IntsLike = (1,), dtype: DTypeLike | None = None) -> Tensor:
    """Uniform integers in [low, high), or in [0, low) if `high` is left out."""
    low, high = (0, low) if high is None else (low, high)
    first, end = as_scalar(low, DType.int64, "low"), as_scalar(high, DType.int64, "high")
    message, bounds = "low is {} and high is {}; low must be less", known(first, end)
    if bounds is None:
        end = core.check(end, end <= first, "value", message, first, end)
    elif bounds[1] <= bounds[0]:
        raise located(ArgumentError, message.format(*bounds))
    chosen = dtype_or(dtype, DType.int64)
    ends: Any = bounds or (first, end)
    first = within_range(first, ends[0], ends[1] - 1, chosen)
    return _randint(next_key(), first, end, shape=tuple(as_shape(shape)), dtype=chosen)


@composite("randint")
def _randint(key: Tensor, low: Tensor, high: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    offsets = apply(prim.mod, random_bits(key, shape=shape), core.cast(high - low, DType.uint64))
    return core.cast(low + core.cast(offsets, DType.int64), dtype)


@public()
def randint_like(x: Tensor, low: int = 0, high: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`randint` in the shape and, by default, the dtype of `x`."""
    return randint(low, high, x.sizes, dtype_or(dtype, x.dtype))


@factory()
def randperm(n: int, dtype: DTypeLike = "int64") -> Tensor:
    """The integers from 0 to `n - 1` in random order."""
    order = apply(prim.argsort, random_bits(next_key(), shape=(as_size(n),)))
    return cast_counts(order, order.count - 1, dtype_or(dtype, DType.int64))


@public()
def bernoulli(x: Tensor, p: float | None = None) -> Tensor:
    """1 with the probability that each element of `x` gives, else 0. `p` stands in for all the elements."""
    return _bernoulli(next_key(), x if p is None else core.full(x.sizes, p, x.dtype))


@composite("bernoulli")
def _bernoulli(key: Tensor, x: Tensor) -> Tensor:
    chance = formula_operand(x)
    invalid = core.reduce(~((chance >= 0) & (chance <= 1)), "max")
    chance = core.check(chance, invalid, "index", "a probability must be between 0 and 1")
    return core.cast(random_unit(key, shape=x.sizes, dtype=chance.dtype) < chance, x.dtype)


@public(method=True)
def multinomial(x: Tensor, num_samples: int = 1, replacement: bool = False) -> Tensor:
    """Indices into the last axis of a vector or matrix, drawn in proportion to its non-negative weights."""
    if x.ndim not in (1, 2):
        raise located(ShapeError, f"takes a vector or a matrix of weights, not {x.type}")
    count = as_size(num_samples)
    if isinstance(count, int) and count < 1:
        raise located(ArgumentError, f"num_samples must be at least 1, not {count}")
    return _multinomial(next_key(), x, count=count, replacement=bool(replacement))


@composite("multinomial")
def _multinomial(key: Tensor, x: Tensor, *, count: Size, replacement: bool) -> Tensor:
    weights = core.reshape(core.cast(core.detach(x), DType.float64), (product(x.sizes[:-1]), x.sizes[-1]))
    invalid = core.reduce(~((weights >= 0) & (weights < math.inf)), "max")
    weights = core.check(weights, invalid, "value", "a weight is negative, infinite or NaN")
    fewest = core.reduce(core.reduce(core.cast(weights > 0, DType.int64), "add", [1]), "min")
    needed = 1 if replacement else count
    message = "a row has {} positive weights, but needs at least {}"
    weights = core.check(weights, fewest < needed, "value", message, fewest, needed)
    if replacement:
        drawn = _invert_distribution(key, weights, count)
    else:  # Each category waits an exponential time at the rate of its weight; the first to arrive are drawn.
        waits = -apply(prim.log1p, -random_unit(key, shape=weights.sizes, dtype=DType.float64))
        drawn = core.slice_axis(apply(prim.argsort, select(weights > 0, waits / weights, math.nan)), 1, 0, count)
    return core.reshape(drawn, (*x.sizes[:-1], count))


def _invert_distribution(key: Tensor, weights: Tensor, count: Size) -> Tensor:
    """Search the running sums, bit by bit, for the first that exceeds a uniform fraction of the total."""
    rows, categories = weights.sizes
    sums = core.cumulate(weights, "add", 1)
    targets = random_unit(key, shape=(rows, count), dtype=DType.float64) * core.reduce(sums, "max", [1], True)
    row, found = core.positions((rows, count), 0), core.full((rows, count), 0, DType.int64)
    for bit in reversed(range(categories.bit_length() if isinstance(categories, int) else _MAX_CATEGORY_BITS)):
        further = minimum(found + 2**bit, categories)
        found = select(core.gather(sums, row, further - 1) <= targets, further, found)
    return found
