"""What each family of processors can do."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from graphc.passes.cpu.tuning import Caches, CpuTuning, tuning_for
from graphc.passes.target import Target


@dataclass(frozen=True, kw_only=True, eq=False)
class CpuTarget(Target):
    """With what only the CPU's passes and emitters ask."""

    tuning: CpuTuning
    has_masked_loads: bool = False
    converts_halves: bool = False  # Whether one instruction widens float16.


def cpu_target(triple: str, processor: str, features: str, caches: Caches) -> CpuTarget:
    """An architecture that is not named here gets plain code, which LLVM can make for any."""
    architecture, enabled = triple.partition("-")[0], set(features.split(","))
    plain = CpuTarget(
        triple=triple,
        processor=processor,
        features=features,
        vector_bytes=16,
        vector_registers=16,
        tuning=tuning_for(caches),
    )
    if architecture == "x86_64":
        has_avx512 = "+avx512f" in enabled
        return dataclasses.replace(
            plain,
            vector_bytes=64 if has_avx512 else 32 if "+avx2" in enabled else 16,
            vector_registers=32 if has_avx512 else 16,
            plainest_processor="x86-64",
            has_fma="+fma" in enabled,
            has_masked_loads="+avx2" in enabled,
            converts_halves="+f16c" in enabled,
            folds_masked_loads=has_avx512,
            spin_hint=("llvm.x86.sse2.pause", ()),
        )
    if architecture in ("aarch64", "arm64"):
        hint = ("llvm.aarch64.hint", (1,))
        return dataclasses.replace(
            plain, vector_registers=32, has_fma=True, has_nan_extrema=True, converts_halves=True, spin_hint=hint
        )
    return plain


def as_cpu(target: Target) -> CpuTarget:
    assert isinstance(target, CpuTarget)
    return target
