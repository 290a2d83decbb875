"""Private helpers of Paddle's that suites import, though they are no part of its API."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphc.distributed.communication import all_gather
from graphc.graph.errors import ArgumentError, located
from graphc.nn.layer.instance_norm import _InstanceNormBase
from graphc.ops.manipulation import concat
from graphc.tracing.places import as_place as _convert_to_place
from graphc.tracing.tensor import Tensor

if TYPE_CHECKING:
    from graphc.vision.transforms.kinds import AnyImage

__all__ = ["_InstanceNormBase", "_all_gather", "_check_input", "_convert_to_place", "_get_image_size"]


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
