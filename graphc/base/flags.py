"""Paddle's switches for a whole process."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphc.debug import nans
from graphc.graph.errors import ArgumentError, DTypeError, located
from graphc.runtime.execution.runner import Runner

__all__ = ["disable_signal_handler", "get_flags", "set_flags"]

_FIND_NANS = "FLAGS_check_nan_inf"
# These choose among ways to the same result, mostly on a GPU. Each is listed with its first value.
_HARMLESS: dict[str, Any] = {
    "allocator_strategy": "auto_growth",
    "call_stack_level": 1,
    "conv_workspace_size_limit": 512,
    "cudnn_exhaustive_search_times": -1,
    "eager_delete_tensor_gb": 0.0,
    "embedding_deterministic": 0,
    "fraction_of_cpu_memory_to_use": 1.0,
    "fraction_of_gpu_memory_to_use": 0.92,
    "max_inplace_grad_add": 0,
    "memory_fraction_of_eager_deletion": 1.0,
    "selected_gpus": "",
    **dict.fromkeys(["enable_pir_api", "fast_eager_deletion_mode", "use_stride_kernel"], True),
    **dict.fromkeys(["benchmark", "cpu_deterministic", "cudnn_batchnorm_spatial_persistent", "use_cinn"], False),
    **dict.fromkeys(["cudnn_deterministic", "cudnn_exhaustive_search", "enable_pir_in_executor"], False),
    **dict.fromkeys(["prim_all", "prim_backward", "prim_forward", "sort_sum_gradient", "use_system_allocator"], False),
    **dict.fromkeys(["enable_cublas_tensor_op_math", "use_autotune", "use_mkldnn", "use_onednn"], False),
}
# So do all of these families. They have no value until one is set.
_FAMILIES = re.compile(
    r"FLAGS_.*(alloc|cinn|cublas|cuda|cudnn|dy2st|executor|fus(e|ion)|gpu|_in_mb|mem(ory)?\b|memory_|mkl|nccl|num_threads"
    r"|onednn|parallelism|pir|prim_|stride|tcp_|trt)"
)
_values = {f"FLAGS_{name}": value for name, value in _HARMLESS.items()}


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The value of a flag, or of each in a list."""
    if not isinstance(flags, str | list | tuple):
        raise located(DTypeError, f"takes a flag's name or a list of them, not {type(flags).__name__}")
    names = [flags] if isinstance(flags, str) else flags
    current = _values | {_FIND_NANS: Runner.finds_nans}
    if unknown := [name for name in names if name not in current]:
        raise located(ArgumentError, f"graphc has no flag {unknown[0]!r}", f"it has {', '.join(sorted(current))}")
    return {name: current[name] for name in names}


def set_flags(flags: Mapping[str, Any]) -> None:
    """`FLAGS_check_nan_inf` switches `debug.find_nans`. Those for memory, cuDNN and the like change no result."""
    if not isinstance(flags, Mapping):
        raise located(DTypeError, f"takes a dict, not {type(flags).__name__}")
    get_flags([name for name in flags if not _FAMILIES.match(str(name))])
    _values.update(flags)
    if _FIND_NANS in flags:
        nans.switch(bool(flags[_FIND_NANS]))


def disable_signal_handler() -> None:
    """Leave signals to the program. graphc keeps no handler of its own, so that is so already."""
