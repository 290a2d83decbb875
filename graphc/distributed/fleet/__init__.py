"""Turning a training script into a data-parallel one."""

from __future__ import annotations

from typing import Any, Self, TypeVar

from graphc.amp.static import CustomOpLists, decorate
from graphc.distributed.communication import barrier
from graphc.distributed.environment import ParallelEnv, get_rank, get_world_size, init_parallel_env
from graphc.distributed.fleet import utils
from graphc.distributed.fleet.base.distributed_strategy import DistributedStrategy
from graphc.distributed.fleet.base.role_maker import PaddleCloudRoleMaker, Role, UserDefinedRoleMaker
from graphc.distributed.fleet.base.topology import HybridCommunicateGroup
from graphc.distributed.fleet.base.util_factory import UtilBase
from graphc.graph.errors import DTypeError, UnsupportedError, located
from graphc.nn.layer.data_parallel import DataParallel
from graphc.nn.layer.layers import Layer
from graphc.optimizer.distributed import DistributedOptimizer
from graphc.optimizer.merging import GradientMergeOptimizer
from graphc.tracing.mode import mode

# fmt: off
__all__ = [
    "DistributedStrategy", "Fleet", "HybridCommunicateGroup", "PaddleCloudRoleMaker", "Role", "UserDefinedRoleMaker",
    "UtilBase", "barrier_worker", "distributed_model", "distributed_optimizer", "distributed_scaler",
    "get_hybrid_communicate_group", "init", "is_first_worker", "is_server", "is_worker", "util", "utils",
    "worker_endpoints", "worker_index", "worker_num",
]
# fmt: on

T = TypeVar("T")


def _require(given: object, kind: type, what: str) -> None:
    if not isinstance(given, kind):
        raise located(DTypeError, f"{what} must be of the class {kind.__name__}, not {type(given).__name__}")


class Fleet:
    """A collective job. The functions of this module are the methods of one instance."""

    def __init__(self) -> None:
        self.util, self._user_defined_strategy = UtilBase(), DistributedStrategy()

    def _adopt(self, strategy: DistributedStrategy | None) -> DistributedStrategy:
        if strategy is not None:
            _require(strategy, DistributedStrategy, "strategy")
            strategy._require_supported()
            self._user_defined_strategy = strategy
        return self._user_defined_strategy

    def init(
        self,
        role_maker: PaddleCloudRoleMaker | None = None,
        is_collective: bool = False,
        strategy: DistributedStrategy | None = None,
        log_level: int | str = "INFO",
    ) -> Self:
        """Join the job, as `init_parallel_env` does. It is always collective, and nothing is logged."""
        role = PaddleCloudRoleMaker(is_collective) if role_maker is None else role_maker
        _require(role, PaddleCloudRoleMaker, "role_maker")
        role._require_collective()
        self._adopt(DistributedStrategy() if strategy is None else strategy)
        init_parallel_env()
        return self

    def distributed_model(self, model: Layer) -> Layer:
        """`model` in a `DataParallel`, or in a job of one rank, itself."""
        _require(model, Layer, "model")
        return model if get_world_size() == 1 or isinstance(model, DataParallel) else DataParallel(model)

    def distributed_optimizer(self, optimizer: Any, strategy: DistributedStrategy | None = None) -> Any:
        """Wrap an optimizer so that all ranks start from rank 0's parameters and step by their mean gradients."""
        chosen = self._adopt(strategy)
        if isinstance(optimizer, DistributedOptimizer):
            return optimizer
        if chosen.amp and not mode.static:
            raise located(
                UnsupportedError, "strategy.amp is for Programs", "hint: use amp.auto_cast and amp.GradScaler"
            )
        if chosen.gradient_merge:
            optimizer = GradientMergeOptimizer(optimizer, **chosen.gradient_merge_configs)
        if chosen.amp:
            settings = dict(chosen.amp_configs)
            lists = CustomOpLists(settings.pop("custom_white_list"), settings.pop("custom_black_list"))
            optimizer = decorate(optimizer, lists, **settings)
        return DistributedOptimizer(optimizer)

    def worker_index(self) -> int:
        """This process's rank."""
        return get_rank()

    def worker_num(self) -> int:
        """The number of ranks."""
        return get_world_size()

    def worker_endpoints(self, to_string: bool = False) -> str | list[str]:
        """Those of `ParallelEnv`."""
        endpoints = ParallelEnv().trainer_endpoints
        return ",".join(endpoints) if to_string else endpoints

    def is_first_worker(self) -> bool:
        """Whether this is rank 0."""
        return get_rank() == 0

    def is_worker(self) -> bool:
        """True, for every process."""
        return True

    def is_server(self) -> bool:
        """False, for every process."""
        return False

    def barrier_worker(self) -> None:
        """Wait until every rank has come this far."""
        barrier()

    def get_hybrid_communicate_group(self) -> HybridCommunicateGroup:
        """The job's ranks along each axis of parallelism."""
        return HybridCommunicateGroup()


def distributed_scaler(scaler: T) -> T:
    """`scaler` itself: with a distributed optimizer or model, any scaler skips a step on all ranks or on none."""
    return scaler


fleet = Fleet()
init, distributed_model, distributed_optimizer = fleet.init, fleet.distributed_model, fleet.distributed_optimizer
worker_index, worker_num, is_first_worker = fleet.worker_index, fleet.worker_num, fleet.is_first_worker
is_worker, is_server, barrier_worker, util = fleet.is_worker, fleet.is_server, fleet.barrier_worker, fleet.util
get_hybrid_communicate_group, worker_endpoints = fleet.get_hybrid_communicate_group, fleet.worker_endpoints
rank, nranks, world_size = worker_index, worker_num, worker_num
