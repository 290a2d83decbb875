"""Learning on graphs: reductions over segments, and messages along edges."""

from graphc.ops.segments import segment_max, segment_mean, segment_min, segment_sum, send_u_recv, send_ue_recv, send_uv

__all__ = ["segment_max", "segment_mean", "segment_min", "segment_sum", "send_u_recv", "send_ue_recv", "send_uv"]
