"""The names of `paddle.incubate` that graphc has elsewhere."""

from __future__ import annotations

from graphc.autograd import jvp, vjp

__all__ = ["disable_prim", "enable_prim", "jvp", "vjp"]


def enable_prim() -> None:
    """Paddle needs this for higher derivatives in a Program. Here every derivative is made of primitives."""


disable_prim = enable_prim
