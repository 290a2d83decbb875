"""Reparametrisations, and functions of all of a model's parameters."""

__all__: list[str] = []
