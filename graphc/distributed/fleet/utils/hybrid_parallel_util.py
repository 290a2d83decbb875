"""Averaging gradients by hand."""

from __future__ import annotations

from collections.abc import Iterable

from graphc.autograd.replicas import average_in_place
from graphc.distributed.fleet.base.topology import HybridCommunicateGroup
from graphc.tracing.groups import team_of
from graphc.tracing.tensor import Tensor

__all__ = ["fused_allreduce_gradients"]


def fused_allreduce_gradients(parameter_list: Iterable[Tensor], hcg: HybridCommunicateGroup | None) -> None:
    """Replace the `.grad` of each parameter by its mean over the ranks, as after a backward pass under `no_sync`."""
    average_in_place(list(parameter_list), team_of(hcg and hcg.get_data_parallel_group()))
