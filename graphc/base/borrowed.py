"""Private helpers of Paddle's that suites import, though they are no part of its API."""

from __future__ import annotations

import enum
import logging
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from graphc.distributed.communication import ReduceOp, all_gather, broadcast
from graphc.distributed.left_out import SPLITTING
from graphc.graph.dtypes import DTypeLike
from graphc.graph.errors import ArgumentError, located
from graphc.io.loader import _Epoch as _DataLoaderIterBase
from graphc.nn.layer.function import named
from graphc.nn.layer.instance_norm import _InstanceNormBase
from graphc.nn.layer.layers import Layer
from graphc.ops.manipulation import concat
from graphc.ops.math import standard_normal
from graphc.tracing.groups import Group, as_group
from graphc.tracing.mode import mode, using
from graphc.tracing.places import as_place as _convert_to_place
from graphc.tracing.random_bits import drawing_from
from graphc.tracing.tensor import IntsLike, Tensor
from graphc.utils.left_out import refuse, stand_in

if TYPE_CHECKING:
    from graphc.vision.transforms.kinds import AnyImage

# fmt: off
__all__ = [
    "Group", "OptimizerState", "_DataLoaderIterBase", "_InstanceNormBase", "_all_gather", "_check_input",
    "_convert_to_place", "_get_global_group", "_get_image_size", "_get_reduce_op", "amp_global_state", "amp_state",
    "check_recompute_necessary", "gaussian", "in_declarative_mode", "logger", "switch_rng_state_tracker",
    "sync_params_buffers", "to_list",
]
# fmt: on

OptimizerState = enum.Enum("OptimizerState", ["INIT", "UNSCALED", "STEPPED"], start=0)
logger = logging.getLogger("graphc.fleet")
switch_rng_state_tracker = stand_in("switch_rng_state_tracker", "graphc.distributed.fleet.recompute", SPLITTING)


def amp_state() -> object:
    """What `auto_cast` has set, or None outside it."""
    return mode.casts


def amp_global_state() -> SimpleNamespace:
    return SimpleNamespace(amp_dtype=mode.casts.dtype.label if mode.casts else "float32")


def in_declarative_mode() -> bool:
    """Code asks this to leave out what Paddle's `to_static` cannot convert. Here that traces the eager code."""
    return False


def check_recompute_necessary(inputs: object) -> None:
    """Paddle warns if no input has a gradient, since its weights then get none. Here they do."""


def _get_reduce_op(reduce_op: int, func_name: str = "") -> ReduceOp:
    return ReduceOp(reduce_op)


def _get_global_group() -> Group:
    return as_group(None)


def sync_params_buffers(
    model: Layer,
    comm_group: Group | None = None,
    src_rank: int = 0,
    is_model_parallel: bool = False,
    fuse_params: bool = True,
) -> None:
    """Give every rank the parameters and buffers of one."""
    if is_model_parallel:
        refuse("is_model_parallel", SPLITTING)
    with using(grad_enabled=False):
        for x in (*model.parameters(), *model.buffers()):
            if not getattr(x, "no_sync", False):
                broadcast(x, src_rank, comm_group)


def gaussian(
    shape: IntsLike,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    with drawing_from(seed):
        return named(standard_normal(shape, dtype) * std + mean, name)


def to_list(items: Any) -> list[Any] | None:
    return None if items is None else list(items) if isinstance(items, list | tuple) else [items]


def _all_gather(x: Tensor) -> Tensor:
    """The rows of all ranks."""
    parts: list[Tensor] = []
    all_gather(parts, x)
    return concat(parts)


def _get_image_size(img: AnyImage) -> tuple[int, int]:
    from graphc.vision.transforms.kinds import height_and_width  # Any missed name of `device` loads this module.

    return height_and_width(img)[::-1]


def _check_input(
    value: float | Sequence[float],
    name: str,
    center: float = 1,
    bound: tuple[float, float] = (0, math.inf),
    clip_first_on_zero: bool = True,
) -> Sequence[float] | None:
    """The range that a colour transform draws from, given as that or as its radius. None if it changes nothing."""
    if isinstance(value, Sequence):
        is_valid = len(value) == 2 and bound[0] <= value[0] <= value[1] <= bound[1]
    else:
        is_valid, value = value >= 0, [max(center - value, 0 if clip_first_on_zero else -math.inf), center + value]
    if not is_valid:
        raise located(ArgumentError, f"{name} must be a radius, or a range within {bound}, but it gives {value}")
    return None if value[0] == value[1] == center else value
