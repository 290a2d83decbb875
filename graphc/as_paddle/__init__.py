"""Importing this makes `paddle` and all its submodules mean graphc, in this process and in its workers."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import graphc

FOLDER = str(Path(__file__).parent)


class _Aliases:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.startswith("paddle.") else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module("graphc" + module.__name__.removeprefix("paddle"))


paddle = ModuleType("paddle", graphc.__doc__)
vars(paddle).update(__path__=[], __version__="3.3.1", __getattr__=lambda name: getattr(graphc, name))
sys.modules["paddle"] = paddle
sys.meta_path.insert(0, _Aliases())
sys.path.insert(0, FOLDER)
