"""What the compiler needs to know about the processor."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.dtypes import DType

CACHE_LINE = 64


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # In LLVM's notation: "+avx2,-avx512f,...".

    def has(self, feature: str) -> bool:
        return f"+{feature}," in self.features + ","

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_fma(self) -> bool:
        return not self.is_x86 or self.has("fma")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx2") else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    def lanes(self, dtype: DType) -> int:
        """How many elements fill one vector register."""
        return self.vector_bytes // dtype.itemsize
