"""Learning rates that a Program computes from the number of its runs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphc import static
from graphc.graph.errors import ArgumentError, located
from graphc.ops.math import full, increment
from graphc.tracing.arithmetic import minimum, select
from graphc.tracing.bind import recording
from graphc.tracing.tensor import Tensor

# fmt: off
__all__ = [
    "autoincreased_step_counter", "cosine_decay", "exponential_decay", "linear_lr_warmup", "noam_decay",
    "piecewise_decay", "polynomial_decay",
]
# fmt: on


def autoincreased_step_counter(counter_name: str | None = None, begin: int = 1, step: int = 1) -> Tensor:
    """`begin` in the first run, and `step` more in each that follows. Calls with one name share the first's counter."""
    program, name = static.default_main_program(), counter_name or "@STEP_COUNTER@"
    if not program.has_var(name):
        with recording(program), static.training_only():  # Every run counts, even if a branch is the first to ask.
            increment(static.create_global_var([1], begin - step, "int64", persistable=True, name=name), step)
    return program.var(name)


def _decay_step_counter(begin: int = 0) -> Tensor:
    return (autoincreased_step_counter("@LR_DECAY_COUNTER@", 0) + begin).astype("float32")


def exponential_decay(learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False) -> Tensor:
    periods = _decay_step_counter() / decay_steps
    return learning_rate * decay_rate ** (periods.floor() if staircase else periods)


def polynomial_decay(
    learning_rate: float, decay_steps: int, end_learning_rate: float = 0.0001, power: float = 1.0, cycle: bool = False
) -> Tensor:
    periods = _decay_step_counter() / decay_steps
    done = periods / periods.ceil().clip(min=1) if cycle else minimum(periods, 1)
    return (learning_rate - end_learning_rate) * (1 - done) ** power + end_learning_rate


def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Tensor:
    if len(values) != len(boundaries) + 1:
        raise located(
            ArgumentError, f"{len(boundaries)} boundaries need {len(boundaries) + 1} values, not {len(values)}"
        )
    step, rate = _decay_step_counter(), full([1], values[0], "float32")
    for boundary, value in zip(boundaries, values[1:], strict=True):
        rate = select(step < boundary, rate, value)
    return rate


def cosine_decay(learning_rate: float, step_each_epoch: int, epochs: int) -> Tensor:
    epoch = (_decay_step_counter() / step_each_epoch).floor()
    return learning_rate * ((epoch * (math.pi / epochs)).cos() + 1) / 2


def noam_decay(d_model: int, warmup_steps: int, learning_rate: float = 1.0) -> Tensor:
    step = _decay_step_counter(1)
    return minimum(step**-0.5, step * warmup_steps**-1.5) * (learning_rate / math.sqrt(d_model))


def linear_lr_warmup(learning_rate: Tensor | float, warmup_steps: int, start_lr: float, end_lr: float) -> Tensor:
    step = _decay_step_counter()
    return select(step < warmup_steps, start_lr + (end_lr - start_lr) * step / warmup_steps, learning_rate)
