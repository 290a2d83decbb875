"""From a Program of primitives to a Plan: loop nests over buffers, fused into kernels."""
