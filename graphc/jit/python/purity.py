"""Which functions a trace may run as they are, which it converts, and which it does in a way of its own."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from graphc.jit.python.outside import is_ours, package_of
from graphc.jit.python.tracer import refuse

Function = TypeVar("Function", bound=Callable[..., Any])

# By the id of the function. NotImplemented leaves the call to the usual rules.
SPECIAL: dict[int, Callable[..., Any]] = {}

# fmt: off
# The parts of graphc that read nothing but their arguments and the mode, and those that are Python like the user's.
PURE = tuple(f"graphc.{name}" for name in (
    "ops", "nn.functional", "tracing", "graph", "transforms", "autograd", "sparse", "distributed", "static.nn",
    "static.helpers", "static.metrics", "static.printing", "framework.backward", "device", "tensor", "jit.replaying",
    "jit.python.native", "fft", "signal", "amp.casting", "base.core", "base.data_feeder", "base.framework", "base.ops",
    "version", "linalg", "geometric", "amp.static", "base.borrowed", "base.incubating", "base.streams",
))
FOLLOWED_CLASSES = tuple(f"graphc.{name}" for name in (
    "nn.layer", "nn.decode", "distribution", "vision", "utils.structures", "base.layer_helper", "base.nests",
))
_FOLLOWED = FOLLOWED_CLASSES + tuple(f"graphc.{name}" for name in (
    "optimizer", "hapi.objective", "jit.translated", "jit.python.equivalents",
))
_WITH_EFFECTS = {
    "seed", "manual_seed", "initial_seed", "set_state", "to_dlpack", "asarray", "spawn", "new_group",
    "destroy_process_group", "_manual_program_seed", "decorate", "sync_params_buffers",
    "restart", "set_default_dtype", "set_printoptions", "from_dlpack", "gradient", "init_parallel_env", "init",
}
_FOLLOWED_STANDARD = {"contextlib", "collections", "_collections_abc", "dataclasses", "functools", "typing", "abc"}
_NUMPY_EFFECTS = ("save", "load", "fromfile", "genfromtxt", "memmap", "seterr", "set_", "tofile", "dump", "errstate")
NUMPY_WRITES = {
    "copyto", "put", "putmask", "put_along_axis", "place", "fill_diagonal", "fill", "sort", "at", "resize", "partition",
}
# fmt: on


def instead_of(*functions: object) -> Callable[[Function], Function]:
    def register(replacement: Function) -> Function:
        SPECIAL.update(dict.fromkeys(map(id, functions), replacement))
        return replacement

    return register


def _is_decorated(function: types.FunctionType) -> bool:
    """By `no_grad` or its like, which hands its arguments to the user's function."""
    return package_of(function) == "graphc.autograd.grad_mode" and hasattr(function, "__wrapped__")


def is_pure(function: object) -> bool:
    """For graphc's own functions."""
    if not isinstance(function, types.FunctionType) or type(function.__globals__) is not dict:
        return False
    return (
        package_of(function).startswith(PURE) and not _is_decorated(function) and function.__name__ not in _WITH_EFFECTS
    )


def is_native_initializer(function: types.FunctionType) -> bool:
    """That of a distribution is followed instead, since it may call the methods of the user's own classes."""
    package = package_of(function)
    return function.__name__ == "__init__" and is_ours(function) and not package.startswith("graphc.distribution.")


def is_followed(function: types.FunctionType) -> bool:
    """Most of the standard library ends in a call that is not pure, and its own name makes the better message."""
    package = package_of(function)
    if is_ours(function):
        return package.startswith(_FOLLOWED) or _is_decorated(function)
    is_installed = function.__code__.co_filename.startswith((sys.base_prefix, "<frozen"))
    return not is_installed or package.partition(".")[0] not in sys.stdlib_module_names - _FOLLOWED_STANDARD


def is_pure_in_numpy(function: Any) -> bool:
    packages = package_of(function) + package_of(type(getattr(function, "__self__", None)))
    return "random" not in packages and not getattr(function, "__name__", "").startswith(_NUMPY_EFFECTS)


def refuse_call(function: Any) -> NoReturn:
    owner = package_of(function) or type(getattr(function, "__self__", None)).__name__
    name = f"{owner}.{getattr(function, '__name__', type(function).__name__)}".removeprefix("builtins.")
    refuse(f"it calls {name}, which is neither converted nor known to be pure")
