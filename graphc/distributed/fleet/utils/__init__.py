"""Trading time for memory. This needs no job."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc.autograd.recomputing import call_recomputed
from graphc.distributed.fleet.utils import hybrid_parallel_util
from graphc.graph.errors import DTypeError, located

__all__ = ["hybrid_parallel_util", "recompute"]


def recompute(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, whose intermediate values the backward pass computes again instead of keeping them.

    Two keywords are not passed on. With `preserve_rng_state=False`, the second call draws other random numbers.
    Keyword arguments, `graphc.grad` and weights that are no arguments all work whatever `use_reentrant` is.
    """
    options = {name: kwargs.pop(name, True) for name in ("preserve_rng_state", "use_reentrant")}
    for name, given in options.items():
        if not isinstance(given, bool):
            raise located(DTypeError, f"{name} must be a bool, not {type(given).__name__}")
    if not callable(function):
        raise located(DTypeError, f"expected a function or a Layer, not {type(function).__name__}")
    return call_recomputed(lambda given: function(*given[0], **given[1]), (args, kwargs), options["preserve_rng_state"])
