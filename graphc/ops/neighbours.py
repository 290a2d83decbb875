"""Sampling a graph for a batch."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import DTypeError, located
from graphc.graph.sizes import max_size
from graphc.ops.api import as_int, public
from graphc.ops.manipulation import concat
from graphc.ops.manipulation.arguments import as_operand, flat, with_shape
from graphc.ops.manipulation.counting import group_equal
from graphc.ops.manipulation.positions import run_numbers, runs, true_positions
from graphc.ops.math import rand
from graphc.tracing import core
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.symbolic import as_size
from graphc.tracing.tensor import Tensor


def _ids(x: object, what: str) -> Tensor:
    if not isinstance(x, Tensor) or not x.dtype.is_integer or x.sizes[1:] not in ((), (1,)):
        raise located(DTypeError, f"{what} must be a Tensor of integers, [N] or [N, 1], not {getattr(x, 'type', x)}")
    return flat(x)


def _wide(x: Tensor) -> Tensor:
    return core.cast(x, DType.int64)


@public()
def sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    perm_buffer: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """At most `sample_size` neighbours of each input node, or all for -1; their counts; and with `return_eids` the
    `eids` of their edges. Those of node `i` are `row[colptr[i]:colptr[i + 1]]`. No `perm_buffer` is needed.
    """
    return _sampled(row, colptr, input_nodes, sample_size, eids, return_eids)


@public()
def weighted_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    edge_weight: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
) -> tuple[Tensor, ...]:
    """`sample_neighbors`, drawing each edge in proportion to its weight among those that are left."""
    return _sampled(row, colptr, input_nodes, sample_size, eids, return_eids, core.detach(edge_weight))


def _edges_of(nodes: Tensor, colptr: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
    """Where the edges of each node start, and how many they are."""
    count, least, most = colptr.count - 1, core.reduce(nodes, "min"), core.reduce(nodes, "max")
    message, culprit = "node {} is not among the {} of the graph", select(least < 0, least, most)
    nodes = core.check(nodes, (least < 0) | (most >= count), "index", message, culprit, count)
    starts, ends = _wide(core.gather(colptr, nodes)), _wide(core.gather(colptr, nodes + 1))
    falls = ((starts < 0) | (ends < starts) | (ends > row.count)).any()
    message = "colptr must rise from 0 to the number of edges, {}"
    return starts, core.check(ends - starts, falls, "value", message, row.count)


def _sampled(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int,
    eids: Tensor | None,
    return_eids: bool,
    weights: Tensor | None = None,
) -> tuple[Tensor, ...]:
    row, most = _ids(row, "row"), as_int(sample_size, "sample_size")
    columns = [row, with_shape(_ids(eids, "eids"), row.sizes, "eids")] if return_eids else [row]
    starts, counts = _edges_of(_wide(_ids(input_nodes, "input_nodes")), _ids(colptr, "colptr"), row)
    owners, places = runs(counts, as_size(counts.sum()))
    edges = core.gather(starts, owners) + places
    if most >= 0:
        lots = rand(edges.sizes, DType.float64)
        if weights is not None:  # The first of such exponential waits to end is a draw by weight.
            rates = core.cast(core.gather(with_shape(flat(weights), row.sizes, "edge_weight"), edges), lots.dtype)
            waits = -(-lots).log1p() / core.check(rates, ~(rates >= 0).all(), "value", "a weight must be at least 0")
            lots = core.cast(apply(prim.argsort, apply(prim.argsort, waits)), lots.dtype) / as_operand(edges.count)
        order = apply(prim.argsort, core.cast(owners, lots.dtype) + select(core.gather(counts, owners) > most, lots, 0))
        edges, counts = core.gather(edges, core.gather(order, true_positions(places < most))), minimum(counts, most)
    neighbours, *rest = (core.gather(column, edges) for column in columns)
    return neighbours, core.cast(counts, DType.int32), *rest


@public()
def reindex_graph(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The sources and targets of a sample's edges in new numbers, and the old number of each node: first those of
    `x`, and then the other neighbours as they appear. `count` may hold several samples in turn. No buffer is needed.
    """
    nodes, sources, counts = _ids(x, "x"), _ids(neighbors, "neighbors"), _wide(_ids(count, "count"))
    whole = as_operand(counts.count) % as_operand(max_size(nodes.count, 1)) == 0
    is_wrong = ~whole | (counts.sum() != sources.count) | (counts < 0).any()
    is_wrong |= (as_operand(nodes.count) == 0) & (as_operand(counts.count) != 0)
    message = "the {} numbers of count must share out the {} neighbors among the {} nodes"
    counts = core.check(counts, is_wrong, "shape", message, counts.count, sources.count, nodes.count)
    known = core.concat([_wide(nodes), _wide(sources)], 0)
    firsts, ranks = group_equal(known)
    order = apply(prim.argsort, firsts)
    numbers = core.gather(apply(prim.argsort, order), ranks)
    owners = run_numbers(core.cumulate(counts, "add", 0), length=sources.count) % as_operand(max_size(nodes.count, 1))
    new_sources = core.slice_axis(numbers, 0, nodes.count, sources.count)
    old = core.gather(known, core.gather(firsts, order))
    return core.cast(new_sources, x.dtype), core.cast(core.gather(numbers, owners), x.dtype), core.cast(old, x.dtype)


@public()
def reindex_heter_graph(
    x: Tensor,
    neighbors: Sequence[Tensor],
    count: Sequence[Tensor],
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`reindex_graph` of a sample for each kind of edge, which share their nodes' numbers."""
    return reindex_graph(x, concat(neighbors), concat(count))
