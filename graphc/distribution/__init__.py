"""Probability distributions, their transforms and their divergences."""

__all__: list[str] = []
