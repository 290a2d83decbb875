"""Products, norms and factorisations."""

__all__: list[str] = []
