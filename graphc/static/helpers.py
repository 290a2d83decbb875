"""Small conveniences."""

__all__: list[str] = []
