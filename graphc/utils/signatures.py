"""Signatures that are built when they are read. Building those of all ops would be a tenth of `import graphc`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any


class DeferredSignature(inspect.Signature):
    """That of `function`, with further parameters."""

    def __init__(self, function: Callable[..., Any], added: Sequence[inspect.Parameter] = ()) -> None:
        self.function, self.added = function, added

    def _built(self) -> inspect.Signature:
        own = inspect.signature(self.function)
        return own.replace(parameters=sorted([*own.parameters.values(), *self.added], key=lambda each: each.kind))

    def __getattr__(self, slot: str) -> Any:
        if slot not in inspect.Signature.__slots__:
            raise AttributeError(slot)
        setattr(self, slot, content := getattr(self._built(), slot))
        return content

    def replace(self, **changes: Any) -> Any:
        return self._built().replace(**changes)

    def __reduce__(self) -> Any:
        return self._built().__reduce__()
