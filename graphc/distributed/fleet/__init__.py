"""Turning a training script into a data-parallel one."""

from __future__ import annotations

from graphc.distributed.environment import init_parallel_env
from graphc.distributed.fleet import utils
from graphc.graph.errors import DTypeError, UnsupportedError, located
from graphc.optimizer import Optimizer
from graphc.optimizer.distributed import DistributedOptimizer

__all__ = ["distributed_optimizer", "init", "utils"]


def _refuse(**arguments: object) -> None:
    for name, given in arguments.items():
        if given is not None:
            raise located(UnsupportedError, f"{name} is not supported")


def init(
    role_maker: None = None, is_collective: bool = False, strategy: None = None, log_level: int | str = "INFO"
) -> None:
    """Join the job, as `init_parallel_env` does. Nothing is logged, at any `log_level`."""
    _refuse(role_maker=role_maker, strategy=strategy)
    if not is_collective:
        raise located(UnsupportedError, "there are no parameter servers", "hint: pass is_collective=True")
    init_parallel_env()


def distributed_optimizer(optimizer: Optimizer, strategy: None = None) -> DistributedOptimizer:
    """Wrap an optimizer so that all ranks start from rank 0's parameters and step by the mean of their gradients."""
    _refuse(strategy=strategy)
    if not isinstance(optimizer, Optimizer):
        raise located(DTypeError, f"optimizer must be an Optimizer, not {type(optimizer).__name__}")
    return DistributedOptimizer(optimizer)
