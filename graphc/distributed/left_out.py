"""Paddle's names for training that graphc leaves out. Programs may import and subclass them, but not use them."""

from __future__ import annotations

import enum
import importlib
import sys
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from graphc.graph.dtypes import DType
from graphc.paddle_layout import HOMES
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
        "fleet.base.private_helper_function": "wait_server_ready",
        "fleet.data_generator": "MultiSlotDataGenerator MultiSlotStringDataGenerator",
        "fleet.dataset": "InMemoryDataset QueueDataset TreeIndex",
        "fleet.utils.fs": "HDFSClient LocalFS",
        "fleet.utils.ps_util": "DistributedInfer",
        "ps.coordinator": "FLClient",
    },
    SPLITTING: {
        "": "ColWiseParallel Partial ProcessMesh RowWiseParallel reshard shard_layer shard_tensor split",
        "collective": "_c_concat _c_identity _c_split _mp_allreduce",
        "fleet.layers.mpu": "mp_layers mp_ops",
        "fleet.meta_optimizers.dygraph_optimizer": "DygraphShardingOptimizer HybridParallelOptimizer",
        "fleet.meta_optimizers.dygraph_optimizer.dygraph_sharding_optimizer": "DygraphShardingOptimizer",
        "fleet.meta_optimizers.dygraph_optimizer.hybrid_parallel_optimizer": "HybridParallelOptimizer",
        "fleet.meta_optimizers.sharding.utils": "add_sync_comm save_persistables",
        "fleet.meta_parallel": """
            ColumnParallelLinear LayerDesc ParallelCrossEntropy PipelineLayer PipelineParallel RowParallelLinear
            SharedLayerDesc TensorParallel VocabParallelEmbedding
        """,
        "fleet.meta_parallel.parallel_layers": "PipelineLayer SharedLayerDesc",
        "fleet.meta_parallel.sharding.group_sharded_optimizer_stage2": "GroupShardedOptimizerStage2",
        "fleet.meta_parallel.sharding.group_sharded_storage": "GradStorage ParamStorage",
        "fleet.meta_parallel.sharding.group_sharded_utils": "GroupShardedScaler",
        "fleet.model": "PipelineParallel",
        "fleet.utils.mix_precision_utils": "MixPrecisionLayer MixPrecisionOptimizer MixPrecisionScaler",
        "fleet.utils.sequence_parallel_utils": """
            AllGatherOp ColumnSequenceParallelLinear GatherOp ReduceScatterOp RowSequenceParallelLinear ScatterOp
            mark_as_sequence_parallel_parameter register_sequence_parallel_allreduce_hooks
        """,
        "fleet.utils.tensor_fusion_helper": "fused_parameters",
        "sharding": "group_sharded_parallel save_group_sharded_model",
    },
}


@dataclass(frozen=True)
class Replicate:
    """A placement, which programs make as they are imported. What would apply one is left out."""


@dataclass(frozen=True)
class Shard:
    """The placement that splits an axis."""

    dim: int


class Type(enum.Enum):
    """The dtypes of sharded storage, by which programs fill tables as they are imported."""

    fp16, bf16, fp32 = DType.float16, DType.bfloat16, DType.float32


def _module(name: str) -> ModuleType:
    if name not in sys.modules:
        parent, _, last = name.rpartition(".")
        package = _module(parent)
        if name.removeprefix("graphc.") in HOMES:  # It has names that work, too.
            return importlib.import_module(name)
        sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        setattr(package, last, sys.modules[name])
    return sys.modules[name]


def install() -> None:
    """Put the names into their modules, and make the modules that hold nothing else."""
    for kind, modules in LEFT_OUT.items():
        for path, names in modules.items():
            module = _module(f"graphc.distributed.{path}".rstrip("."))
            vars(module).update({name: stand_in(name, module.__name__, kind) for name in names.split()})
    vars(_module("graphc.distributed.fleet.meta_parallel.sharding.group_sharded_utils"))["Type"] = Type
