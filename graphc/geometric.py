"""Learning on graphs: reductions over segments, messages along edges, and samples of neighbours."""

from graphc.ops.neighbours import reindex_graph, reindex_heter_graph, sample_neighbors, weighted_sample_neighbors
from graphc.ops.segments import segment_max, segment_mean, segment_min, segment_sum, send_u_recv, send_ue_recv, send_uv

__all__ = [
    "reindex_graph",
    "reindex_heter_graph",
    "sample_neighbors",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "send_u_recv",
    "send_ue_recv",
    "send_uv",
    "weighted_sample_neighbors",
]
