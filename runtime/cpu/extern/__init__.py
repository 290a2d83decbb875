"""Kernels that are written by hand, in the loop IR, for the primitives and routines that do not fuse."""

# ruff: noqa: F401
from graphc.runtime.cpu.extern import (
    attention,
    blocks,
    collectives,
    cumulate,
    factorisations,
    fourier,
    selection,
    sort,
    winograd,
    winograd_gradient,
)
