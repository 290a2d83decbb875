"""Paddle's ways of saying how a Program is compiled, and where its ops run."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphc.framework.program import Program
from graphc.graph.errors import ArgumentError, DTypeError, UnsupportedError, located
from graphc.tracing.world import rank_and_size

__all__ = ["BuildStrategy", "CompiledProgram", "ExecutionStrategy", "device_guard"]


class _ReduceStrategy(enum.Enum):
    """How Paddle combines the gradients of several devices."""

    AllReduce = 0
    Reduce = 1


# These choose among ways to the same result. Each is listed with its value in Paddle.
_HARMLESS: dict[str, Any] = {
    "debug_graphviz_path": "",
    "memory_optimize": None,
    "reduce_strategy": _ReduceStrategy.AllReduce,
    "nccl_comm_num": 1,
    "hierarchical_allreduce_inter_nranks": 0,
    **dict.fromkeys(["enable_backward_optimizer_op_deps", "enable_inplace", "fuse_all_reduce_ops"], True),
    **dict.fromkeys(["fuse_bn_add_act_ops", "fuse_broadcast_ops"], True),
    **dict.fromkeys(["allow_cuda_graph_capture", "build_cinn_pass", "cache_runtime_context", "enable_addto"], False),
    **dict.fromkeys(["enable_auto_fusion", "fuse_adamw", "fuse_all_optimizer_ops", "fuse_bn_act_ops"], False),
    **dict.fromkeys(["fuse_dot_product_attention", "fuse_elewise_add_act_ops", "fuse_gemm_epilogue"], False),
    **dict.fromkeys(["fuse_relu_depthwise_conv", "fuse_resunit", "fused_attention", "fused_feedforward"], False),
    **dict.fromkeys(["sequential_run", "use_hierarchical_allreduce"], False),
}
# These would change what a run does, so they keep these values.
_FIXED = {"sync_batch_norm": False, "async_mode": False, "num_trainers": 1, "trainer_id": 0}


class BuildStrategy:
    """Paddle's switches for fusion and memory. graphc makes those choices itself; `graphc.passes` changes them.

    A switch that cannot change a result may be set, and one that could is refused.
    """

    ReduceStrategy = _ReduceStrategy

    def __init__(self) -> None:
        vars(self).update(_HARMLESS | _FIXED)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise AttributeError(f"BuildStrategy has no switch named {name!r}")
        is_moot = name == "sync_batch_norm" and rank_and_size()[1] == 1
        if name in _FIXED and value != _FIXED[name] and not is_moot:
            raise located(UnsupportedError, f"BuildStrategy.{name}={value!r} is not supported")
        vars(self)[name] = value


@dataclasses.dataclass(slots=True)
class ExecutionStrategy:
    """How Paddle 2 scheduled a Program's ops. No result depends on it."""

    num_threads: int = 0
    num_iteration_per_drop_scope: int = 100
    use_experimental_executor: bool = False
    use_thread_barrier: bool = False
    allow_op_delay: bool = False


def check_strategy(build_strategy: object) -> None:
    if not isinstance(build_strategy, BuildStrategy | None):
        raise located(DTypeError, f"build_strategy must be a BuildStrategy, not {type(build_strategy).__name__}")


def CompiledProgram(program_or_graph: Program, build_strategy: BuildStrategy | None = None) -> Program:
    """The Program itself, since `Executor.run` compiles every Program. A `debug_graphviz_path` gets its graph."""
    check_strategy(build_strategy)
    if not isinstance(program_or_graph, Program):
        raise located(DTypeError, f"takes a Program, not {type(program_or_graph).__name__}")
    if path := build_strategy and vars(build_strategy)["debug_graphviz_path"]:
        Path(path).write_text(program_or_graph.to_dot(), encoding="utf-8")
    return program_or_graph


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Say where ops would best run. As in Paddle, they run on the Executor's device if it has no other."""
    if device not in (None, "") and not (isinstance(device, str) and re.fullmatch(r"cpu|(gpu|xpu|dcu)(:\w+)?", device)):
        raise located(ArgumentError, f"the device must be 'cpu', 'gpu', 'gpu:N' or None, not {device!r}")
    yield
