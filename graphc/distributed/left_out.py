"""Paddle's names for training that graphc leaves out. Programs may import and subclass them, but not use them."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, NoReturn

from graphc.graph.errors import UnsupportedError, located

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


def refuse(subject: str, kind: tuple[str, str]) -> NoReturn:
    raise located(UnsupportedError, f"{subject} is for {kind[0]}, which graphc leaves out", f"hint: {kind[1]}")


def _stand_in(name: str, module: str, kind: tuple[str, str]) -> type:
    """A class serves for a function too: calling either raises."""

    def new(cls: type, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(name, kind)

    return type(name, (), {"__new__": new, "__module__": module, "__doc__": f"Left out, with {kind[0]}."})


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, last = name.rpartition(".")
        sys.modules[name] = ModuleType(name)
        setattr(_module(parent), last, sys.modules[name])
    return sys.modules[name]


def install() -> None:
    """Put the names into their modules, and make the modules that hold nothing else."""
    for kind, modules in LEFT_OUT.items():
        for path, names in modules.items():
            module = _module(f"graphc.distributed.{path}".rstrip("."))
            vars(module).update({name: _stand_in(name, module.__name__, kind) for name in names.split()})
