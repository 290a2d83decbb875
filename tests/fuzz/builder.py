"""The state of a random Program that is being built: its tensors, and the values that its sizes will have."""

import math
import random

import numpy as np

from fuzz.case import random_array
from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Value
from graphc.graph.sizes import as_symbol, substitute, symbols_of
from graphc.graph.types import TensorType
from graphc.tracing import core
from graphc.tracing.bind import apply, recording
from graphc.tracing.tensor import Tensor

RUNS = 3
MOST_ELEMENTS = 150_000
SMALL = [0, 1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9]
AROUND_VECTORS = [7, 8, 9, 15, 16, 17, 23, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65]
LARGE = [96, 100, 127, 128, 129, 200, 255, 256, 257, 300, 513, 1000, 1025, 2049, 4100, 20_000, 70_001]


class Unfit(Exception):
    """The step that was drawn does not fit the tensors at hand."""


def require(condition):
    if not condition:
        raise Unfit


class Builder(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.program = Program()
        self.tensors, self.variables, self.depth, self.names = [], [], 0, 0
        self.runs = [{} for _ in range(RUNS)]  # Symbol to value. For a size that depends on data, its upper bound.
        self.fed = set()
        self.extents = self.choice([SMALL, SMALL + AROUND_VECTORS, AROUND_VECTORS + LARGE, SMALL + LARGE])
        self.dynamism = self.choice([0, 0, 0.3, 0.8])
        self.fixity = self.choice([0.3, 0.5, 0.9])  # How many sources are not feeds. Work on those alone is hoisted.
        self.recency = self.choice([0.2, 0.6, 0.9])  # From bushy graphs to chains.
        self.usual_dtype = self.choice(
            [DType.float32] * 14 + [DType.float64] * 4 + [d for d in DType if not d.is_float8]
        )

    def chance(self, probability):
        return self.random() < probability

    def values_of(self, size):
        return [substitute(size, run) for run in self.runs]

    def elements(self, shape):
        return max(math.prod(max(substitute(size, run), 1) for size in shape) for run in self.runs)

    def fitting(self, shape):
        require(len(shape) <= 6 and self.elements(shape) <= MOST_ELEMENTS)
        return tuple(shape)

    def dtype(self, kinds="biufc"):
        if self.usual_dtype.kind in kinds and self.chance(0.7):
            return self.usual_dtype
        return self.choice([dtype for dtype in DType if dtype.kind in kinds])

    def new_symbol(self, values):
        size = self.program.fresh_symbol()
        self.bound(size, values)
        self.fed.add(as_symbol(size))
        return size

    def bound(self, size, values):
        for run, value in zip(self.runs, values, strict=True):
            run[as_symbol(size)] = value

    def new_sizes(self, count, beside=(), dynamic=True):
        """Sizes for `count` axes, each either an int or a tuple with an int for each run."""
        room, sizes = MOST_ELEMENTS // self.elements(beside), []
        for _ in range(count):
            options = [extent for extent in self.extents if extent <= room] or [n for n in (1, 2, 3) if n <= room]
            values = self.choices(options or [1], k=RUNS if dynamic and self.chance(self.dynamism) else 1)
            room //= max(*values, 1)
            sizes.append(values[0] if len(values) == 1 else tuple(values))
        self.shuffle(sizes)
        return sizes

    def feed(self, shape, dtype, may_broadcast=False):
        """A feed of this shape. Like users' feeds, it mostly has symbols of its own."""
        sizes = []
        for size in shape:
            if isinstance(size, tuple):
                size = self.new_symbol(size)
            elif not isinstance(size, int):
                require(symbols_of(size) <= self.fed)
                if as_symbol(size) is None or self.chance(0.7):
                    size = self.new_symbol(
                        [1 if may_broadcast and self.chance(0.1) else n for n in self.values_of(size)]
                    )
            sizes.append(size)
        return self._source(prim.data, "x", TensorType(dtype, self.fitting(sizes)))

    def _source(self, kind, prefix, type):
        self.names += 1
        with recording(self.program):
            x = apply(kind, name=f"{prefix}{self.names}", type=type)
        self.program.set_name(x.value, f"{prefix}{self.names}")
        x.value.stop_gradient = not type.dtype.is_inexact
        return x

    def fresh(self, shape, dtype, may_broadcast=False):
        """A new feed, variable or constant."""
        if not all(isinstance(size, int) for size in shape) or not self.chance(self.fixity):
            return self.feed(shape, dtype, may_broadcast)
        if self.chance(0.1):
            return core.broadcast(self.literal(dtype), self.fitting(shape))
        if self.chance(0.3):
            rng = np.random.default_rng(self.getrandbits(32))
            return core.constant(random_array(rng, self.fitting(shape), dtype))
        self.names += 1
        variable = Tensor(Value(TensorType(dtype, self.fitting(shape))))
        variable.state_name, variable.value.stop_gradient = f"w{self.names}", not dtype.is_inexact
        self.variables.append(variable)
        return variable

    def pick(self, kinds="biufc", rank=0):
        """A tensor of at least this rank, most likely a recent one, cast to one of the `kinds` if need be."""
        candidates = [x for x in self.tensors if x.ndim >= rank]
        if not candidates or self.chance(0.04):
            x = self.fresh(self.new_sizes(max(rank, self.choice([0, 1, 2, 2, 2, 3, 3, 4]))), self.dtype(kinds))
            self.tensors.append(x)
            return x
        x = candidates[-1] if self.chance(self.recency) else self.choice(candidates[-6:])
        return x if x.dtype.kind in kinds else core.cast(x, self.dtype(kinds))

    def like(self, shape, dtype):
        """A tensor of exactly this type, preferably one that exists."""
        same = [x for x in self.tensors if x.sizes == tuple(shape)]
        if same and self.chance(0.8):
            return core.cast(self.choice(same), dtype)
        return core.broadcast(self.partner(shape, dtype), shape)

    def partner(self, shape, dtype):
        """A tensor that broadcasts to `shape`."""
        fits = [
            x
            for x in self.tensors
            if x.ndim <= len(shape) and all(m in (1, n) for m, n in zip(x.sizes[::-1], shape[::-1], strict=False))
        ]
        if fits and self.chance(0.55):
            return core.cast(self.choice(fits), dtype)
        if self.chance(0.25):
            return self.literal(dtype)
        shape = shape[self.randrange(len(shape) + 1) :] if self.chance(0.3) else shape
        shape = [size if symbols_of(size) <= self.fed and self.chance(0.8) else 1 for size in shape]
        return self.fresh(shape, dtype, may_broadcast=True)

    def literal(self, dtype):
        numbers = [0, 1, 1, 2, 3] + [-1, -2] * (dtype.kind in "ifc") + [0.5, -0.0, 0.1, -0.5] * dtype.is_inexact
        return core.scalar(self.choice(numbers), dtype)

    def axes(self, x):
        return sorted(self.sample(range(x.ndim), self.choice([1, 1, self.randint(1, x.ndim)])))
