"""Data sets and loaders."""

__all__: list[str] = []
