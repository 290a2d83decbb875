"""Paddle's experimental names for what graphc has elsewhere, or does by itself."""

from __future__ import annotations

from graphc.autograd import jvp, vjp

__all__ = ["disable_prim", "enable_prim", "jvp", "set_dynamic_shape", "vjp"]


def enable_prim() -> None:
    """Paddle needs this for higher derivatives in a Program. Here every derivative is made of primitives."""


disable_prim = enable_prim


def set_dynamic_shape(variable: object, shape_list: object) -> None:
    """Paddle needs this where a loop changes a tensor's shape. Here tracing the loop finds that out."""
