"""Transformations of Programs, from autodiff down to the plan of kernels and buffers, and the choice among them."""

from graphc.passes.choice import add, disable, names, reset
from graphc.passes.rewrite import rewrite

__all__ = ["add", "disable", "names", "reset", "rewrite"]
