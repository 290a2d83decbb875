"""The collectives under the names that let a caller choose their stream. There is only one to choose."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from graphc import distributed

__all__ = ["all_gather", "all_reduce", "broadcast", "recv", "reduce", "reduce_scatter", "scatter", "send"]


def _on_any_stream(collective: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(collective)
    def call(*args: Any, use_calc_stream: bool = False, **kwargs: Any) -> Any:
        return collective(*args, **kwargs)

    return call


all_gather, all_reduce, broadcast, recv, reduce, reduce_scatter, scatter, send = (
    _on_any_stream(getattr(distributed, name)) for name in __all__
)
