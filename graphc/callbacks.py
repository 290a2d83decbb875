"""What `Model` calls as it trains."""

__all__: list[str] = []
