"""The helpers of `paddle.utils` that are about Python and not about tensors."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from graphc import static, version
from graphc.framework.defaults import statically
from graphc.graph.errors import ArgumentError, CompilerError, DTypeError, UnsupportedError, located
from graphc.utils import download

__all__ = ["deprecated", "download", "require_version", "run_check", "try_import"]


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or raise `ImportError` with `err_msg`."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"this needs {module_name}, which cannot be imported: {error}") from error


def _numbers(text: object) -> list[int]:
    if not isinstance(text, str):
        raise located(DTypeError, f"a version must be a string, not {type(text).__name__}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", text):
        raise located(ArgumentError, f"a version looks like '2.4.0', not {text!r}")
    return [*map(int, text.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless the release of Paddle whose API graphc has lies in this range."""
    own = _numbers(version.full_version)
    if own < _numbers(min_version) or (max_version is not None and own > _numbers(max_version)):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise located(
            UnsupportedError, f"the code needs Paddle {wanted}, and graphc has the API of {version.full_version}"
        )


def deprecated(update_to: str = "", since: str = "", reason: str = "", level: int = 0) -> Callable[[Any], Any]:
    """Mark a function. At `level` 1 a call warns, and at 2 it raises."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        parts = (since and f" since {since}", update_to and f"; use {update_to}", reason and f": {reason}")
        message = f"{function.__qualname__} is deprecated{''.join(parts)}"

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            warnings.warn(message, FutureWarning, stacklevel=2)
            return function(*args, **kwargs)

        return call if level else function

    return decorate


def run_check() -> None:
    """Compile and run a small gradient, and say so."""
    with statically(), static.program_guard(program := static.Program(), static.Program()):
        x = static.data("x", [-1])
        x.stop_gradient = False
        gradients = static.gradients(x * x, x)
    (found,) = static.Executor().run(program, {"x": np.arange(3, dtype=np.float32)}, gradients)
    if found.tolist() != [0, 2, 4]:
        raise CompilerError(f"the gradient of x * x at 0, 1 and 2 came out as {found}")
    print("graphc is installed, and compiles and runs Programs on this CPU.")
