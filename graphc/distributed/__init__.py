"""Data-parallel training on MPI. Start the script with `python -m graphc.distributed.launch` or `mpiexec`."""

from graphc.distributed import fleet, left_out, parallel
from graphc.distributed.communication import ReduceOp, all_gather, all_reduce, barrier, broadcast, reduce, wait
from graphc.distributed.dealing import (
    all_gather_object,
    alltoall,
    alltoall_single,
    broadcast_object_list,
    gather,
    reduce_scatter,
    scatter,
    scatter_object_list,
)
from graphc.distributed.environment import (
    ParallelEnv,
    destroy_process_group,
    get_backend,
    get_group,
    get_rank,
    get_world_size,
    init_parallel_env,
    is_available,
    is_initialized,
    new_group,
)
from graphc.distributed.left_out import Replicate as Replicate
from graphc.distributed.left_out import Shard as Shard
from graphc.distributed.messages import (
    P2POp,
    batch_isend_irecv,
    irecv,
    isend,
    recv,
    recv_object_list,
    send,
    send_object_list,
)
from graphc.distributed.spawning import spawn
from graphc.nn.layer.data_parallel import DataParallel

# fmt: off
__all__ = [
    "DataParallel", "P2POp", "ParallelEnv", "ReduceOp", "all_gather", "all_gather_object", "all_reduce", "alltoall",
    "alltoall_single", "barrier", "batch_isend_irecv", "broadcast", "broadcast_object_list", "destroy_process_group",
    "fleet", "gather", "get_backend", "get_group", "get_rank", "get_world_size", "init_parallel_env", "irecv",
    "is_available", "is_initialized", "isend", "new_group", "parallel", "recv", "recv_object_list", "reduce",
    "reduce_scatter", "scatter", "scatter_object_list", "send", "send_object_list", "spawn", "wait",
]
# fmt: on

left_out.install()
