"""The private decorators and guards that Paddle's own helpers are built from."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextlib import contextmanager as signature_safe_contextmanager
from dataclasses import dataclass
from typing import Any

# fmt: off
__all__ = [
    "BooleanEnvironmentVariable", "EnvironmentVariableGuard", "signature_safe_contextmanager", "wrap_decorator",
]
# fmt: on

Function = Callable[..., Any]


def wrap_decorator(decorator: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """Make a decorator keep the name and the signature of what it wraps."""
    return lambda function: functools.wraps(function)(decorator(function))


@dataclass
class BooleanEnvironmentVariable:
    name: str
    default: bool

    def get(self) -> bool:
        return os.environ.get(self.name, str(self.default)).lower() in ("1", "true", "on", "yes", "y", "t")

    def set(self, value: bool) -> None:
        os.environ[self.name] = str(value).lower()


@contextmanager
def EnvironmentVariableGuard(variable: BooleanEnvironmentVariable, value: bool) -> Iterator[None]:
    before = variable.get()
    variable.set(value)
    try:
        yield
    finally:
        variable.set(before)
