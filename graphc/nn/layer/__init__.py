"""Layers, by topic."""

__all__: list[str] = []
