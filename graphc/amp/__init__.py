"""Mixed precision: casts around ops, and loss scaling."""

__all__: list[str] = []
