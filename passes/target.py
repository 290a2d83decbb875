"""What the passes and the loop IR need to know about a machine. A back end fills it in."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphc.graph.accuracy import AccuracyLimits
from graphc.graph.dtypes import DType
from graphc.graph.nodes import Op
from graphc.passes.tuning import Tuning


@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)  # A back end's subclass has those.
class Target:
    """All of it is in the key of cached code."""

    triple: str
    processor: str
    features: str  # In LLVM's notation: "+one,-other".
    vector_bytes: int
    vector_registers: int
    plainest_processor: str = "generic"  # The one whose code all of its family can run.
    has_fma: bool = False
    has_libm: bool = True  # Whether its code can call the C library, which LLVM's remainder of floats does too.
    has_nan_extrema: bool = False  # Whether one instruction gives a minimum or maximum in which NaN wins.
    folds_masked_loads: bool = False  # Whether LLVM may make a masked load the operand of another instruction.
    spin_hint: tuple[str, tuple[int, ...]] | None = None  # LLVM's function for a spin loop, and its arguments.
    tuning: Tuning
    accuracy: AccuracyLimits = field(default_factory=AccuracyLimits)

    def leaves_to_host(self, op: Op) -> bool:
        """Whether a primitive that does not fuse has no kernel, so that Python calls LAPACK or MPI for it."""
        return False

    def lanes(self, dtype: DType) -> int:
        """How many elements fill one vector register."""
        return self.vector_bytes // dtype.itemsize
