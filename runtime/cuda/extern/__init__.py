"""Kernels that are written by hand, in the loop IR, for the primitives that do not fuse."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph import primitives as prim
from graphc.graph.nodes import OpKind
from graphc.runtime.cuda.extern import fourier, matrices, scans, schur, sort, spectra

# `EXTERN_KERNELS[primitive](launcher, *inputs, *outputs, **attrs)`, each a `Strided`. The outputs are dense.
EXTERN_KERNELS: dict[OpKind, Callable[..., None]] = {
    prim.argsort: sort.argsort,
    prim.cumulate: scans.cumulate,
    prim.recur: scans.recur,
    prim.fft: fourier.fft,
    prim.solve: matrices.solve,
    prim.solve_lower: matrices.solve_lower,
    prim.potrf: matrices.potrf,
    prim.getrf: matrices.getrf,
    prim.geqrf: matrices.geqrf,
    prim.gesdd: spectra.gesdd,
    prim.heevd: spectra.heevd,
    prim.geev: schur.geev,
}
