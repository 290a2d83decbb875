"""The counter-based random number generator.

The state is one uint64. Each random op takes it as its key and advances it; element `i` of the op is then a hash of
the key and `i` (SplitMix64). So eager and compiled code draw the same numbers, on any number of threads.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np

from graphc.graph.dtypes import Array, DType
from graphc.graph.sizes import Shape, product
from graphc.tracing import core, random_arrays
from graphc.tracing.bind import eagerly, rebind, snapshot
from graphc.tracing.composite import composite
from graphc.tracing.mode import Settings, using
from graphc.tracing.places import as_place
from graphc.tracing.random_arrays import GOLDEN_GAMMA, in_pieces, is_drawn_in_numpy
from graphc.tracing.tape import EagerValue
from graphc.tracing.tensor import Tensor
from graphc.tracing.variable_names import RNG_STATE as RNG_STATE
from graphc.utils.signals import Step

# Eager mode's generator. A Scope starts its own from it, whenever it has none or `seed` was called since.
generator = Tensor(EagerValue(np.array(int.from_bytes(os.urandom(8)), np.uint64)))
generator.state_name = RNG_STATE
seeding = [object()]  # Its item is replaced by each call of `seed`.
latest_seed: list[int | None] = [None]


def seed(seed: int) -> Generator:
    """Restart the random numbers of eager mode and of every Scope."""
    with eagerly():
        restart(core.scalar(state_after(seed), DType.uint64))
    latest_seed[0] = int(seed)
    return Generator()


def state_after(seed: int) -> int:
    with eagerly():
        return int(_mix(core.scalar(int(seed) % 2**64, DType.uint64)).host_array)


class Generator:
    """The source of random numbers. As in Paddle, every one of these is the same one, which `seed` restarts."""

    def __init__(self, device: object = None) -> None:
        as_place(device)

    def manual_seed(self, number: int) -> Generator:
        """The same as `seed`."""
        return seed(number)

    def seed(self) -> int:
        """Restart from a seed that the operating system draws, and return that."""
        seed(number := int.from_bytes(os.urandom(8)))
        return number

    def initial_seed(self) -> int:
        """The latest seed. If there has been none, it is what `seed()` gives now."""
        return self.seed() if latest_seed[0] is None else latest_seed[0]

    def get_state(self) -> int:
        """Where eager mode's random numbers have got to."""
        return int(generator.array)

    def set_state(self, state: int) -> None:
        """Continue from what `get_state` returned."""
        restart(core.scalar(state, DType.uint64))


class ProgramSeed:
    """A Program's `random_seed`. Its clones share the object, so that a Scope takes it once for all of them."""

    def __init__(self, number: int) -> None:
        self.number = number

    def state(self, initializes: bool) -> Array:
        """A startup Program and a main one often have the same seed, and must not draw the same numbers."""
        with eagerly():
            return _mix(core.scalar((2 * self.number + initializes) % 2**64, DType.uint64)).array


def restart(state: Tensor) -> None:
    """Continue from this concrete state, in eager mode and in every Scope."""
    with eagerly(), using(grad_enabled=False):
        rebind(generator, state)
    seeding[0] = object()


class _OwnSeed(Settings):
    keys: Iterator[int] | None = None


_own_seed = _OwnSeed()


def drawing_from(seed: int | None) -> AbstractContextManager[None]:
    """The random ops of a `with` block give the same numbers each time, unless `seed` is 0 or None."""
    return _own_seed.using(keys=itertools.count(seed, GOLDEN_GAMMA) if seed else _own_seed.keys)


def next_key() -> Tensor:
    """The key for one random op. Composites take it as an operand, since they may not touch state."""
    if _own_seed.keys is not None:
        return core.scalar(next(_own_seed.keys) % 2**64, DType.uint64)
    key = snapshot(generator)
    rebind(generator, key + GOLDEN_GAMMA)
    return key


def _mix(bits: Tensor) -> Tensor:
    for shift, factor in random_arrays.MIXING_ROUNDS:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> random_arrays.LAST_SHIFT)


@composite("random_bits")
def random_bits(key: Tensor, *, shape: Shape) -> Tensor:
    """Independent, uniform uint64."""
    if is_drawn_in_numpy(shape):
        number = key.array.item()
        return core.constant(in_pieces(shape, DType.uint64, lambda part: random_arrays.leading_bits(number, part, 64)))
    counter = core.cast(core.reshape(core.iota(product(shape)), shape), DType.uint64)
    return _mix(_mix(key) + counter * GOLDEN_GAMMA)


@composite("random_unit")
def random_unit(key: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
    """Independent, uniform numbers in [0, 1), with as many random bits as the dtype's significand has."""
    if is_drawn_in_numpy(shape):
        number = key.array.item()
        return core.constant(in_pieces(shape, dtype, lambda part: random_arrays.unit(number, part, dtype)))
    precision = random_arrays.PRECISIONS[dtype]
    whole = core.cast(random_bits(key, shape=shape) >> (64 - precision), DType.int64 if precision > 31 else DType.int32)
    return core.cast(core.cast(whole, DType.float64 if precision > 31 else DType.float32) * 2.0**-precision, dtype)


def fork_generator() -> tuple[Array, Step]:
    """The state for a Scope to start from, and what makes eager mode jump elsewhere, so that no two draw alike."""
    with eagerly():
        return generator.array, functools.partial(setattr, generator, "value", _mix(generator + 1).value)
