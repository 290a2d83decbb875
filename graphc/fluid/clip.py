"""Gradient clipping under the names of Paddle 1.8."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.framework.defaults import default_main_program
from graphc.framework.program import Program
from graphc.graph.errors import DTypeError, located
from graphc.nn import ClipGradByGlobalNorm as GradientClipByGlobalNorm
from graphc.nn import ClipGradByNorm as GradientClipByNorm
from graphc.nn import ClipGradByValue as GradientClipByValue
from graphc.nn.clip import ClipGradBase
from graphc.tracing.tensor import Tensor

__all__ = ["GradientClipByGlobalNorm", "GradientClipByNorm", "GradientClipByValue", "set_gradient_clip"]


def set_gradient_clip(
    clip: ClipGradBase, param_list: Sequence[Tensor | str] | None = None, program: Program | None = None
) -> None:
    """Have later optimizers without a `grad_clip` clip these parameters, by default all that the Program has now."""
    if not isinstance(clip, ClipGradBase):
        raise located(DTypeError, f"clip must be one of GradientClipBy..., not {type(clip).__name__}")
    program = default_main_program() if program is None else program
    for parameter in program.all_parameters() if param_list is None else param_list:
        vars(program.var(parameter) if isinstance(parameter, str) else parameter)["gradient_clip_attr"] = clip
