"""The layer that finds the best path through a lattice of tags."""

from __future__ import annotations

from graphc.nn.functional.viterbi import viterbi_decode
from graphc.nn.layer.layers import Layer
from graphc.tracing.tensor import Tensor


class ViterbiDecoder(Layer):
    """`viterbi_decode` with these transitions."""

    def __init__(self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None) -> None:
        super().__init__(name)
        self.transitions, self.include_bos_eos_tag = transitions, include_bos_eos_tag

    def forward(self, potentials: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
