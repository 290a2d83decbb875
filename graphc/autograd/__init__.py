"""Gradients in eager mode."""

__all__: list[str] = []
