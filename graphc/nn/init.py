"""Initializers as functions that fill a tensor."""

__all__: list[str] = []
