"""Sampling a graph for a batch. This prepares data, so it works on eager tensors, in NumPy."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphc.graph.dtypes import Array
from graphc.graph.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError, located
from graphc.ops.api import as_int
from graphc.ops.manipulation import concat
from graphc.ops.math import to_tensor
from graphc.tracing.random_bits import next_key
from graphc.tracing.tensor import Tensor


def _ids(x: object, what: str) -> Array:
    if not isinstance(x, Tensor) or not x.dtype.is_integer or x.sizes[1:] not in ((), (1,)):
        raise located(DTypeError, f"{what} must be a Tensor of integers, [N] or [N, 1], not {getattr(x, 'type', x)}")
    return x.host_array.reshape(-1)


def sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    perm_buffer: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """At most `sample_size` neighbours of each input node, or all for -1; their counts; and with `return_eids` the
    `eids` of their edges. Those of node `i` are `row[colptr[i]:colptr[i + 1]]`. No `perm_buffer` is needed.
    """
    return _sampled(row, colptr, input_nodes, sample_size, eids, return_eids, name)


def weighted_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    edge_weight: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """`sample_neighbors`, drawing each edge in proportion to its weight among those that are left."""
    weights = edge_weight.astype("float64").host_array.reshape(-1)
    if len(weights) != row.count or not np.all(weights >= 0):
        raise located(ArgumentError, f"each of the {row.count} edges needs a weight of at least 0: {edge_weight.type}")
    return _sampled(row, colptr, input_nodes, sample_size, eids, return_eids, name, weights)


def _sampled(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int,
    eids: Tensor | None,
    return_eids: bool,
    name: str | None,
    weights: Array | None = None,
) -> tuple[Tensor, ...]:
    sources, bounds, nodes = _ids(row, "row"), _ids(colptr, "colptr"), _ids(input_nodes, "input_nodes")
    columns = [sources, _ids(eids, "eids")] if return_eids else [sources]
    if len(columns[-1]) != len(sources):
        raise located(ShapeError, f"there are {len(sources)} edges, but {len(columns[-1])} eids")
    if (outside := nodes[(nodes < 0) | (nodes >= len(bounds) - 1)]).size:
        raise located(OutOfRangeError, f"node {outside[0]} is not among the {len(bounds) - 1} of the graph")
    starts, ends = bounds[nodes].astype(np.int64), bounds[nodes + 1].astype(np.int64)
    if np.any((starts < 0) | (ends < starts) | (ends > len(sources))):
        raise located(ArgumentError, f"colptr must rise from 0 to the number of edges, {len(sources)}")
    counts, most = ends - starts, as_int(sample_size, "sample_size")
    owners = np.repeat(np.arange(len(nodes)), counts)
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    edges = starts[owners] + places
    if most >= 0:
        lots = np.random.default_rng(int(next_key())).random(len(edges))
        if weights is not None:  # The first of such exponential waits to end is a draw by weight.
            with np.errstate(all="ignore"):
                lots = -np.log1p(-lots) / weights[edges]
        lots = np.where((counts > most)[owners], lots, 0)
        edges, counts = edges[np.lexsort((lots, owners))][places < most], np.minimum(counts, most)
    neighbours, *rest = (to_tensor(column[edges]) for column in columns)
    neighbours.name = name or neighbours.name
    return neighbours, to_tensor(counts, "int32"), *rest


def reindex_graph(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The sources and targets of a sample's edges in new numbers, and the old number of each node: first those of
    `x`, and then the other neighbours as they appear. `count` may hold several samples in turn. No buffer is needed.
    """
    nodes, sources, counts = _ids(x, "x"), _ids(neighbors, "neighbors"), _ids(count, "count")
    samples = len(counts) // max(len(nodes), 1)
    if len(counts) != samples * len(nodes) or counts.sum() != len(sources) or np.any(counts < 0):
        message = f"count, {count.type}, must share out the {len(sources)} neighbors among the {len(nodes)} nodes"
        raise located(ShapeError, message)
    distinct, firsts, ranks = np.unique(np.concatenate([nodes, sources]), return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    numbers = np.argsort(order)[ranks]
    found = numbers[len(nodes) :], np.repeat(np.tile(numbers[: len(nodes)], samples), counts), distinct[order]
    new_sources, targets, old = (to_tensor(array, x.dtype) for array in found)
    new_sources.name = name or new_sources.name
    return new_sources, targets, old


def reindex_heter_graph(
    x: Tensor,
    neighbors: Sequence[Tensor],
    count: Sequence[Tensor],
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`reindex_graph` of a sample for each kind of edge, which share their nodes' numbers."""
    return reindex_graph(x, concat(neighbors), concat(count), name=name)
