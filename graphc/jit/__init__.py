"""Compiling eager code."""

from graphc.jit.files import TranslatedLayer, load, save
from graphc.jit.static_function import enable_to_static, ignore_module, not_to_static, set_verbosity, to_static

__all__ = [
    "TranslatedLayer",
    "enable_to_static",
    "ignore_module",
    "load",
    "not_to_static",
    "save",
    "set_verbosity",
    "to_static",
]
