"""Spectrograms and the features that follow from them."""

from graphc.audio import features, functional

__all__ = ["features", "functional"]
