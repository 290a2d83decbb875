"""Downloading files into a cache."""

__all__: list[str] = []
