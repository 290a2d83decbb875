"""The names of parameter servers and C++ extensions, which scripts import whether they use them or not."""

__all__: list[str] = []
DatasetFactory = None
