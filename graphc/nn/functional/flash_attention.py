"""Attention by the names and arguments of Paddle's GPU kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc.graph.errors import ShapeError, UnsupportedError, located
from graphc.nn.functional.attention import (
    causal_mask,
    dropout_operands,
    heads_and_scores,
    scaled_dot_product_attention,
    thinned,
)
from graphc.nn.functional.support import require_rank, shaped
from graphc.ops.api import as_int, checked_index, public
from graphc.ops.math import logsumexp, tanh
from graphc.ops.probabilities import softmax
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor

__all__ = ["flash_attention", "flash_attention_v3_varlen"]


def _refuse(**arguments: object) -> None:
    for name, argument in arguments.items():
        if argument is not None:
            raise located(UnsupportedError, f"{name} is not supported")


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`scaled_dot_product_attention`, and with `return_softmax` its weights, or else None."""
    _refuse(fixed_seed_offset=fixed_seed_offset, rng_name=rng_name or None)
    require_rank(query, 4, "query")
    if return_softmax:
        values, scores = heads_and_scores(query, key, value, softmax_scale)
        scores = select(causal_mask(scores), scores, -math.inf) if causal else scores
        weights = thinned(softmax(scores), *dropout_operands(dropout, training))
        result = core.cast(core.transpose(core.contract(weights, values, 2, 1), [0, 2, 1, 3]), query.dtype)
    else:
        result = scaled_dot_product_attention(query, key, value, None, dropout, causal, training, None, softmax_scale)
    if name is not None:
        result.name = name
    return result, core.cast(weights, query.dtype) if return_softmax else None


class _Packing:
    """Where sequences lie that are packed end to end along the first axis."""

    def __init__(self, x: Tensor, bounds: Tensor, longest: int, used: Tensor | None, what: str) -> None:
        require_rank(x, 3, what)
        require_rank(bounds, 1, f"the cu_seqlens of {what}")
        self.total, batch, size = x.sizes[0], bounds.sizes[0] - 1, as_size(longest)
        bounds = checked_index(bounds, self.total + 1, f"in {what}, the offset", negative=False)
        starts, ends = (core.slice_axis(bounds, 0, first, batch) for first in (0, 1))
        lengths = ends - starts if used is None else shaped(used, [batch], f"the seqused of {what}")
        self.lengths = checked_index(lengths, size + 1, f"in {what}, the length", negative=False)
        self.is_real = core.iota(size) < core.insert_axes(self.lengths, [1])
        self.rows = select(self.is_real, core.insert_axes(starts, [1]) + core.iota(size), 0)

    def _cleared(self, padded: Tensor) -> Tensor:
        return select(core.insert_axes(self.is_real, range(2, padded.ndim)), padded, 0)

    def pad(self, x: Tensor) -> Tensor:
        return self._cleared(core.gather(x, self.rows))

    def pack(self, padded: Tensor) -> Tensor:
        zeros = core.full((self.total, *padded.sizes[2:]), 0, padded.dtype)
        return core.scatter(zeros, self._cleared(padded), self.rows, mode="add")


@public()
def flash_attention_v3_varlen(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Sequence[int] = (-1, -1),
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, Tensor]:
    """Attention within sequences that are packed as [tokens, heads, width], and start at the offsets `cu_seqlens`.

    Returns the result, and the scores' `logsumexp` as [heads, tokens]. `causal` and `window_size` line up the last
    query with the last key. A query that sees no key gives zeros.
    """
    _refuse(qv=qv, q_descale=q_descale, k_descale=k_descale, v_descale=v_descale)
    if len(window_size) != 2:
        raise located(ShapeError, f"window_size must be a pair (before, after), not {window_size}")
    before, after = (as_int(size, "window_size") for size in window_size)
    queries = _Packing(query, cu_seqlens_q, max_seqlen_q, seqused_q, "query")
    keys = _Packing(key, cu_seqlens_k, max_seqlen_k, seqused_k, "key")
    value = shaped(value, (*key.sizes[:2], value.sizes[-1]), "value")
    values, scores = heads_and_scores(queries.pad(query), keys.pad(key), keys.pad(value), softmax_scale)
    scores = softcap * tanh(scores / softcap) if softcap else scores
    ahead = core.positions(scores.sizes, 3) - core.positions(scores.sizes, 2)
    ahead = ahead - core.insert_axes(keys.lengths - queries.lengths, [1, 2, 3])
    seen = core.insert_axes(keys.is_real, [1, 2])
    seen = seen & (ahead <= (0 if causal else after)) if causal or after >= 0 else seen
    seen = seen & (ahead >= -before) if before >= 0 else seen
    sees_any = core.reduce(seen, "max", [3], keepdim=True)
    scores = select(seen, scores, -math.inf)
    mixed = select(sees_any, core.contract(softmax(select(sees_any, scores, 0)), values, 2, 1), 0)
    totals = queries.pack(core.transpose(logsumexp(scores, 3), [0, 2, 1]))
    return core.cast(queries.pack(core.transpose(mixed, [0, 2, 1, 3])), query.dtype), core.transpose(totals, [1, 0])
