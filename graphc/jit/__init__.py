"""Compiling eager code."""

from graphc.jit.files import TranslatedLayer, load, save
from graphc.jit.static_function import enable_to_static, not_to_static, to_static

__all__ = ["TranslatedLayer", "enable_to_static", "load", "not_to_static", "save", "to_static"]
