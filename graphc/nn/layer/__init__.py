"""The layers, by topic. `graphc.nn` has them all."""

from graphc.nn.layer.layers import Layer

__all__ = ["Layer"]
