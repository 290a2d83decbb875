"""Images: transforms, detection ops, models and data sets."""

__all__: list[str] = []
