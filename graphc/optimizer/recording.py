"""Recording an optimizer's step into a Program, as one group of updates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

from graphc.framework.backward import frame_of
from graphc.framework.defaults import defaults, statically
from graphc.framework.program import Program, program_of
from graphc.graph import edit
from graphc.graph import primitives as prim
from graphc.graph.errors import ArgumentError, located, warn_at_user
from graphc.graph.nodes import Op
from graphc.tracing.bind import current_frame, is_tracing
from graphc.tracing.interpreter import describe
from graphc.tracing.mode import mode, using
from graphc.tracing.recorder import Frame
from graphc.tracing.tensor import Tensor

Pairs: TypeAlias = list[tuple[Tensor, Tensor]]


class SuppliedRate:
    """An optimizer's rate, for a Program. A pickle has the scheduler, or else the number, and not the optimizer."""

    def __init__(self, rate: Callable[[], float], source: Callable[[], object]) -> None:
        self._rate, self._source = rate, source

    def __call__(self) -> float:
        return self._rate()

    def __reduce__(self) -> tuple[object, ...]:
        source = self._source()
        return functools.partial, (source,) if callable(source) else (float, self._rate())


def is_eager(x: object) -> bool:
    return isinstance(x, Tensor) and x.graph_block is None and (current_frame() is None or x.state_name is None)


@contextmanager
def recording_updates(frame: Frame, startup: Program | None) -> Iterator[None]:
    """Put updates into the frame's Program, and new variables into its startup Program."""
    is_traced = is_tracing() and not mode.static  # Under `to_static`, variables are eager tensors.
    if startup is None and frame.program is not defaults.main:
        startup = program_of(frame.program).startup
    with (
        using(interpreter=frame, grad_enabled=False, group=mode.group or frame.program.fresh_group()),
        nullcontext() if is_traced else statically(),
        defaults.using(main=frame.program, startup=startup or defaults.startup),
    ):
        yield


@contextmanager
def minimizing(loss: Tensor, backward: Callable[[], Pairs]) -> Iterator[Pairs]:
    """Give the gradients of `loss`, and make them one group with what the `with` block records."""
    if is_eager(loss):
        yield backward()
        return
    frame = frame_of(loss)
    earlier = list(frame.block.ops)
    with using(group=frame.program.fresh_group()):
        pairs = backward()
        has_nothing_to_train = not loss.stop_gradient and not frame.program.variables  # Its gradients may be wanted.
        if not pairs and not has_nothing_to_train:
            edit.keep_only(frame.block, {*earlier, *(op for op in frame.block.ops if not op.group)})
            hint = "hint: look for stop_gradient=True, detach, no_grad, or an op such as argmax, between the two"
            raise located(ArgumentError, f"no trainable parameter reaches the loss, {describe(loss.value)}", hint)
        if twin := _same_step(earlier, frame.block.ops[len(earlier) :]):
            where = f"{twin.location.file}:{twin.location.line}"
            warn_at_user(
                f"the Program already minimizes this loss for these parameters ({where}), so a run takes both steps"
            )
        yield pairs


def _same_step(earlier: Sequence[Op], added: Sequence[Op]) -> Op | None:
    def subject(op: Op) -> object:
        asked = prim.gradient_operands(op)
        return asked.targets, {readings[0].variable or readings[0] for readings in asked.sources}

    step = next((op for op in added if op.kind is prim.gradient), None)
    alike = [op for op in earlier if step and op.kind is prim.gradient and op.group and op.inputs[0] is step.inputs[0]]
    stepping = {op.group for op in earlier if "updated" in op.attrs} if alike else ()
    return next((op for op in alike if step and op.group in stepping and subject(op) == subject(step)), None)
