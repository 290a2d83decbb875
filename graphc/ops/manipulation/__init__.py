"""Shapes, indexing, searching and sorting."""

__all__: list[str] = []
