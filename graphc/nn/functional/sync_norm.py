"""Batch normalisation by the statistics of all ranks' batches."""

from __future__ import annotations

from collections.abc import Callable

from graphc.graph import primitives as prim
from graphc.graph.sizes import product
from graphc.nn.functional.norm import _affine_operands, _batch_norm, _scale_and_shift
from graphc.nn.functional.support import along, channel_axis, shaped
from graphc.tracing import core, world
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.bind import acts_eagerly, apply, rebind
from graphc.tracing.collectives import gathered
from graphc.tracing.composite import composite
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor


def sync_batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    epsilon: float,
    data_format: str,
) -> Tensor:
    """`batch_norm` in training, as if the ranks' batches were one. Its backward pass is collective too."""
    axis, channels = channel_axis(x, data_format), running_mean.count
    x = shaped(x, (*x.sizes[:axis], channels, *x.sizes[axis + 1 :]), "x, to match the running mean,")
    # Op by op, each rank does the same collectives whichever of its ops it has compiled. A test clone needs the one op.
    normalize: Callable[..., tuple[Tensor, ...]] = _sync_batch_norm.function if acts_eagerly() else _sync_batch_norm
    operands = x, *_affine_operands(weight, bias, (channels,), x), running_mean, running_var
    settings = {"momentum": float(momentum), "epsilon": float(epsilon)}
    result, *updated = normalize(*operands, axis=axis, **settings, training=True, updated=2, ranks=world.join().size)
    for statistic, new in zip((running_mean, running_var), updated, strict=True):
        rebind(statistic, new)
    return result


@composite("sync_batch_norm")
def _sync_batch_norm(
    x: Tensor, *operands: Tensor, axis: int, momentum: float, epsilon: float, training: bool, updated: int, ranks: int
) -> tuple[Tensor, ...]:
    """The operands and results are those of `batch_norm`."""
    if not training:
        return _batch_norm(x, *operands, axis=axis, momentum=momentum, epsilon=epsilon, training=False, updated=updated)
    wide, axes = widen(x), [other for other in range(x.ndim) if other != axis]
    count = core.full([x.sizes[axis]], product(x.sizes[other] for other in axes), wide.dtype)
    own_mean = core.reduce(wide, "add", axes) / maximum(count, 1)
    centered = wide - along(own_mean, axis, x.ndim)
    own = core.stack(count, own_mean, core.reduce(centered * centered, "add", axes), axis=0)
    # Each rank's squares are about its own mean, so that a large mean cancels exactly.
    counts, means, squares = core.unbind(gathered(own, ranks), 1)
    total = core.reduce(counts, "add", [0])
    mean = core.reduce(counts * means, "add", [0]) / maximum(total, 1)
    variance = core.reduce(squares + counts * (means - mean) * (means - mean), "add", [0]) / maximum(total, 1)
    standard = (wide - along(mean, axis, x.ndim)) * along(1 / apply(prim.sqrt, variance + epsilon), axis, x.ndim)
    running = [
        core.detach(select(total == 0, old, old * momentum + core.cast(batch * (1 - momentum), old.dtype)))
        for old, batch in zip(operands[-updated:], (mean, variance), strict=True)
    ]
    return core.cast(_scale_and_shift(standard, operands[:-updated], axis), x.dtype), *running
