"""The ops of decoding a sequence."""

__all__: list[str] = []
