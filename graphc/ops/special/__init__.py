"""Special functions, and the samplers that are made of them."""

__all__: list[str] = []
