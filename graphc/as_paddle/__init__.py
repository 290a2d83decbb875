"""Importing this makes `paddle` and all its submodules mean graphc, in this process and in its workers."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import graphc
from graphc import version

FOLDER = str(Path(__file__).parent)  # On a process's path, it makes `import paddle` come here.


def _own(name: str) -> str:
    return "graphc" + name.removeprefix("paddle")


class _Aliases:
    """Finds `paddle.x` as the very module `graphc.x`, so that there is one of each class and of all state."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("paddle."):
            return None
        own = importlib.util.find_spec(_own(name))
        if own is None:  # Other finders would load graphc's files a second time.
            raise ModuleNotFoundError(
                f"No module named {name!r}: graphc, which stands for Paddle here, lacks it", name=name
            )
        is_package = own.submodule_search_locations is not None
        return ModuleSpec(name, self, origin=own.origin, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        own = importlib.import_module(_own(module.__name__)).__name__
        # Its children too: importing one later would bind it on its parent, over a function of the same name.
        loaded = [name for name in list(sys.modules) if f"{name}.".startswith(f"{own}.")]
        sys.modules.update({"paddle" + name.removeprefix("graphc"): sys.modules[name] for name in loaded})

    def get_code(self, name: str) -> CodeType:
        """For `python -m paddle.x`."""
        source = f"import runpy; runpy.run_module({_own(name)!r}, run_name='__main__', alter_sys=True)"
        return compile(source, name, "exec")


class _Paddle(ModuleType):
    """graphc with another version. What a script sets here is set there."""

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = getattr(graphc, name)
        return found

    def __setattr__(self, name: str, item: Any) -> None:
        vars(self)[name] = item
        if not name.startswith("__"):
            setattr(graphc, name, item)

    def __dir__(self) -> list[str]:
        return dir(graphc)


if hasattr(sys.modules.get("paddle"), "__path__"):
    raise ImportError("Paddle itself has been imported already; import graphc.as_paddle before it, in a new process")
sys.modules["paddle"] = _paddle = _Paddle("paddle", graphc.__doc__)
vars(_paddle).update(
    __version__=version.full_version, paddle=_paddle, __path__=[], __spec__=ModuleSpec("paddle", None, is_package=True)
)
sys.meta_path.insert(0, _Aliases())
sys.path.insert(0, FOLDER)  # Spawned workers get this path.
