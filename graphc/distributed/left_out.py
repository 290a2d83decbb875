"""Paddle's names for training that graphc leaves out. Programs may import and subclass them, but not use them."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from graphc.utils.left_out import stand_in

SERVERS = "parameter servers", "use fleet's collective mode, with an io.DataLoader and nn.Embedding(sparse=True)"
SPLITTING = "model, pipeline and sharded parallelism", "use the plain layers of nn, and DataParallel for several ranks"

# For each kind and its remedy, the names in each module below `graphc.distributed`.
LEFT_OUT = {
    SERVERS: {
        "": "CountFilterEntry InMemoryDataset ProbabilityEntry QueueDataset ShowClickEntry",
        "fleet": """
            InMemoryDataset MultiSlotDataGenerator MultiSlotStringDataGenerator QueueDataset init_coordinator
            init_server init_worker load_inference_model load_model run_server save_cache_table save_inference_model
            save_persistables shrink stop_worker
        """,
        "fleet.data_generator": "MultiSlotDataGenerator MultiSlotStringDataGenerator",
        "fleet.dataset": "InMemoryDataset QueueDataset TreeIndex",
        "fleet.utils.fs": "HDFSClient LocalFS",
        "ps.coordinator": "FLClient",
    },
    SPLITTING: {
        "": "ProcessMesh Replicate Shard reshard shard_layer shard_tensor split",
        "collective": "_c_concat _c_identity _c_split _mp_allreduce",
        "fleet.meta_parallel": """
            ColumnParallelLinear LayerDesc ParallelCrossEntropy PipelineLayer PipelineParallel RowParallelLinear
            SharedLayerDesc TensorParallel VocabParallelEmbedding get_rng_state_tracker
        """,
        "sharding": "group_sharded_parallel save_group_sharded_model",
    },
}


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, last = name.rpartition(".")
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        setattr(_module(parent), last, sys.modules[name])
    return sys.modules[name]


def install() -> None:
    """Put the names into their modules, and make the modules that hold nothing else."""
    for kind, modules in LEFT_OUT.items():
        for path, names in modules.items():
            module = _module(f"graphc.distributed.{path}".rstrip("."))
            vars(module).update({name: stand_in(name, module.__name__, kind) for name in names.split()})
