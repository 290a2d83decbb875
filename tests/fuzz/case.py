"""A case: a Program, the sizes of each of its runs, and a seed from which all data follows."""

import zlib
from typing import NamedTuple

import numpy as np

from graphc.framework.program import Program
from graphc.graph import primitives as prim
from graphc.graph.sizes import as_symbol, substitute, symbol

SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1e-40, 3e38, -1e30, 65504.0]


class Case(NamedTuple):
    program: Program  # Its Block's results are the fetches.
    runs: list[dict[str, int]]  # The value of each symbol of the feeds. The runs share one Scope and one workspace.
    seed: int = 0

    def arrays(self, kind, run):
        sizes = {as_symbol(symbol(name)): size for name, size in self.runs[run].items()}
        arrays = {}
        for op in self.program.block.ops:
            if op.kind is kind:
                name, type = op.attrs["name"], op.attrs["type"]
                rng = np.random.default_rng([self.seed, run, zlib.crc32(name.encode())])
                arrays[name] = random_array(rng, [substitute(size, sizes) for size in type.shape], type.dtype)
        return arrays

    def feed(self, run):
        return self.arrays(prim.data, run)

    def initial_state(self):
        return self.arrays(prim.state, 0)

    def __str__(self):
        return f"# runs = {self.runs}, seed = {self.seed}\n{self.program.to_text()}"


def random_array(rng, shape, dtype):
    """Mostly small multiples of 1/2, whose sums and products are exact, so that one wrong element shows."""
    style = rng.random()
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < style)
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        array = np.asarray(rng.integers(max(limits.min, -4), 9, shape), dtype.numpy)
        if style < 0.15:
            array = np.asarray(rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True))
        special = np.array([limits.min, limits.max, 0, limits.max - 1], dtype.numpy)
    else:
        parts = rng.integers(-4, 5, [2, *shape]) / 2 if style < 0.7 else rng.standard_normal([2, *shape])
        array = np.asarray(parts[0] + 1j * parts[1] if dtype.is_complex else parts[0]).astype(dtype.numpy)
        with np.errstate(over="ignore"):
            special = np.array([0.0] if dtype.is_complex else SPECIAL).astype(dtype.numpy)
    if array.size and rng.random() < 0.12:
        array.flat[rng.integers(0, array.size, 3)] = rng.choice(special, 3)
    return array
