"""Gradient clipping, for an optimizer's `grad_clip`."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, located
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.bind import apply
from graphc.tracing.composite import composite
from graphc.tracing.mode import using
from graphc.tracing.precision import floating
from graphc.tracing.tensor import Tensor
from graphc.transforms.row_gradient import as_rows, coalesce, map_rows

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]


class ClipGradBase:
    """Called with (parameter, gradient) pairs, it returns them clipped, except where `need_clip` is False."""

    def __call__(self, params_grads: Sequence[tuple[Tensor, Tensor | None]]) -> list[tuple[Tensor, Tensor]]:
        return self._dygraph_clip(params_grads)

    def _dygraph_clip(self, params_grads: Sequence[tuple[Tensor, Tensor | None]]) -> list[tuple[Tensor, Tensor]]:
        """What Paddle's subclasses override. Here it serves both modes."""
        pairs = [(parameter, gradient) for parameter, gradient in params_grads if gradient is not None]
        chosen = [getattr(parameter, "need_clip", True) for parameter, _ in pairs]
        with using(grad_enabled=False):
            gradients = [coalesce(gradient) for (_, gradient), clips in zip(pairs, chosen, strict=True) if clips]
            clipped = iter(self._clip(gradients) if gradients else ())
        return [(p, next(clipped) if clips else g) for (p, g), clips in zip(pairs, chosen, strict=True)]

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError(f"{type(self).__name__} must define _clip")


GradientClipBase = ClipGradBase  # Paddle has both names.


class ClipGradByValue(ClipGradBase):
    """Limit each element of each gradient to [`min`, `max`]. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if not self.min <= self.max:
            raise located(ArgumentError, f"min is {self.min}, which is above max, {self.max}")

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        def limit(x: Tensor) -> Tensor:
            return minimum(maximum(x, self.min), self.max)

        return [map_rows(g, limit) if self.min <= 0 <= self.max else limit(g) for g in gradients]

    def __str__(self) -> str:
        return f"Clip Gradient By Value, min = {self.min:f}, max={self.max:f}"


@composite("squared_norm")
def _squared_norm(x: Tensor) -> Tensor:
    # In float64, because the gradients that most need clipping are those whose squares overflow float32.
    wide = core.cast(abs(x) if x.dtype.is_complex else x, DType.float64)
    return core.reduce(wide * wide, "add")


class _ClipByNorm(ClipGradBase):
    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = float(clip_norm)
        if not self.clip_norm >= 0:
            raise located(ArgumentError, f"clip_norm must be at least 0, not {clip_norm}")

    def _shrink_together(self, gradients: list[Tensor]) -> list[Tensor]:
        parts = [sparse[1] if (sparse := as_rows(g)) else g for g in gradients]
        squares = [_squared_norm(floating(part, "a gradient", or_complex=True)) for part in parts]
        norm = apply(prim.sqrt, sum(squares[1:], squares[0]))
        scale = select(norm <= self.clip_norm, 1.0, self.clip_norm / norm)

        def shrink(x: Tensor) -> Tensor:
            wide = DType.float32 if x.dtype.is_half else x.dtype
            return core.cast(core.cast(x, wide) * core.cast(scale, wide), x.dtype)

        return [map_rows(gradient, shrink) for gradient in gradients]


class ClipGradByNorm(_ClipByNorm):
    """Scale down each gradient whose 2-norm exceeds `clip_norm`."""

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [self._shrink_together([gradient])[0] for gradient in gradients]

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"


class ClipGradByGlobalNorm(_ClipByNorm):
    """Scale all gradients by one factor, so that their joint 2-norm is at most `clip_norm`.

    Gradients within the limit keep their exact values, which is all that `auto_skip_clip` asks for.
    """

    def __init__(self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False) -> None:
        super().__init__(clip_norm)
        self.group_name, self.auto_skip_clip = group_name, auto_skip_clip

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return self._shrink_together(gradients)

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"
