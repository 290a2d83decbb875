"""Utilities."""

__all__: list[str] = []
