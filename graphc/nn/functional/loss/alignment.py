"""Losses that sum over every alignment of two sequences. Each is one `scan` over log-probabilities."""

from __future__ import annotations

import math

from graphc.graph.dtypes import DType
from graphc.graph.errors import OutOfRangeError, located
from graphc.graph.sizes import Size
from graphc.nn.functional.support import REDUCTIONS, as_float, one_of, reduced, require_rank, shaped
from graphc.ops.api import as_int, at_most, checked_index, public
from graphc.ops.manipulation.arguments import flat
from graphc.ops.probabilities import log_softmax
from graphc.ops.special import logaddexp
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, select
from graphc.tracing.composite import composite
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.precision import floating, widen
from graphc.tracing.tensor import Tensor

__all__ = ["ctc_loss", "rnnt_loss"]


def _lengths(lengths: Tensor, batch: Size, longest: Size, what: str) -> Tensor:
    """As a column."""
    lengths = checked_index(shaped(flat(lengths), [batch], what), longest + 1, f"in {what}, the length", negative=False)
    return core.insert_axes(lengths, [1])


def _labels(labels: Tensor, lengths: Tensor, classes: Size, blank: int) -> Tensor:
    """With `blank` for whatever the padding holds."""
    if blank < 0:
        raise located(OutOfRangeError, f"blank must not be negative, but it is {blank}")
    labels = at_most(labels, blank + 1, classes, f"blank={blank} needs {{}} classes, but there are {{}}")
    real = core.positions(labels.sizes, 1) < lengths
    return checked_index(select(real, labels, blank), classes, "label", negative=False)


def _shifted(rows: Tensor, by: int, fill: float = -math.inf) -> Tensor:
    return core.slice_axis(core.pad_axis(rows, 1, by, rows.sizes[1] + by, fill=fill), 1, 0, rows.sizes[1])


def _at_the_start(batch: Size, states: Size, dtype: DType) -> Tensor:
    return core.pad_axis(core.full([batch, 1], 0, dtype), 1, 0, states, fill=-math.inf)


def _at(rows: Tensor, column: Tensor) -> Tensor:
    return core.reduce(select(core.positions(rows.sizes, 1) == column, rows, -math.inf), "max", [1])


@composite("scale_gradient")
def _scale_gradient(x: Tensor, factor: Tensor) -> Tensor:
    return x * 1


_scale_gradient.vjp(lambda grad, out, x, factor: [grad * factor])


@public()
def ctc_loss(
    log_probs: Tensor,
    labels: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification of [time, batch, classes] logits, against [batch, length] labels.

    The mean first divides each loss by its label's length. A label that its input is too short for has a loss of 0,
    and with `zero_infinity` so has any that is impossible. `norm_by_times` divides the gradient by the input's length.
    """
    one_of(reduction, REDUCTIONS, "reduction")
    require_rank(floating(log_probs, "log_probs"), 3, "log_probs")
    require_rank(labels, 2, "labels")
    (time, batch, classes), blank = log_probs.sizes, as_int(blank, "blank")
    frames = _lengths(input_lengths, batch, time, "input_lengths")
    counts = _lengths(label_lengths, batch, labels.sizes[1], "label_lengths")
    labels = _labels(shaped(labels, [batch, labels.sizes[1]], "labels"), counts, classes, blank)
    losses = _ctc(widen(log_probs), labels, frames, counts, blank=blank)
    frames, counts = (core.cast(maximum(flat(lengths), 1), losses.dtype) for lengths in (frames, counts))
    losses = _scale_gradient(losses, 1 / frames) if norm_by_times else losses
    losses = select(losses == math.inf, 0, losses) if zero_infinity else losses
    return core.cast(reduced(losses / counts if reduction == "mean" else losses, reduction), log_probs.dtype)


@composite("ctc")
def _ctc(logits: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, *, blank: int) -> Tensor:
    # The states are the labels, with a blank before, between and after them.
    states = core.pad_axis(labels, 1, 1, 2 * labels.sizes[1] + 1, step=2, fill=blank)
    may_skip = (states != blank) & (states != _shifted(states, 2, blank))
    times, samples = (core.positions(logits.sizes, axis) for axis in (0, 1))
    is_real = times < frames
    emitted = core.gather(log_softmax(select(is_real, logits, 0)), times, samples, states)

    def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (reached,), (scores, goes_on) = carries, rows
        arriving = logaddexp(
            logaddexp(reached, _shifted(reached, 1)), select(may_skip, _shifted(reached, 2), -math.inf)
        )
        return [select(goes_on, arriving + scores, reached)], []

    (reached,), _ = scan(step, [_at_the_start(states.sizes[0], states.sizes[1], logits.dtype)], [emitted, is_real])
    repeats = core.cast((labels == _shifted(labels, 1, -1)) & (core.positions(labels.sizes, 1) < counts), DType.int64)
    fits = flat(counts) + core.reduce(repeats, "add", [1]) <= flat(frames)
    return select(fits, -logaddexp(_at(reached, 2 * counts), _at(reached, 2 * counts - 1)), 0)


@public()
def rnnt_loss(
    input: Tensor,
    label: Tensor,
    input_lengths: Tensor,
    label_lengths: Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> Tensor:
    """The transducer loss of [batch, time, length + 1, classes] log-probabilities, against [batch, length] labels.

    No softmax is applied. The gradient for emitting a label is scaled by `1 + fastemit_lambda`.
    """
    one_of(reduction, REDUCTIONS, "reduction")
    require_rank(floating(input, "input"), 4, "input")
    (batch, time, states, classes), blank = input.sizes, as_int(blank, "blank")
    frames = _lengths(input_lengths, batch, time, "input_lengths")
    counts = _lengths(label_lengths, batch, states - 1, "label_lengths")
    label = _labels(shaped(label, [batch, states - 1], "label"), counts, classes, blank)
    boost = 1 + as_float(fastemit_lambda, "fastemit_lambda")
    return core.cast(
        reduced(_transducer(input, label, frames, counts, blank=blank, boost=boost), reduction), input.dtype
    )


@composite("transducer")
def _transducer(x: Tensor, labels: Tensor, frames: Tensor, counts: Tensor, *, blank: int, boost: float) -> Tensor:
    # The cells of one antidiagonal of the lattice depend only on the one before, so each is a step.
    batch, time, states, _ = x.sizes
    diagonals, samples, done = (core.positions((time + states - 1, batch, states), axis) for axis in range(3))
    times = diagonals - done
    is_real = (times >= 0) & (times < frames)

    def arcs(classes: Tensor, exist: Tensor) -> Tensor:
        return select(
            is_real & exist, widen(core.gather(x, samples, select(is_real, times, 0), done, classes)), -math.inf
        )

    waiting = arcs(core.full((), blank, DType.int64), done <= counts)
    emitting = arcs(core.pad_axis(labels, 1, 0, states), done < counts)
    emitting = _scale_gradient(emitting, core.full((), boost, emitting.dtype))

    def step(carries: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        (reached,), (waits, emits, goes_on) = carries, rows
        return [select(goes_on, logaddexp(reached + waits, _shifted(reached + emits, 1)), reached)], []

    start = _at_the_start(batch, states, waiting.dtype)
    (reached,), _ = scan(step, [start], [waiting, emitting, diagonals < frames + counts])
    return -_at(reached, counts)
