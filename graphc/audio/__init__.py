"""WAV files, spectrograms and the features that follow from them."""

from graphc.audio import backends, features, functional
from graphc.audio.backends import info, load, save

__all__ = ["backends", "features", "functional", "info", "load", "save"]
