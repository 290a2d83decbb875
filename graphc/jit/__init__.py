"""Compiling eager code."""

from graphc.jit.static_function import enable_to_static, not_to_static, to_static

__all__ = ["enable_to_static", "not_to_static", "to_static"]
