"""The Target of the processor that runs this process."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from graphc.passes.cpu.target import CpuTarget, cpu_target
from graphc.passes.cpu.tuning import Caches
from graphc.runtime import jit

_AVX512 = ("+avx512f", "+avx512vl", "+avx512bw", "+avx512dq", "+avx512cd")
# What GRAPHC_CPU may name instead of the host's own instruction set.
BASELINES = {"x86-64": (), "x86-64-v3": ("+avx2", "+fma", "+f16c"), "x86-64-v4": ("+avx2", "+fma", "+f16c", *_AVX512)}


def host_target() -> CpuTarget:
    return target_for(os.environ.get("GRAPHC_CPU", ""))


@functools.cache
def target_for(baseline: str) -> CpuTarget:
    triple, processor, features = jit.host_processor()
    if baseline:
        is_known = triple.startswith("x86_64") and baseline in BASELINES
        if not is_known or not set(BASELINES[baseline]) <= set(features.split(",")):
            raise ValueError(f"GRAPHC_CPU={baseline} is not one of {', '.join(BASELINES)} that this processor can run")
        processor, features = baseline, ",".join(BASELINES[baseline])
    return cpu_target(triple, processor, features, read_caches(Path("/sys/devices/system/cpu/cpu0/cache")))


def read_caches(folder: Path) -> Caches:
    """From Linux's description of a core. A size that it leaves out, as virtual machines may, keeps its default."""
    sizes = {}
    for file in folder.glob("index*/size"):
        level, kind, size = ((file.parent / name).read_text().strip() for name in ("level", "type", "size"))
        if f"l{level}" in Caches._fields and kind != "Instruction" and size != "0K":
            sizes[f"l{level}"] = int(size.removesuffix("K")) << 10
    return Caches(**sizes)
