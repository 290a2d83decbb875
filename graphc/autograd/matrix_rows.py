"""Many rows of a Jacobian in one batched pass: backwards over the rows, or forwards over the columns."""

from __future__ import annotations

from graphc.autograd.functional import pulled_back, pushed_forward
from graphc.autograd.samples import for_each_sample
from graphc.autograd.watchers import has_hooks
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import DTypeError, UnsupportedError, user_location
from graphc.graph.nodes import Op
from graphc.graph.sizes import Size
from graphc.tracing import core
from graphc.tracing.bind import current_frame
from graphc.tracing.composite import VJP
from graphc.tracing.mode import mode, using
from graphc.tracing.tape import OPAQUE
from graphc.tracing.tensor import Tensor
from graphc.transforms import paths
from graphc.transforms.backprop import Step, steps_between

# Forward mode takes two passes, so it needs this many times fewer columns than there are rows.
_FORWARD_RATIO = 2
# On the tape an op costs more than the arithmetic of this many rows, so that one pass is quicker than two.
_CHEAP_EAGER_ROWS = 1000


def rows_at_once(ys: Tensor, xs: Tensor, axis: int, indices: range | None) -> Tensor | None:
    """These rows, or all, stacked along `axis`. None if the backward pass has to see one row at a time."""
    steps = _steps(ys, xs)
    if ys.is_eager and any(map(has_hooks, [ys.value, *(value for step in steps for value in step.inputs)])):
        return None
    # A test clone could not switch off the derivative of such an op once it is expanded.
    if any(step.attrs.get("training") is True and step.kind not in VJP for step in steps if isinstance(step, Op)):
        return None
    count = ys.sizes[axis] if indices is None else len(indices)
    try:
        with using(grad_enabled=True, location=mode.location or user_location(mode.scope)):
            rows = core.iota(count) if indices is None else core.iota(count) * indices.step + indices.start
            if _goes_forward(ys, xs, axis, count, steps):
                columns = _products(ys, xs, axis, core.iota(xs.sizes[axis]), forward=True)
                found = core.cast(core.move_axes(columns, [0, axis + 1], [axis + 1, 0]), xs.dtype)
                found = found if indices is None else core.gather(found, rows)
            else:
                found = _products(ys, xs, axis, rows, forward=False)
            return core.move_axes(found, [0], [axis])
    except (UnsupportedError, DTypeError):  # An op cannot be batched, or a derivative reads its gradient's elements.
        return None


def _steps(ys: Tensor, xs: Tensor) -> list[Step]:
    if ys.is_eager:
        return steps_between([ys.value], [xs.value])
    frame = current_frame()
    origins = {} if frame is None else frame.origins()
    source = [] if xs.is_eager else [origins.get(xs.graph_value, xs.graph_value)]
    return list(edit.excerpt(paths.ancestors([ys.graph_value], origins, source)).walk())


def _goes_forward(ys: Tensor, xs: Tensor, axis: int, count: Size, steps: list[Step]) -> bool:
    columns = xs.sizes[axis] if xs.ndim > axis else None
    if not isinstance(columns, int) or not (xs.dtype.is_float and ys.dtype.is_float):
        return False
    if any(step.kind in (OPAQUE, prim.custom_gradient) for step in steps):  # A user's derivative may not be linear.
        return False
    least = max(_FORWARD_RATIO * columns, _CHEAP_EAGER_ROWS * ys.is_eager)
    return not isinstance(count, int) or count > least


def _products(ys: Tensor, xs: Tensor, axis: int, positions: Tensor, *, forward: bool) -> Tensor:
    """The Jacobian's product with the unit vector of each position, along a new first axis."""
    like, product = (xs, pushed_forward) if forward else (ys, pulled_back)

    def for_one(samples: list[Tensor]) -> list[Tensor]:
        unit = core.cast(core.iota(like.sizes[axis]) == samples[0], like.dtype)
        return product([ys], [xs], [core.broadcast(unit, like.sizes)])

    ((found, is_batch),) = for_each_sample(for_one, [positions], positions.sizes[0])
    return found if is_batch else core.broadcast(found, (*positions.sizes, *found.sizes))
