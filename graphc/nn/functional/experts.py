"""Routing tokens to the experts of a mixture, and back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.graph.sizes import Size, max_size
from graphc.nn.functional.support import positive, require_rank, shaped
from graphc.ops.api import as_int, checked_index, public
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.precision import floating, widen
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

__all__ = ["moe_permute", "moe_unpermute"]


def _optional_index(index: Tensor, size: Size, what: str) -> Tensor:
    """`index` as int64 in [0, size), or -1 where it is negative."""
    return select(index < 0, -1, checked_index(maximum(index, 0), max_size(size, 1), what))


def _rows_or_zeros(table: Tensor, index: Tensor) -> Tensor:
    """The rows of `table` that `index` names, and zeros where it is -1."""
    return core.gather(core.pad_axis(table, 0, 1, table.sizes[0] + 1), index + 1)


def _chosen_rows(rows: Tensor, experts: Tensor) -> Tensor:
    """From each token's row for every expert, those for the experts that it chose."""
    return select(experts < 0, -1, core.gather(rows, core.positions(experts.sizes, 0), experts))


def _placed(values: Tensor, rows: Tensor, count: Size, fill: int) -> Tensor:
    """A vector with `values` at `rows`. Those of a negative row are left out."""
    canvas = core.full([count + 1], fill, values.dtype)
    return core.slice_axis(core.scatter(canvas, core.broadcast(values, rows.sizes), rows + 1, mode="set"), 0, 1, count)


@public()
def moe_permute(
    hidden_states: Tensor,
    scale: Tensor | None,
    expert_routemap_topk: Tensor,
    expert_prob_topk: Tensor,
    num_experts: int,
    tokens_per_expert: Sequence[int],
    padding_alignment: int,
    do_gather: bool = True,
    using_ue8m0_scale: bool = False,
    return_expert_indices: bool = False,
    override_buffer_size: int = -1,
) -> tuple[Tensor, ...]:
    """Copy each token to the experts that its row of `expert_routemap_topk` names, where -1 is none.

    Each expert gets adjacent rows for its `tokens_per_expert`, padded with zeros to a multiple of `padding_alignment`.
    With `override_buffer_size` there are that many rows in all, and the tokens are counted.

    The results are the rows (none without `do_gather`), each token's row for each expert or -1, each row's probability,
    its row of `scale`, and with `return_expert_indices` its expert or -1.
    """
    require_rank(floating(hidden_states, "hidden_states"), 2, "hidden_states")
    count, alignment = positive(num_experts, "num_experts"), positive(padding_alignment, "padding_alignment")
    tokens, width = hidden_states.sizes
    routes = shaped(expert_routemap_topk, (tokens, *expert_routemap_topk.sizes[-1:]), "expert_routemap_topk")
    experts = _optional_index(routes, count, "expert")
    chosen = core.reduce(core.cast(core.insert_axes(experts, [2]) == core.iota(count), DType.int64), "max", [1]) > 0
    loads = core.reduce(core.cast(chosen, DType.int64), "add", [0])
    if (total := as_int(override_buffer_size, "override_buffer_size")) >= 0:
        rooms = (loads + (alignment - 1)) // alignment * alignment
        needed = core.reduce(rooms, "add")
        rooms = core.check(rooms, needed > total, "value", "the experts need {} rows, but there are {}", needed, total)
    else:
        planned = [-(-as_int(load, "tokens_per_expert") // alignment) * alignment for load in tokens_per_expert]
        if len(planned) != count or min(planned) < 0:
            raise located(ArgumentError, f"tokens_per_expert must be {count} counts, not {tokens_per_expert}")
        rooms, total = core.constant(np.array(planned, np.int64)), sum(planned)
        excess = core.reduce(loads - rooms, "max")
        rooms = core.check(rooms, excess > 0, "value", "an expert has {} tokens too many for tokens_per_expert", excess)
    places = core.cumulate(rooms, "add", 0) - rooms + core.cumulate(core.cast(chosen, DType.int64), "add", 0) - 1
    row_map = select(chosen, places, -1)
    rows = _chosen_rows(row_map, experts)
    sources = _placed(core.positions(rows.sizes, 0), rows, total, -1)
    if scale is None:
        scales = core.full((total, 0), 0, DType.int32 if using_ue8m0_scale else DType.float32)
    else:
        scales = _rows_or_zeros(shaped(scale, (tokens, *scale.sizes[-1:]), "scale"), sources)
    return (
        _rows_or_zeros(hidden_states, sources) if do_gather else core.full((0, width), 0, hidden_states.dtype),
        core.cast(row_map, DType.int32),
        _placed(shaped(expert_prob_topk, rows.sizes, "expert_prob_topk"), rows, total, 0),
        scales,
        *([_placed(core.cast(experts, DType.int32), rows, total, -1)] if return_expert_indices else []),
    )


@public()
def moe_unpermute(
    hidden_states_unzipped: Tensor,
    zipped_expertwise_rowmap: Tensor,
    expert_routemap_topk: Tensor,
    token_prob_unzipped: Tensor,
    total_zipped_tokens: int,
    num_experts: int,
    using_mix_precision: bool = True,
    using_weighted_combine: bool = False,
) -> tuple[Tensor, Tensor]:
    """Undo `moe_permute`: the sum of each token's rows, and their probabilities in the order of its choices.

    With `using_weighted_combine`, those weight the sum. Half precision is always summed in float32.
    """
    require_rank(floating(hidden_states_unzipped, "hidden_states_unzipped"), 2, "hidden_states_unzipped")
    tokens, count, total = (
        as_size(total_zipped_tokens),
        positive(num_experts, "num_experts"),
        hidden_states_unzipped.sizes[0],
    )
    routes = shaped(expert_routemap_topk, (tokens, *expert_routemap_topk.sizes[-1:]), "expert_routemap_topk")
    row_map = shaped(zipped_expertwise_rowmap, (tokens, count), "zipped_expertwise_rowmap")
    rows = _optional_index(_chosen_rows(row_map, _optional_index(routes, count, "expert")), total, "row")
    flat = core.reshape(token_prob_unzipped, [token_prob_unzipped.count])
    weights = _rows_or_zeros(shaped(flat, [total], "token_prob_unzipped"), rows)
    parts = widen(_rows_or_zeros(hidden_states_unzipped, rows))
    if using_weighted_combine:
        parts = parts * core.insert_axes(core.cast(weights, parts.dtype), [2])
    return core.cast(core.reduce(parts, "add", [1]), hidden_states_unzipped.dtype), weights
