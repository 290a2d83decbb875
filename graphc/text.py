"""Decoding a linear-chain conditional random field."""

from graphc.nn.functional.viterbi import viterbi_decode
from graphc.nn.layer.viterbi import ViterbiDecoder

__all__ = ["ViterbiDecoder", "viterbi_decode"]
