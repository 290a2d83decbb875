"""`Model`, which trains a Layer, and the tables that describe one."""

__all__: list[str] = []
