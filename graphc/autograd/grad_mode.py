"""Switching the tracking of gradients on and off."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

from graphc.graph.errors import DTypeError, located
from graphc.tracing.mode import mode as current
from graphc.tracing.mode import using

Function = TypeVar("Function", bound=Callable[..., Any])


class _GradMode:
    """A context manager that is also a decorator."""

    enabled: bool

    def __init__(self) -> None:
        self._previous: list[bool] = []

    def __enter__(self) -> None:
        self._previous.append(current.grad_enabled)
        current.grad_enabled = self.enabled

    def __exit__(self, *exception: object) -> None:
        current.grad_enabled = self._previous.pop()

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with using(grad_enabled=self.enabled):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The setting holds while the generator runs, not while its consumer does.
            generator, sent = function(*args, **kwargs), None
            while True:
                try:
                    with using(grad_enabled=self.enabled):
                        item = generator.send(sent)
                except StopIteration as end:
                    return end.value
                sent = yield item

        return cast(Function, functools.wraps(function)(generate if inspect.isgeneratorfunction(function) else call))


class _FixedGradMode(_GradMode):
    """Takes no argument, so that it can decorate with or without parentheses."""

    def __new__(cls, function: Callable[..., Any] | None = None) -> Any:
        return super().__new__(cls) if function is None else cls()(function)


class no_grad(_FixedGradMode):
    """Results computed inside the `with` block or the decorated function have `stop_gradient=True`."""

    enabled = False


class enable_grad(_FixedGradMode):
    """Track gradients inside the `with` block or the decorated function, even within `no_grad`."""

    enabled = True


class set_grad_enabled(_GradMode):
    """Turn the tracking of gradients on or off: from now on, or for a `with` block or a decorated function."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise located(DTypeError, f"mode must be a bool, not {type(mode).__name__}")
        super().__init__()
        self.enabled, self._initial = mode, current.grad_enabled
        current.grad_enabled = mode

    def __enter__(self) -> None:
        current.grad_enabled = self._initial
        super().__enter__()

    def __call__(self, function: Function) -> Function:
        current.grad_enabled = self._initial
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether ops in this thread track gradients."""
    return current.grad_enabled
