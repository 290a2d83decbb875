"""Moved."""

from graphc.routines.block_weights import block_dequantize, block_length, block_matmul, unpacked

__all__ = ["block_dequantize", "block_length", "block_matmul", "unpacked"]
