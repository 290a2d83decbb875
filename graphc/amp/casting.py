"""Switching the casts on and off."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from graphc.amp.lists import Names, casts_for, known_level
from graphc.graph.dtypes import DTypeLike
from graphc.tracing.casts import Casts, start_casting
from graphc.tracing.mode import mode
from graphc.tracing.places import as_place

Function = TypeVar("Function", bound=Callable[..., Any])


class auto_cast:
    """In the `with` block or the decorated function, ops cast their float32 and half-precision operands.

    Products and convolutions compute in `dtype`. At level "O1", ops that overflow or add up many numbers compute in
    float32, and at "OD" all others do. Any other op promotes mixed operands; at "O2" without `use_promote`, it computes
    in `dtype`. The custom lists take Paddle's op names or the names of functions.
    """

    def __init__(
        self,
        enable: bool = True,
        custom_white_list: Names = None,
        custom_black_list: Names = None,
        level: str = "O1",
        dtype: DTypeLike = "float16",
        use_promote: bool = True,
    ) -> None:
        known_level(level)
        self._casts = casts_for(level, dtype, custom_white_list, custom_black_list, use_promote) if enable else None
        self._previous: list[Casts | None] = []
        if self._casts:
            start_casting()

    def __enter__(self) -> None:
        self._previous.append(mode.casts)
        mode.casts = self._casts

    def __exit__(self, *exception: object) -> None:
        mode.casts = self._previous.pop()

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(Function, functools.wraps(function)(call))


def autocast(
    device_type: str | None, dtype: DTypeLike = "float16", enabled: bool = True, cache_enabled: bool = True
) -> auto_cast:
    """`auto_cast`, as PyTorch spells it. It casts on the CPU whatever `device_type` is."""
    return auto_cast(enabled, dtype=dtype)


def is_autocast_enabled(device_type: object = None) -> bool:
    """Whether ops in this thread cast their operands."""
    return mode.casts is not None


def get_autocast_dtype(device_type: object = None) -> str:
    """The name of the dtype that `auto_cast` casts to, and outside it "float16"."""
    return mode.casts.dtype.label if mode.casts else "float16"


def is_float16_supported(device: object = None) -> bool:
    """On a GPU. On the CPU float16 works too, but as with Paddle, a script that asks is faster without it."""
    return as_place(device).is_gpu_place()


def is_bfloat16_supported(device: object = None) -> bool:
    """True, as on Paddle's CPU build."""
    return True
