"""Data-parallel training on MPI. Start the script with `mpiexec -n 4 python train.py`."""

from graphc.distributed import fleet
from graphc.distributed.communication import ReduceOp, all_gather, all_reduce, barrier, broadcast
from graphc.distributed.environment import get_rank, get_world_size, init_parallel_env, is_initialized

# fmt: off
__all__ = [
    "ReduceOp", "all_gather", "all_reduce", "barrier", "broadcast", "fleet", "get_rank", "get_world_size",
    "init_parallel_env", "is_initialized",
]
