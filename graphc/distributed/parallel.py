"""Where older programs look for these names."""

from types import SimpleNamespace

from graphc.distributed.environment import ParallelEnv, get_rank, get_world_size, init_parallel_env, is_initialized
from graphc.nn.layer.data_parallel import DataParallel

__all__ = ["DataParallel", "ParallelEnv", "get_rank", "get_world_size", "init_parallel_env", "parallel_helper"]

parallel_helper = SimpleNamespace(_is_parallel_ctx_initialized=is_initialized)
