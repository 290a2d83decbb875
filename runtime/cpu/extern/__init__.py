"""Kernels that are written by hand, in the loop IR, for the primitives that do not fuse."""

from graphc.runtime.cpu.extern import collectives, cumulate, factorisations, sort  # noqa: F401
