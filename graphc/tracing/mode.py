"""Per-thread settings: which interpreter gets ops, and whether gradients are tracked."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from operator import setitem
from typing import TYPE_CHECKING, Any, TypeVar

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import DTypeError, Location, located
from graphc.utils.signals import bracket

if TYPE_CHECKING:
    from graphc.gpu.cards import Card
    from graphc.tracing.casts import Casts
    from graphc.tracing.interpreter import Interpreter

T = TypeVar("T")


class Settings(threading.local):
    """The class attributes are the process's defaults; a thread's assignments shadow them for that thread alone."""

    def using(self, gives: T = None, /, **settings: Any) -> AbstractContextManager[T]:  # type: ignore[assignment]
        """Change this thread's settings for the length of a `with` block, however that is interrupted."""
        own = self.__dict__
        undo = [partial(setitem, own, key, own[key]) if key in own else partial(own.pop, key, None) for key in settings]
        return bracket(partial(own.update, settings), undo, gives)


class Mode(Settings):
    static: Interpreter | None = None  # In static mode, what records into the default main Program.
    interpreter: Interpreter | None = None  # What gets the ops for now, instead of the mode's own interpreter.
    grad_enabled = True
    is_compiled_call = False  # Whether a function of `to_static` is running eagerly.
    location: Location | None = None  # Where new ops say they come from, instead of the call stack.
    scope = ""  # The path that new ops get, and the paths of the Layers in the innermost one, by their ids.
    members: Callable[[], Mapping[int, str]] | None = None
    group = 0  # The group of updates that new ops belong to.
    default_dtype = DType.float32
    device: tuple[Card | None] | None = None  # That of the public op which is running, once a GPU is used.
    casts: Casts | None = None  # Those of `amp.auto_cast`, for the public op that is called next.


mode = Mode()
using = mode.using
CASTS_ARE_USED: list[bool] = []  # Empty until the first `auto_cast`. It is quicker to ask than `mode`.


def set_static(recorder: Interpreter | None) -> None:
    """Enter static mode, or with None leave it. Other threads follow the main thread until they choose."""
    mode.static = recorder
    if threading.current_thread() is threading.main_thread():
        Mode.static = recorder


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters get."""
    return mode.default_dtype.label


def set_default_dtype(d: DTypeLike) -> None:
    """Set the dtype that Python floats and new parameters get, for the whole process."""
    if not as_dtype(d).is_float:
        raise located(DTypeError, f"the default dtype must be a floating-point type, not {as_dtype(d).label}")
    Mode.default_dtype = as_dtype(d)
