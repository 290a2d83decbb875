"""Automatic differentiation as a graph transform: it appends ordinary ops, so it composes with itself."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.graph import primitives as prim
from graphc.graph.nodes import Value
from graphc.tracing import core
from graphc.tracing.mode import using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor
from graphc.transforms.backprop import backpropagate
from graphc.transforms.row_gradient import add_gradients


def append_gradients(
    frame: Frame,
    targets: Sequence[Tensor],
    inputs: Sequence[Tensor],
    seeds: Sequence[Tensor | None],
    stop_at: Sequence[Tensor] = (),
) -> list[Tensor | None]:
    """Append the ops that compute d(sum of targets, weighted by seeds)/d(input), for each input that they reach."""
    # A variable that the Program assigns to has one Value for each version; its gradient is the sum of theirs.
    versions: dict[str, list[Value]] = {}
    for op in frame.block.ops:
        if op.kind is prim.state or (op.kind is prim.detach and op.results[0].variable):
            versions.setdefault(op.results[0].variable or op.attrs["name"], []).append(op.results[0])

    def values_of(x: Tensor) -> list[Value]:
        return versions.get(x.state_name, []) if x.state_name and frame.parent is None else [frame.read(x)]

    groups = [values_of(x) for x in inputs]
    with using(interpreter=frame, grad_enabled=True):
        ones = [
            core.full(y.sizes, 1, y.dtype) if seed is None else seed for y, seed in zip(targets, seeds, strict=True)
        ]
        wanted = [value for group in groups for value in group]
        stopped = [value for x in stop_at for value in values_of(x)]
        found = iter(backpropagate([frame.read(y) for y in targets], ones, wanted, stop_at=stopped))
        gradients: list[Tensor | None] = []
        for group in groups:
            parts = [part for part in [next(found) for _ in group] if part is not None]
            while len(parts) > 1:
                parts.append(add_gradients(parts.pop(), parts.pop()))
            gradients.append(parts[0] if parts else None)
    return gradients
