"""Batch normalisation over the batches of all ranks."""

__all__: list[str] = []
