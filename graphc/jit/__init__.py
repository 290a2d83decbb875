"""Compiling eager code."""

__all__: list[str] = []
