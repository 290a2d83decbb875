"""Walking the eager tape: `backward` and `grad`."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any

from graphc.autograd.watchers import LISTENERS, deliver, keeper_of, run_hooks, standalone
from graphc.eager.backward import WalkInStretches
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located
from graphc.tracing import core
from graphc.tracing.bind import current_frame, eagerly, in_dynamic_mode, snapshot
from graphc.tracing.mode import using
from graphc.tracing.placement import beside
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import RarelyNone, Tensor, attach
from graphc.transforms.backprop import Node, Walk, backpropagate, depend_on


def tensor_list(items: Any, what: str, *, optional: bool = False) -> list[Any]:
    """One Tensor or a collection of them as a list. With `optional`, None may stand in for any."""
    listed = list(items) if isinstance(items, list | tuple | set) else [items]
    for item in listed:
        if not isinstance(item, Tensor) and not (optional and item is None):
            raise located(DTypeError, f"{what} must be Tensors, not {type(item).__name__}")
    return listed


def _seeds(outputs: Sequence[Tensor], given: Any) -> list[Tensor]:
    seeds = [None] * len(outputs) if given is None else tensor_list(given, "the initial gradients", optional=True)
    if not outputs or len(seeds) != len(outputs):
        raise located(ArgumentError, f"there are {len(outputs)} outputs and {len(seeds)} initial gradients")
    for output, seed in zip(outputs, seeds, strict=True):
        if seed is None or not (isinstance(seed.count, int) and isinstance(output.count, int)):
            continue
        if seed.sizes != output.sizes and not seed.count == output.count == 1:
            raise located(ShapeError, f"the output is {output.type}, but its initial gradient is {seed.type}")
    return [_ones(y) if seed is None else core.reshape(seed, y.sizes) for y, seed in zip(outputs, seeds, strict=True)]


def _ones(y: Tensor) -> Tensor:
    return beside(y, core.scalar(1, y.dtype) if not y.sizes and in_dynamic_mode() else core.full(y.sizes, 1, y.dtype))


def _refuse_dump(path: str | None) -> None:
    if path is not None:
        raise located(UnsupportedError, "dump_backward_graph_path is not supported")


def _walk_for(create_graph: bool) -> type[Walk]:
    if not create_graph:
        return WalkInStretches
    from graphc.eager.higher_order import WalkAsOneOp

    return WalkAsOneOp


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """Add the gradient of the `tensors`' sum, weighted by `grad_tensors`, to the `.grad` of each leaf that they use.

    The tape behind them is freed, unless `retain_graph` is set.
    """
    _refuse_dump(dump_backward_graph_path)
    outputs = tensor_list(tensors, "the outputs")
    if any(output.graph_block is not None for output in outputs):
        raise located(
            UnsupportedError,
            "backward works on eager tensors, and this is a value of a Program",
            "hint: use graphc.grad or optimizer.minimize, or call backward on the result of the to_static function",
        )
    reached: set[Tensor | None] = set()

    def deliver_and_note(value: Node, gradient: Tensor) -> Tensor:
        reached.add(keeper_of(value))
        return deliver(value, gradient)

    with eagerly(), using(grad_enabled=False, casts=None):
        backpropagate(
            [output.value for output in outputs],
            _seeds(outputs, grad_tensors),
            on_gradient=deliver_and_note if LISTENERS else deliver,
            free_tape=not retain_graph,
            walk=WalkInStretches,
        )
        for listener in list(LISTENERS) if reached else ():
            listener._after_backward(reached)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Collection[Tensor] | None = None,
    *,
    dump_backward_graph_path: str | None = None,
) -> list[Tensor | RarelyNone]:
    """The gradient of the `outputs`' sum, weighted by `grad_outputs`, for each input. No `.grad` changes.

    With `create_graph` the results can be differentiated in turn; in static mode they always can. An input that the
    outputs do not depend on is an error, or gets None with `allow_unused`.
    """
    _refuse_dump(dump_backward_graph_path)
    if not only_inputs:
        raise located(UnsupportedError, "only_inputs=False is not supported")
    targets, sources = tensor_list(outputs, "the outputs"), tensor_list(inputs, "the inputs")
    stopped = [] if no_grad_vars is None else tensor_list(no_grad_vars, "no_grad_vars")
    if not sources:
        raise located(ArgumentError, "there are no inputs")
    frame = current_frame()
    if frame is not None and frame.captures_taped:
        found = _through_tape(frame, targets, sources, _seeds(targets, grad_outputs), stopped)
        found = [gradient if gradient is None or create_graph else core.detach(gradient) for gradient in found]
    elif frame is not None:
        from graphc.passes.program.gradients import append_gradients  # Eager code is spared the passes.

        found = append_gradients(frame, targets, sources, _seeds(targets, grad_outputs), stopped)
        if frame.rules and not create_graph:
            found = [None if gradient is None else core.detach(gradient) for gradient in found]
    else:
        with using(grad_enabled=create_graph, casts=None):
            found = backpropagate(
                [y.value for y in targets],
                _seeds(targets, grad_outputs),
                [x.value for x in sources],
                stop_at=[x.value for x in stopped],
                on_gradient=run_hooks,
                free_tape=not (create_graph if retain_graph is None else retain_graph),
                walk=_walk_for(create_graph),
            )
            found = [None if gradient is None else standalone(gradient) for gradient in found]
        for gradient in found:
            if gradient is not None:
                gradient.stop_gradient = not create_graph
    for position, gradient in enumerate(found):
        if gradient is None and not allow_unused:
            reason = "has stop_gradient=True" if sources[position].stop_gradient else "does not affect the outputs"
            raise located(ArgumentError, f"input {position} {reason}", "hint: allow_unused=True gives None for it")
    return found


def _through_tape(
    frame: Frame, targets: list[Tensor], sources: list[Tensor], seeds: list[Tensor], stopped: list[Tensor]
) -> list[Tensor | None]:
    """Under an eager `vmap`: back through the recorded ops to the eager tensors that they use, then along the tape."""
    targets = [snapshot(y) for y in targets]
    taped, recorded = [x.value for x in sources if x.is_eager], [x for x in sources if not x.is_eager]
    captured: dict[int, Tensor] = {}
    outer: Frame | None = frame
    while taped and outer is not None:
        captured |= {id(x): x for x, _ in outer.captures.values() if x.is_eager}
        outer = outer.parent
    entries = list(itertools.compress(captured.values(), depend_on([x.value for x in captured.values()], taped)))
    from graphc.passes.program.gradients import append_gradients

    found = append_gradients(frame, targets, recorded + entries, seeds, [x for x in stopped if not x.is_eager])
    reached = [(x.value, g) for x, g in zip(entries, found[len(recorded) :], strict=True) if g is not None]
    stops = [x.value for x in stopped if x.is_eager]
    with using(grad_enabled=True, casts=None):
        outputs, gradients = [value for value, _ in reached], [gradient for _, gradient in reached]
        from_tape = iter(backpropagate(outputs, gradients, taped, stop_at=stops, on_gradient=run_hooks))
    from_ops = iter(found)
    return [next(from_tape if x.is_eager else from_ops) for x in sources]


def _backward_method(
    self: Tensor,
    grad_tensor: Tensor | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """Add the gradient of this tensor's sum, weighted by `grad_tensor`, to the `.grad` of each leaf that it uses."""
    backward([self], [grad_tensor], retain_graph, dump_backward_graph_path=dump_backward_graph_path)


attach("backward", _backward_method)
