"""`paddle._legacy_C_ops`: the older kernels that real code calls, with each setting's name before its value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.graph.errors import ArgumentError, located
from graphc.nn.functional import detection
from graphc.ops import manipulation
from graphc.tracing.tensor import Tensor
from graphc.vision import ops as vision_ops

__all__ = ["argsort", "box_coder", "matrix_nms"]


def _named(settings: Sequence[Any]) -> dict[str, Any]:
    if len(settings) % 2 or not all(isinstance(name, str) for name in settings[::2]):
        raise located(ArgumentError, f"the settings must be names and values in turn, not {settings}")
    return dict(zip(settings[::2], settings[1::2], strict=True))


def argsort(x: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    order = manipulation.argsort(x, **(named := _named(settings)))
    return manipulation.take_along_axis(x, order, named.get("axis", -1)), order


def box_coder(prior_box: Tensor, prior_box_var: Tensor | None, target_box: Tensor, *settings: Any) -> Tensor:
    named = _named(settings)
    shared = named.pop("variance", None)
    return vision_ops.box_coder(prior_box, shared if prior_box_var is None else prior_box_var, target_box, **named)


def matrix_nms(bboxes: Tensor, scores: Tensor, *settings: Any) -> tuple[Tensor | None, ...]:
    table, counts, index = detection.matrix_nms(bboxes, scores, **_named(settings), return_index=True)
    return table, index, counts
