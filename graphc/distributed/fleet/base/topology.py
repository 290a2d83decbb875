"""The job as Paddle's hybrid parallelism sees it."""

from __future__ import annotations

from graphc.distributed.environment import get_rank, get_world_size
from graphc.tracing.groups import Group, as_group


class HybridCommunicateGroup:
    """All ranks share the data. Along the axes of the model, the pipeline and sharding, each is alone."""

    def __init__(self) -> None:
        self.global_rank, self.nranks = get_rank(), get_world_size()

    def get_global_rank(self) -> int:
        return self.global_rank

    def get_data_parallel_world_size(self) -> int:
        return self.nranks

    def get_data_parallel_group(self) -> Group:
        return as_group(None)

    def get_model_parallel_rank(self) -> int:
        return 0

    def get_model_parallel_world_size(self) -> int:
        return 1

    def get_model_parallel_group(self) -> Group:
        return Group(0, -1, [self.global_rank])

    get_data_parallel_rank = get_model_parallel_group_src_rank = get_sharding_parallel_group_src_rank = get_global_rank
    get_data_parallel_group_src_rank = get_sharding_parallel_rank = get_stage_id = get_model_parallel_rank
    get_pipe_parallel_world_size = get_sharding_parallel_world_size = get_model_parallel_world_size
    get_sep_parallel_world_size = get_model_parallel_world_size
    get_pipe_parallel_group = get_sharding_parallel_group = get_model_parallel_group
