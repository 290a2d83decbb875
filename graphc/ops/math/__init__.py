"""Creation, elementwise math, logic, reductions and random numbers."""

__all__: list[str] = []
