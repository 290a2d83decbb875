"""Per-thread settings: eager or static, the default Programs, whether gradients are tracked."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from graphc.graph.dtypes import DType, DTypeLike, as_dtype
from graphc.graph.errors import DTypeError, Location, located
from graphc.graph.graph import Program

if TYPE_CHECKING:
    from graphc.tracing.bind import Frame


class Mode(threading.local):
    """The class attributes are the process's defaults; a thread's assignments shadow them for that thread alone."""

    static = False
    main_program = Program()
    startup_program = Program()
    frame: Frame | None = None  # The Block being recorded, where that is not simply the main Program's.
    grad_enabled = True
    location: Location | None = None  # Where new ops say they come from, instead of the call stack.
    training_only = False
    default_dtype = DType.float32


mode = Mode()


@contextmanager
def using(**settings: Any) -> Iterator[None]:
    """Change attributes of this thread's mode for the length of a `with` block."""
    own = vars(mode)
    saved = {key: own[key] for key in settings if key in own}
    own.update(settings)
    try:
        yield
    finally:
        for key in settings:
            own.pop(key, None)
        own.update(saved)


def _switch(static: bool) -> None:
    mode.static = static
    if threading.current_thread() is threading.main_thread():
        Mode.static = static


def enable_static() -> None:
    """Record ops into the default main Program from now on. Other threads follow the main thread until they choose."""
    _switch(True)


def disable_static(place: object = None) -> None:
    """Evaluate ops at once from now on. `place` may only be the CPU."""
    from graphc.tracing.places import require_cpu

    require_cpu(place)
    _switch(False)


def in_dynamic_mode() -> bool:
    """Whether ops are evaluated at once rather than recorded."""
    return mode.frame is None and not mode.static


def get_default_dtype() -> str:
    """The name of the dtype that Python floats and new parameters get."""
    return mode.default_dtype.name


def set_default_dtype(d: DTypeLike) -> None:
    """Set the dtype that Python floats and new parameters get, for the whole process."""
    if not as_dtype(d).is_float:
        raise located(DTypeError, f"the default dtype must be a floating-point type, not {as_dtype(d).name}")
    Mode.default_dtype = as_dtype(d)
