"""The kinds of multiply-add that a processor's matrix kernel can be built from."""

from __future__ import annotations

from typing import NamedTuple

from graphc.graph.dtypes import DType
from graphc.passes.target import Target

U8, I8, I16, I32, F32, BF16 = DType.uint8, DType.int8, DType.int16, DType.int32, DType.float32, DType.bfloat16


class Dot(NamedTuple):
    """Each lane adds `group` products, of neighbours along K, to its sum."""

    left: DType
    right: DType
    total: DType
    group: int = 1
    instruction: str = ""  # LLVM's function. Without one, the operands are widened in registers.

    @property
    def name(self) -> str:
        return self.total.short if self.is_plain else f"{self.left.short}_{self.right.short}"

    @property
    def is_plain(self) -> bool:
        return self.left is self.right is self.total

    @property
    def saturates(self) -> bool:
        return "pmadd" in self.instruction and self.group == 4

    @property
    def word(self) -> DType:
        """What a panel has in one lane."""
        if self.is_plain:
            return self.right
        return {1: U8, 2: DType.uint16, 4: I32}[self.group * self.right.itemsize]


def plain_dot(dtype: DType) -> Dot:
    return Dot(dtype, dtype, dtype)


# By the bytes of a vector: LLVM's function, and the features of which it needs one.
_VNNI = {
    64: ("x86.avx512.vpdpbusd.512", "+avx512vnni"),
    32: ("x86.avx512.vpdpbusd.256", "+avx512vnni", "+avxvnni"),
}
_SIGNED_QUADS = {16: ("aarch64.neon.sdot.v4i32.v16i8", "+dotprod")}
_PAIRS = {64: ("x86.avx512.pmaddw.d.512", "+avx512bw"), 32: ("x86.avx2.pmadd.wd", "+avx2")}
_SATURATING_PAIRS = {64: ("x86.avx512.pmaddubs.w.512", "+avx512bw"), 32: ("x86.avx2.pmadd.ub.sw", "+avx2")}
_BFLOAT_PAIRS = {64: ("x86.avx512bf16.dpbf16ps.512", "+avx512bf16")}


def _instruction(target: Target, choices: dict[int, tuple[str, ...]] | dict[int, tuple[str, str]]) -> str:
    name, *features = choices.get(target.vector_bytes, ("",))
    return "" if set(features).isdisjoint(target.features.split(",")) else name


def pair_dot(target: Target) -> Dot:
    """Bytes as 16-bit numbers, which any processor multiplies exactly."""
    return Dot(I16, I8, I32, 2, _instruction(target, _PAIRS))


def byte_dot(target: Target) -> Dot:
    """The fastest. `pmaddubsw` clamps the sum of each two products to 16 bits, which its kernel must prevent."""
    choices = ((U8, _VNNI), (I8, _SIGNED_QUADS), (U8, _SATURATING_PAIRS))
    quads = (Dot(left, I8, I32, 4, _instruction(target, how)) for left, how in choices)
    return next((dot for dot in quads if dot.instruction), pair_dot(target))


def code_dot(target: Target, bits: int) -> Dot | None:
    """For four codes of so many bits on the left. Those below 128 suit either signedness."""
    dot = byte_dot(target)
    return dot if dot.group == 4 and (bits < 8 or dot.left is U8) else None


def narrow_dots(target: Target) -> list[Dot]:
    decoding = [Dot(F32, right, F32) for right in (BF16, DType.float16, I8, U8)]
    pairs = Dot(BF16, BF16, F32, 2, _instruction(target, _BFLOAT_PAIRS))
    return [byte_dot(target), *decoding, *[pairs] * bool(pairs.instruction)]


def dot_for(target: Target, left: DType, right: DType) -> Dot | None:
    return next((dot for dot in narrow_dots(target) if (dot.left, dot.right) == (left, right)), None)
