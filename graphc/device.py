"""Devices."""

__all__: list[str] = []
