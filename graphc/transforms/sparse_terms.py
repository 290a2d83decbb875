"""Adding a recorded gradient that is zero outside a few rows, without making it dense first."""

from __future__ import annotations

from graphc.graph import primitives as prim
from graphc.graph.nodes import Op
from graphc.graph.sizes import Shape, guess, symbols_of
from graphc.tracing import core
from graphc.tracing.device_arrays import card_of
from graphc.tracing.tensor import Tensor

_SMALL_SHARE = 16  # A larger part is added faster by a dense nest, which fuses and uses all threads.


def is_zero(x: Tensor) -> bool:
    op = x.value.producer
    if isinstance(op, Op) and op.kind is prim.broadcast:
        return is_zero(Tensor(op.inputs[0]))
    return x.is_eager and not x.ndim and not card_of(x.array) and not x.array


def with_rows_added(total: Tensor, term: Tensor) -> Tensor | None:
    """`total + term`, if `term` is that of a small gather or slice."""
    op = term.value.producer
    while isinstance(op, Op) and op.kind in (prim.identity, prim.reshape):
        op = op.inputs[0].producer
    if not isinstance(op, Op) or op.kind not in (prim.scatter, prim.pad) or total.type != term.type:
        return None
    first, second, *indices = map(Tensor, op.inputs)
    part, zeros = (second, first) if op.kind is prim.scatter else (first, second)
    is_small = _SMALL_SHARE * guess(part.count) <= guess(term.count) or _moves(op)
    if op.attrs.get("mode", "add") != "add" or not is_zero(zeros) or not is_small or part.count == term.count:
        return None
    if op.kind is prim.pad:
        indices = _places(part, **op.attrs)
    target = core.reshape(total, op.results[0].type.shape)
    return core.reshape(core.scatter(target, part, *indices, mode="add"), term.sizes)


def _moves(op: Op) -> bool:
    """Whether it is that of a slice that starts where the run says, as a loop's does."""
    pairs = zip(op.attrs["starts"], op.attrs["shape"], strict=True) if op.kind is prim.pad else ()
    return any(not symbols_of(start) <= symbols_of(whole) for start, whole in pairs)


def _places(part: Tensor, *, starts: Shape, shape: Shape, steps: tuple[int, ...]) -> list[Tensor]:
    """Those of a slice, as indices for the axes up to the last that it cuts."""
    count = max(k + 1 for k, start in enumerate(starts) if (start, part.sizes[k], steps[k]) != (0, shape[k], 1))
    return [core.positions(part.sizes[:count], k) * steps[k] + starts[k] for k in range(count)]
