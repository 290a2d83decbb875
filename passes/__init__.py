"""Transformations of Programs, from autodiff down to the plan of kernels and buffers, and the choice among them."""

from graphc.passes.program.rules import rewrite
from graphc.passes.selection import add, disable, names, reset

__all__ = ["add", "disable", "names", "reset", "rewrite"]
