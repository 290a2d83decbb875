"""Membership, and the tuples that can be drawn from vectors."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.graph.sizes import Size, max_size, product
from graphc.ops.api import public
from graphc.ops.manipulation.arguments import as_tensors, flat
from graphc.ops.manipulation.ordering import searchsorted, sort
from graphc.ops.manipulation.positions import runs
from graphc.tracing import core
from graphc.tracing.arithmetic import widest
from graphc.tracing.tensor import Tensor


@public(method=True, aliases={"elements": "x", "test_elements": "test_x"})
def isin(x: Tensor, test_x: Tensor, assume_unique: bool = False, invert: bool = False) -> Tensor:
    """Whether each element of `x` equals one of `test_x`, or with `invert` none. `assume_unique` changes nothing."""
    dtype = widest(x.dtype, test_x.dtype)
    wanted, held = core.cast(core.detach(x), dtype), sort(core.cast(core.detach(flat(test_x)), dtype))
    places = searchsorted(held, wanted)
    found = (places < held.count) & (core.gather(core.pad_axis(held, 0, 0, held.count + 1), places) == wanted)
    return ~found if invert else found


@public()
def cartesian_prod(x: Sequence[Tensor]) -> Tensor:
    """Every way to take one element of each vector, as a row; the last varies fastest. One vector stays as it is."""
    vectors = as_tensors(x)
    if wrong := [vector.type for vector in vectors if vector.ndim != 1]:
        raise located(ShapeError, f"takes vectors, not {wrong[0]}")
    grid, axes = [vector.count for vector in vectors], range(len(vectors))
    columns = [core.broadcast(core.insert_axes(v, [a for a in axes if a != k]), grid) for k, v in enumerate(vectors)]
    return core.reshape(core.stack(*columns, axis=len(grid)), [product(grid), len(grid)][: len(grid)])


@public(method=True)
def combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Every way to choose `r` elements of a vector and keep their order, as a row."""
    if x.ndim != 1:
        raise located(DTypeError, f"takes a vector, not {x.type}")
    if not isinstance(r, int) or r < 0:
        raise located(ArgumentError, f"r must be an integer that is not negative, not {r!r}")
    if r == 0:
        return core.full([0], 0, x.dtype)
    # Without replacement, column k less k never falls along a row either. So each prefix below has a completion.
    choices = x.count if with_replacement else max_size(x.count - r + 1, 0)
    count: Size = choices
    last, levels = core.iota(choices), []
    for k in range(1, r):
        count = count * (choices + k) // (k + 1)
        parents, steps = runs(choices - last, count)
        levels.append((last, parents))
        last = core.gather(last, parents) + steps
    columns, rows = [last], core.iota(count)
    for earlier, parents in reversed(levels):
        rows = core.gather(parents, rows)
        columns.insert(0, core.gather(earlier, rows))
    index = core.stack(*columns, axis=1)
    return core.gather(x, index if with_replacement else index + core.iota(r))
