"""fleet's switches. Each one either cannot change a result here, or is obeyed, or is refused."""

from __future__ import annotations

import copy
from typing import Any

from graphc.distributed.environment import get_world_size
from graphc.distributed.left_out import SERVERS, SPLITTING
from graphc.graph.errors import ArgumentError, UnsupportedError, located
from graphc.utils.left_out import refuse

# fmt: off
# These tune GPUs, memory or the transport, or count only where there are parameter servers.
_WITHOUT_EFFECT: dict[str, Any] = {
    "a_sync": True, "adam_d2sum": False, "build_strategy": None, "conv_workspace_size_limit": 512,
    "cudnn_batchnorm_spatial_persistent": False, "cudnn_exhaustive_search": False, "execution_strategy": None,
    "find_unused_parameters": False, "fleet_desc_configs": [], "fs_client_param": {}, "fuse_all_reduce_ops": True,
    "fuse_grad_merge": False, "fuse_grad_size_in_MB": 32, "fuse_grad_size_in_num": 8, "heter_ccl_mode": False,
    "hierarchical_allreduce_inter_nranks": 1, "last_comm_group_size_MB": 1.0, "nccl_comm_num": 1, "recompute": False,
    "sparse_table_configs": [], "split_data": True, "sync_nccl_allreduce": True, "use_hierarchical_allreduce": False,
    "without_graph_optimization": True,
}
_LEFT_OUT = {
    **dict.fromkeys(["is_fl_ps_mode", "is_with_coordinator"], SERVERS),
    **dict.fromkeys(["auto", "auto_search", "pipeline", "semi_auto", "sharding", "tensor_parallel"], SPLITTING),
}
_REMEDIES = {
    **dict.fromkeys(["adaptive_localsgd", "dgc", "fp16_allreduce", "localsgd"], "leave it off, for exact gradients"),
    **dict.fromkeys(["asp", "elastic", "lars", "qat"], "leave it off"),
    "lamb": "use optimizer.Lamb",
    "sync_batch_norm": "use nn.SyncBatchNorm.convert_sync_batchnorm",
}
_DEGREES = ("mp_degree", "pp_degree", "sharding_degree", "sep_degree", "ep_degree", "cp_degree")
_CONFIGS: dict[str, dict[str, Any]] = {
    **{f"{name}_configs": {} for name in (*_LEFT_OUT, *_REMEDIES, "a_sync", "recompute", "trainer_desc")},
    "amp_configs": {
        "init_loss_scaling": 32768.0, "incr_every_n_steps": 1000, "decr_every_n_nan_or_inf": 2, "incr_ratio": 2.0,
        "decr_ratio": 0.8, "use_dynamic_loss_scaling": True, "custom_white_list": [], "custom_black_list": [],
        "use_pure_fp16": False, "use_fp16_guard": True,
    },
    "gradient_merge_configs": {"k_steps": 1, "avg": True},
    "gradient_scale_configs": {"scale_strategy": "avg"},
    "hybrid_configs": {"dp_degree": -1, **dict.fromkeys(_DEGREES, 1)},
}
# fmt: on


class DistributedStrategy:
    """Switches for `fleet.init` and `distributed_optimizer`, which refuse those that they cannot obey.

    Assigning to one of the `*_configs` changes only the keys that are given.
    """

    def __init__(self) -> None:
        switches = dict.fromkeys([*_LEFT_OUT, *_REMEDIES, "amp", "gradient_merge"], False)
        vars(self).update(copy.deepcopy(_WITHOUT_EFFECT | _CONFIGS | switches))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a DistributedStrategy has no {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        known = getattr(self, name)
        vars(self)[name] = known | dict(value) if name in _CONFIGS else value

    def _require_supported(self) -> None:
        for name, kind in _LEFT_OUT.items():
            if getattr(self, name):
                refuse(f"strategy.{name}", kind)
        for name, remedy in _REMEDIES.items():
            if getattr(self, name) and (name != "sync_batch_norm" or get_world_size() > 1):
                raise located(UnsupportedError, f"strategy.{name} is not supported", f"hint: {remedy}")
        for name in _DEGREES:
            if self.hybrid_configs[name] > 1:
                refuse(f"{name}={self.hybrid_configs[name]}", SPLITTING)
        if (degree := self.hybrid_configs["dp_degree"]) not in (-1, 1, get_world_size()):
            raise located(ArgumentError, f"dp_degree is {degree}, but the job has {get_world_size()} ranks")
        if (scaling := self.gradient_scale_configs["scale_strategy"]) != "avg":
            raise located(UnsupportedError, f"scale_strategy must be 'avg', not {scaling!r}", "hint: scale the loss")
