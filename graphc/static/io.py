"""Saving and loading Programs."""

__all__: list[str] = []
