"""Short-time Fourier transforms."""

__all__: list[str] = []
