"""Files: their formats, and saving and loading state dicts. docs/formats.md states the formats."""

from graphc.files.disk import FileFormatError
from graphc.files.objects import load, save

__all__ = ["FileFormatError", "load", "save"]
