"""The autograd names that Paddle also has at its top level."""

__all__: list[str] = []
