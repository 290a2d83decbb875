"""The best path through a lattice of tags."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.nn.functional.support import require_rank, shaped
from graphc.ops.api import public
from graphc.ops.manipulation.gathering import pick_along_axis
from graphc.ops.manipulation.ordering import argmax
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.precision import floating
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


@public()
def viterbi_decode(
    potentials: Tensor,
    transition_params: Tensor,
    lengths: Tensor,
    include_bos_eos_tag: bool = True,
) -> tuple[Tensor, Tensor]:
    """The score and the tags of each sequence's best path. The tags are padded with 0 to the longest of the `lengths`.

    `potentials` is [batch, time, tags], and `transition_params[i, j]` the score of tag `j` after `i`. With
    `include_bos_eos_tag`, its last row is added at a path's start, and the row before that at its end.
    """
    require_rank(floating(potentials, "potentials"), 3, "potentials")
    batch, steps, tags = potentials.sizes
    transitions = core.detach(shaped(transition_params, (tags, tags), "transition_params"))
    lengths = core.cast(shaped(lengths, (batch,), "lengths"), DType.int64)
    shortest, most = (core.reduce(lengths, mode) for mode in ("min", "max"))
    is_outside = (shortest < 1) | (most > core.scalar(steps, DType.int64))
    message, culprit = "a length must be from 1 to the number of steps, not {}", select(shortest < 1, shortest, most)
    longest = as_size(core.check(most, is_outside, "value", message, culprit))
    ends, rows = core.insert_axes(lengths, [1]), core.transpose(core.detach(potentials), [1, 0, 2])

    def advance(best: Tensors, row: Tensors) -> tuple[Tensors, Tensors]:
        """A sequence that has ended keeps its scores, and each of its tags follows itself."""
        scores, is_inside = core.insert_axes(best[0], [2]) + transitions, row[1] < ends
        reached = select(row[1] == 0, best[0], core.reduce(scores, "max", [1])) + row[0]
        return [select(is_inside, reached, best[0])], [select(is_inside, argmax(scores, 1), core.iota(tags))]

    def retreat(tag: Tensors, earlier: Tensors) -> tuple[Tensors, Tensors]:
        return [pick_along_axis(earlier[0], tag[0], axis=1)], tag

    start = transitions[-1] if include_bos_eos_tag else core.scalar(0, rows.dtype)
    times = core.iota(longest)
    (best,), sources = scan(
        advance, [core.broadcast(start, (batch, tags))], [core.slice_axis(rows, 0, 0, longest), times]
    )
    best = best + transitions[-2] if include_bos_eos_tag else best
    _, (path,) = scan(retreat, [argmax(best, 1, keepdim=True)], sources, reverse=True)
    path = core.transpose(core.reshape(path, (longest, batch)), [1, 0])
    return core.reduce(best, "max", [1]), select(times < ends, path, 0)
