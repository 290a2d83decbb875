"""Modes, and the classes of Programs under their internal names. Paddle's two IRs are one here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from graphc.base.core import DataType
from graphc.base.flags import get_flags, set_flags
from graphc.base.persistables import is_parameter, is_persistable
from graphc.framework.defaults import default_main_program, default_startup_program, program_guard, statically
from graphc.framework.program import Program
from graphc.framework.variables import Parameter
from graphc.graph.dtypes import as_dtype as convert_np_dtype_to_dtype_
from graphc.graph.errors import UnsupportedError, located
from graphc.static import name_scope
from graphc.tracing.bind import acts_eagerly
from graphc.tracing.bind import in_dynamic_mode as in_dygraph_mode
from graphc.tracing.mode import using
from graphc.tracing.places import current_place
from graphc.tracing.tensor import Tensor
from graphc.utils import unique_name

# fmt: off
__all__ = [
    "Block", "DataType", "DygraphOldIrGuard", "DygraphPirGuard", "EagerParamBase", "IrGuard", "OldIrGuard", "Parameter",
    "Program", "Value", "Variable", "_current_expected_place", "_current_expected_place_", "_dygraph_guard",
    "_manual_program_seed", "_no_check_dy2st_diff", "_stride_in_no_check_dy2st_diff", "convert_np_dtype_to_dtype_",
    "default_main_program", "default_startup_program", "dygraph_only", "get_flags", "in_dygraph_mode",
    "in_dynamic_or_pir_mode", "in_pir_mode", "is_parameter", "is_persistable", "name_scope", "program_guard",
    "set_flags", "test_with_pir_api", "unique_name", "use_pir_api",
]
# fmt: on

Function = TypeVar("Function", bound=Callable[..., Any])

Block, EagerParamBase = Program, Parameter
Value = Variable = Tensor
_current_expected_place = _current_expected_place_ = current_place
_no_check_dy2st_diff = _stride_in_no_check_dy2st_diff = nullcontext


def use_pir_api() -> bool:
    """Code asks this to choose `.json` over `.pdmodel`, and ops over named variables. graphc has the latter two."""
    return False


def in_dynamic_or_pir_mode() -> bool:
    """Code asks this to call an op, and not to append its description to a block."""
    return True


def in_pir_mode() -> bool:
    return not in_dygraph_mode()


@contextmanager
def DygraphOldIrGuard() -> Iterator[None]:
    """New default Programs inside a `with` block, which is what a change of IR comes to."""
    with program_guard(Program(), Program()):
        yield


@contextmanager
def IrGuard() -> Iterator[None]:
    """The same, in static mode."""
    with statically(), DygraphOldIrGuard():
        yield


OldIrGuard, DygraphPirGuard = IrGuard, DygraphOldIrGuard


def _dygraph_guard(tracer: object) -> AbstractContextManager[object]:
    """Static mode inside a `with` block if there is no tracer, and else eager mode."""
    return statically() if tracer is None else using(static=None)


def test_with_pir_api(function: Function) -> Any:
    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        with IrGuard():
            return function(*args, **kwargs)

    return guarded


vars(test_with_pir_api)["__test__"] = False  # pytest would collect it from a file that imports it.


def dygraph_only(function: Function) -> Any:
    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not acts_eagerly():
            raise located(UnsupportedError, f"{function.__name__} works in eager mode only")
        return function(*args, **kwargs)

    return checked


def _manual_program_seed(seed: int) -> None:
    default_main_program().random_seed = default_startup_program().random_seed = seed
