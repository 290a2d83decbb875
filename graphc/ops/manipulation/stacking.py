"""NumPy's ways to stack and to split: by the direction's name, and into parts that need not be equal."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from graphc.graph.errors import ArgumentError, ShapeError, located
from graphc.graph.sizes import Size, min_size, total
from graphc.ops.api import as_int, public
from graphc.ops.manipulation.arguments import as_integers, as_tensors, at_least_1d
from graphc.ops.manipulation.joining import existing_axis, split
from graphc.tracing import core
from graphc.tracing.tensor import IntsLike, Tensor


def at_least_2d(x: Tensor) -> Tensor:
    return core.insert_axes(x, range(2 - x.ndim))


def at_least_3d(x: Tensor) -> Tensor:
    return x if x.ndim > 2 else core.insert_axes(at_least_2d(x), [2])


@public()
def hstack(x: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and anything else along axis 1."""
    parts = [at_least_1d(part) for part in as_tensors(x)]
    return core.concat(parts, min(parts[0].ndim - 1, 1))


@public(synonyms=["row_stack"])
def vstack(x: Sequence[Tensor]) -> Tensor:
    """Join along axis 0, taking a vector as one row."""
    return core.concat([at_least_2d(part) for part in as_tensors(x)], 0)


@public()
def dstack(x: Sequence[Tensor]) -> Tensor:
    """Join along axis 2, after `atleast_3d`."""
    return core.concat([at_least_3d(part) for part in as_tensors(x)], 2)


@public()
def column_stack(x: Sequence[Tensor]) -> Tensor:
    """Join along axis 1, taking a vector as one column."""
    return core.concat([part if part.ndim > 1 else core.reshape(part, [part.count, 1]) for part in as_tensors(x)], 1)


@public(method=True)
def block_diag(inputs: Sequence[Tensor]) -> Tensor:
    """The matrix with these matrices along its diagonal, and zeros elsewhere. A vector is one row."""
    blocks = [at_least_2d(x) for x in as_tensors(inputs)]
    if wrong := [block.type for block in blocks if block.ndim > 2]:
        raise located(ShapeError, f"takes tensors of at most 2 axes, not {wrong[0]}")
    widths = [block.sizes[1] for block in blocks]
    width, starts = total(widths), itertools.accumulate([0, *widths])
    return core.concat([core.pad_axis(block, 1, at, width) for block, at in zip(blocks, starts, strict=False)], 0)


@public(method=True, aliases=dict.fromkeys(["indices_or_sections", "indices", "sections"], "num_or_indices"))
def tensor_split(x: Tensor, num_or_indices: IntsLike, axis: int = 0) -> list[Tensor]:
    """Cut `x` along an axis: before each of the indices, or into a number of parts, the first of them longer."""
    axis = existing_axis(x, axis)
    if isinstance(num_or_indices, list | tuple) or getattr(num_or_indices, "ndim", 0) > 0:
        cuts = itertools.pairwise([None, *as_integers(num_or_indices), None])
        return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in cuts]
    count, length = as_int(num_or_indices, "num_or_indices"), x.sizes[axis]
    if count <= 0:
        raise located(ArgumentError, f"the number of parts must be positive, not {count}")
    ends: list[Size] = [length // count * k + min_size(length % count, k) for k in range(count)]
    return split(x, [stop - start for start, stop in itertools.pairwise([*ends, length])], axis)


def _split_along(x: Tensor, num_or_indices: IntsLike, axis: int, least_rank: int) -> list[Tensor]:
    if x.ndim < least_rank:
        raise located(ShapeError, f"needs at least {least_rank} axes, not {x.type}")
    return tensor_split(x, num_or_indices, axis)


@public(method=True)
def hsplit(x: Tensor, num_or_indices: IntsLike) -> list[Tensor]:
    """`tensor_split` of a vector, or else along axis 1."""
    return _split_along(x, num_or_indices, min(x.ndim - 1, 1), 1)


@public(method=True)
def vsplit(x: Tensor, num_or_indices: IntsLike) -> list[Tensor]:
    """`tensor_split` along axis 0 of at least two."""
    return _split_along(x, num_or_indices, 0, 2)


@public(method=True)
def dsplit(x: Tensor, num_or_indices: IntsLike) -> list[Tensor]:
    """`tensor_split` along axis 2."""
    return _split_along(x, num_or_indices, 2, 3)


@public(method=True)
def split_with_sizes(x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    """`split` into parts of the given sizes."""
    return split(x, list(split_sizes), dim)
