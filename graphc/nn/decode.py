"""Decoding a sequence step by step. In a Program the steps are a loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from graphc.graph.dtypes import DType
from graphc.graph.errors import ArgumentError, OutOfRangeError, located
from graphc.nn import functional as F
from graphc.nn.functional.decoding import map_tensors, take_steps
from graphc.nn.functional.support import along
from graphc.ops.api import as_int
from graphc.ops.manipulation import topk
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.mode import mode
from graphc.tracing.placement import beside
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor
from graphc.utils import structures

__all__ = ["BeamSearchDecoder", "dynamic_decode"]

_NEVER = -1e9  # A log-probability. It is finite, so that sums of it still have an order.


class Decoder:
    """What `dynamic_decode` drives. Inputs, states and outputs are nested tensors, with the batch first."""

    tracks_own_finished = False  # Whether `step` may reorder the samples, and so reports all that have finished.

    def initialize(self, inits: Any) -> tuple[Any, Any, Tensor]:
        """The first inputs and states, and which samples have finished."""
        raise NotImplementedError(f"{type(self).__name__} must define initialize")

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Tensor]:
        """The outputs, the next states, the next inputs, and which samples have finished."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> tuple[Any, Any]:
        """The final outputs and states, given the outputs of all steps with the time first."""
        return outputs, final_states


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences of each sample, for `dynamic_decode`.

    `embedding_fn` turns tokens into the cell's inputs, and `output_fn` its outputs into logits.
    """

    tracks_own_finished = True

    class OutputWrapper(NamedTuple):
        """What one step chose, each [batch, beams]."""

        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        """The state of the search, each [batch, beams, ...]."""

        cell_states: Any
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Callable[..., Any],
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[..., Any] | None = None,
        output_fn: Callable[..., Any] | None = None,
    ) -> None:
        if as_int(beam_size, "beam_size") < 1:
            raise located(ArgumentError, f"beam_size must be positive, not {beam_size}")
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token = as_int(start_token, "start_token"), as_int(end_token, "end_token")
        self.beam_size = beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeat each sample for its beams, as the cell sees them."""
        batch, *rest = x.sizes
        tiled = core.broadcast(core.insert_axes(x, [1]), (batch, beam_size, *rest))
        return core.reshape(tiled, (batch * beam_size, *rest))

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        return core.reshape(x, (x.sizes[0] // self.beam_size, self.beam_size, *x.sizes[1:]))

    def _merge_batch_beams(self, x: Tensor) -> Tensor:
        return core.reshape(x, (x.sizes[0] * x.sizes[1], *x.sizes[2:]))

    def _expand_to_beam_size(self, x: Tensor) -> Tensor:
        return core.broadcast(core.insert_axes(x, [1]), (x.sizes[0], self.beam_size, *x.sizes[1:]))

    def _embedded(self, tokens: Tensor) -> Any:
        return tokens if self.embedding_fn is None else self.embedding_fn(tokens)

    def initialize(self, initial_cell_states: Any) -> tuple[Any, Any, Tensor]:
        shape = next(structures.leaves(initial_cell_states)).sizes[0], self.beam_size
        # The beams start alike, so only one may count.
        log_probs = select(core.positions(shape, 1) == 0, core.full(shape, 0, mode.default_dtype), _NEVER)
        finished, zeros = core.full(shape, False, DType.bool), core.full(shape, 0, DType.int64)
        beside(initial_cell_states, [log_probs, finished, zeros])
        state = self.StateWrapper(
            map_tensors(self._expand_to_beam_size, initial_cell_states), log_probs, finished, zeros
        )
        return self._embedded(zeros + self.start_token), state, finished

    def _beam_search_step(
        self, time: Tensor, logits: Tensor, next_cell_states: Any, beam_state: Any
    ) -> tuple[Any, Any]:
        batch, beams, words = logits.sizes
        if isinstance(words, int) and not 0 <= self.end_token < words:
            raise located(OutOfRangeError, f"end_token {self.end_token} is out of range for {words} words")
        only_the_end = select(core.iota(words) == self.end_token, 0.0, _NEVER)
        steps = select(along(beam_state.finished, 0, 3), only_the_end, F.log_softmax(widen(logits)))
        candidates = core.reshape(steps + along(beam_state.log_probs, 0, 3), (batch, beams * words))
        scores, chosen = topk(candidates, self.beam_size)
        parents, tokens = chosen // words, chosen % words

        def inherited(x: Tensor) -> Tensor:
            return core.gather(x, core.positions(parents.sizes, 0), parents)

        finished = inherited(beam_state.finished)
        lengths = inherited(beam_state.lengths) + core.cast(~finished, DType.int64)
        finished = finished | (tokens == self.end_token)
        state = self.StateWrapper(map_tensors(inherited, next_cell_states), scores, finished, lengths)
        return self.OutputWrapper(scores, tokens, parents), state

    def step(self, time: Tensor, inputs: Any, states: Any, **kwargs: Any) -> tuple[Any, Any, Any, Tensor]:
        merged = map_tensors(self._merge_batch_beams, [inputs, states.cell_states])
        logits, cell_states = map_tensors(self._split_batch_beams, self.cell(*merged, **kwargs))
        logits = logits if self.output_fn is None else self.output_fn(logits)
        outputs, states = self._beam_search_step(time, logits, cell_states, states)
        return outputs, states, self._embedded(outputs.predicted_ids), states.finished

    def finalize(self, outputs: Any, final_states: Any, sequence_lengths: Tensor) -> tuple[Any, Any]:
        return F.gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states


class _Progress(NamedTuple):
    time: Tensor
    inputs: Any
    states: Any
    finished: Tensor
    lengths: Tensor


def dynamic_decode(
    decoder: Decoder,
    inits: Any = None,
    max_step_num: int | Tensor | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> Any:
    """Take the decoder's steps until every sample has finished, or `max_step_num + 1` of them.

    Returns the outputs, the states, and with `return_length` each sample's steps. With `impute_finished`, a finished
    sample keeps its states. `kwargs` go to `step`. In a Program, a gradient needs `max_step_num`.
    """

    def advance(now: _Progress) -> tuple[_Progress, Any]:
        outputs, states, inputs, finished = decoder.step(now.time, now.inputs, now.states, **kwargs)
        if decoder.tracks_own_finished:
            return _Progress(now.time + 1, inputs, states, finished, getattr(states, "lengths", now.lengths)), outputs
        if impute_finished:
            states = map_tensors(
                lambda new, old: select(along(now.finished, 0, new.ndim), old, new), states, now.states
            )
        lengths = now.lengths + core.cast(~now.finished, DType.int64)
        return _Progress(now.time + 1, inputs, states, finished | now.finished, lengths), outputs

    def goes_on(now: _Progress) -> Tensor:
        some_left = core.reduce(~now.finished, "max")
        return some_left if max_step_num is None else some_left & (now.time <= max_step_num)

    inputs, states, finished = decoder.initialize(inits)
    time, lengths = beside(finished, [core.full(sizes, 0, DType.int64) for sizes in ([1], finished.sizes)])
    now, outputs = take_steps(advance, goes_on, _Progress(time, inputs, states, finished, lengths), max_step_num)
    outputs, states = decoder.finalize(outputs, now.states, now.lengths)
    outputs = outputs if output_time_major else map_tensors(lambda x: core.move_axes(x, [0], [1]), outputs)
    return (outputs, states, now.lengths) if return_length else (outputs, states)
