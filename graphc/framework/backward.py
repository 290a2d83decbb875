"""Gradients of a Program."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from graphc.framework.program import Program, program_of
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError, located, warn_at_user
from graphc.passes.program.gradients import append_gradients
from graphc.tracing.bind import apply, current_frame
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import RarelyNone, Tensor
from graphc.tracing.variable_names import name_in
from graphc.transforms.recomputation import recomputed


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple | set) else [items]


def frame_of(target: Tensor) -> Frame:
    """Where the gradient of `target` is recorded: its own Program, even after the guard that built it has ended."""
    if not isinstance(target, Tensor):
        raise located(DTypeError, f"a gradient is taken of a Tensor, not of {type(target).__name__}")
    frame, block = current_frame(), target.graph_block
    if frame is not None and (frame.parent is not None or target.value_in(frame.program) or target.state_name):
        return frame
    if block is None or not isinstance(block.owner, Program):
        raise located(ArgumentError, "the target is not a value of a Program", "hint: in eager mode, use graphc.grad")
    return Frame(block.owner, block)


def _resolved(frame: Frame, items: Collection[Tensor | str] | None) -> list[Tensor]:
    tensors = []
    for item in _listed(items) if items is not None else ():
        if isinstance(item, str):
            value = frame.program.find(item)
            if value is None:
                raise located(ArgumentError, f"the Program has no value named {item!r}")
            item = program_of(frame.program).var(item)
        if not isinstance(item, Tensor):
            raise located(DTypeError, f"expected a Tensor or a name, not {type(item).__name__}")
        tensors.append(item)
    return tensors


def _named_gradient(frame: Frame, x: Tensor, gradient: Tensor) -> Tensor:
    if (
        gradient.graph_block is not frame.block
        or gradient.graph_value.name is not None
        or gradient.value.producer is None
    ):
        with using(interpreter=frame):
            gradient = apply(prim.identity, gradient)
    name = name_in(frame.program, x) if x.state_name else x.graph_value.name if x.graph_block else None
    if name is not None:
        gradient.name = f"{name}@GRAD"
    return gradient


def _was_used_stopped(x: Tensor) -> bool:
    ops = x.graph_block.ops if x.graph_block else ()
    return any(op.kind is prim.detach and op.inputs[0] is x.value and op.location.call == "stop_gradient" for op in ops)


def _sources(frame: Frame) -> list[Tensor]:
    if parameters := program_of(frame.program).all_parameters():
        return parameters
    starts = (op for op in frame.program.block.ops if all(x.stop_gradient for x in op.inputs))
    return [Tensor(value) for op in starts for value in op.results]


def gradients(
    targets: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Collection[Tensor | str] | None = None,
) -> list[Tensor | RarelyNone]:
    """Append the gradient of the targets' sum for each input, or None for an input that they do not depend on.

    A target that is not a scalar is weighted by its `target_gradients` entry, by default ones.
    """
    outputs = _listed(targets)
    seeds = [None] * len(outputs) if target_gradients is None else _listed(target_gradients)
    if not outputs or len(seeds) != len(outputs):
        raise located(ArgumentError, f"there are {len(outputs)} targets and {len(seeds)} target gradients")
    frame = frame_of(outputs[0])
    for output, seed in zip(outputs, seeds, strict=True):
        if seed is not None and seed.shape != output.shape and -1 not in seed.shape + output.shape:
            raise located(ShapeError, f"the target is {output.type}, but its gradient is {seed.type}")
    sources = _resolved(frame, _listed(inputs))
    if frame.parent is None:
        frame.program.name_values()
    for output in outputs:  # In Paddle, clearing the flag on both sides of one op is not too late.
        if frame.rules is None and output.graph_block and not output.stop_gradient and output.graph_value.has_own_stop:
            edit.reopen(output.graph_value)
    found = append_gradients(frame, outputs, sources, seeds, _resolved(frame, no_grad_set))
    for x, gradient in zip(sources, found, strict=True):
        if gradient is None and x.stop_gradient:
            warn_at_user(f"{x.name!r} has stop_gradient=True, so its gradient is None")
        elif gradient is None and _was_used_stopped(x):
            warn_at_user(f"{x.name!r} had stop_gradient=True when it was used, so its gradient is None")
    return [None if g is None else _named_gradient(frame, x, g) for x, g in zip(sources, found, strict=True)]


def append_backward(
    loss: Tensor,
    parameter_list: Sequence[Tensor | str] | None = None,
    no_grad_set: Collection[Tensor | str] | None = None,
    callbacks: None = None,
    checkpoints: Sequence[Tensor | str] | None = None,
    distop_context: None = None,
) -> list[tuple[Tensor, Tensor]]:
    """Append the gradients of `loss`, and return a (parameter, gradient) pair for each trainable one that it uses.

    In a Program without parameters, the pairs are of the placeholders and constants that need a gradient.
    What the `checkpoints` are computed from is not kept for the gradients, but computed again from earlier ones.
    """
    for name, given in {"callbacks": callbacks, "distop_context": distop_context}.items():
        if given is not None:
            raise located(UnsupportedError, f"{name} is not supported")
    frame = frame_of(loss)
    candidates = _sources(frame) if parameter_list is None else _resolved(frame, parameter_list)
    trainable = [p for p in candidates if not p.stop_gradient]
    parameters = list({name_in(frame.program, p) if p.state_name else p: p for p in trainable}.values())
    with using(group=mode.group or frame.program.fresh_group()):
        if kept := _resolved(frame, checkpoints):
            with using(interpreter=frame, grad_enabled=True):
                loss = loss if loss.stop_gradient else recomputed(loss, *kept, ends=len(kept))
        found = append_gradients(frame, [loss], parameters, [None], _resolved(frame, no_grad_set))
        return [(p, _named_gradient(frame, p, g)) for p, g in zip(parameters, found, strict=True) if g is not None]
