"""Decoding a sequence step by step."""

__all__: list[str] = []
