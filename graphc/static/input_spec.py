"""Input descriptions."""

__all__: list[str] = []
