"""Seeing inside the compiler: what a Program became, where its time goes, and where a NaN came from."""

from graphc.debug.compilation import Compilation
from graphc.debug.eager_profiler import EagerProfile, OpTime, profile
from graphc.debug.kernels import KernelInfo, SourceOp
from graphc.debug.memory import Memory, PlannedBuffer
from graphc.debug.nans import NonFiniteError, find_nans
from graphc.debug.profiler import KernelTime, Profile

# fmt: off
__all__ = [
    "Compilation", "EagerProfile", "KernelInfo", "KernelTime", "Memory", "NonFiniteError", "OpTime", "PlannedBuffer",
    "Profile", "SourceOp", "find_nans", "profile",
]
# fmt: on
