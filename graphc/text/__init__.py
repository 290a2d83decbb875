"""Data sets, and decoding a linear-chain conditional random field."""

from graphc.nn.functional.viterbi import viterbi_decode
from graphc.nn.layer.viterbi import ViterbiDecoder
from graphc.text.datasets import Imdb, UCIHousing

__all__ = ["Imdb", "UCIHousing", "ViterbiDecoder", "viterbi_decode"]
