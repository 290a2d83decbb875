"""Processors other than the host, for which tests compile without running."""

import pytest

from graphc.passes.cpu.target import cpu_target
from graphc.passes.cpu.tuning import Caches
from graphc.passes.program.extract import extract
from graphc.runtime import jit
from graphc.runtime.cpu.backend import CpuBackend
from graphc.runtime.cpu.machine import BASELINES
from graphc.runtime.options import Options
from graphc.runtime.stages import lower_source

X86, AVX512_FEATURES = "x86_64-unknown-linux-gnu", "+avx2,+fma,+avx512f,+avx512vl,+avx512bw,+avx512dq"
AVX2 = cpu_target(X86, "x86-64-v3", "+avx2,+fma", Caches())
AVX512 = cpu_target(X86, "skylake-avx512", AVX512_FEATURES, Caches())
ZEN4 = cpu_target(X86, "znver4", AVX512_FEATURES, Caches())
AARCH64 = cpu_target("aarch64-unknown-linux-gnu", "generic", "+neon", Caches())
VNNI = cpu_target(X86, "znver4", AVX512_FEATURES + ",+f16c,+avx512vnni,+avx512bf16", Caches())
DOTPROD = cpu_target("aarch64-unknown-linux-gnu", "generic", "+neon,+dotprod", Caches())

_TRIPLE, _, _FEATURES = jit.host_processor()
RUNNABLE = [name for name, needs in BASELINES.items() if "x86_64" in _TRIPLE and {*needs} <= {*_FEATURES.split(",")}]
ON_EACH_CPU = ["", *(pytest.param(name, marks=pytest.mark.thorough) for name in RUNNABLE)]  # For GRAPHC_CPU.


def lowered_for(target, program, fetches):
    return lower_source(extract(program, fetches, program.updates), Options(CpuBackend(target), verifies=True))
