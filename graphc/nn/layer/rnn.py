"""Recurrent networks. In a Program each is a `scan`, so one compilation serves every sequence length."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from graphc.framework.parameter import Attr
from graphc.graph.errors import ArgumentError, DTypeError, ShapeError, located
from graphc.nn import functional as F
from graphc.nn.functional.recurrence import where_real
from graphc.nn.layer.container import LayerList
from graphc.nn.layer.layers import Layer
from graphc.nn.layer.rnn_cells import GatedCell, GRUCell, LSTMCell, SimpleRNNCell
from graphc.ops.api import as_int
from graphc.tracing import core
from graphc.tracing.control_flow import scan_with_note
from graphc.tracing.tensor import Tensor
from graphc.utils import structures

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "SimpleRNN"]


def _swap_leading(x: Tensor, swap: bool) -> Tensor:
    if x.ndim < 2:
        raise located(ShapeError, f"a sequence needs a batch axis and a time axis, but it is {x.type}")
    return core.move_axes(x, [1], [0]) if swap else x


def _within_length(lengths: Tensor, sequence: Tensor) -> Tensor:
    """[time, batch]: whether a step of a time-major sequence is real, rather than padding."""
    if not isinstance(lengths, Tensor) or not lengths.dtype.is_integer or lengths.ndim != 1:
        raise located(DTypeError, "sequence_length must be an integer Tensor of shape [batch]")
    return core.cast(core.positions(sequence.sizes[:2], 0), lengths.dtype) < lengths


def _run_cell(
    cell: Layer,
    reverse: bool,
    time_major: bool,
    inputs: Any,
    initial_states: Any,
    sequence_length: Tensor | None,
    kwargs: dict[str, Any],
) -> tuple[Any, Any]:
    found, input_structure = structures.extract(inputs, Tensor)
    sequences = [_swap_leading(x, not time_major) for x in found]
    if initial_states is None:
        initial_states = cell.get_initial_states(sequences[0], batch_dim_idx=1)
    mask = None if sequence_length is None else _within_length(sequence_length, sequences[0])
    is_hooked = cell._forward_pre_hooks or cell._forward_post_hooks
    if type(cell).forward is GatedCell.forward and not is_hooked and isinstance(inputs, Tensor) and not kwargs:
        outputs, final = cell._along_time(sequences[0], initial_states, mask, bool(reverse))
        return _swap_leading(outputs, not time_major), final
    initial, state_structure = structures.extract(initial_states, Tensor)
    masks = [] if mask is None else [mask]

    def step(states: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor], Any]:
        output, new = cell(structures.fill(input_structure, rows), structures.fill(state_structure, states), **kwargs)
        (outputs, output_structure), (stepped, new_structure) = (structures.extract(x, Tensor) for x in (output, new))
        if masks:
            stepped = [where_real(rows[-1], after, before) for after, before in zip(stepped, states, strict=True)]
        return stepped, outputs, (output_structure, new_structure)

    final, outputs, output_structures = scan_with_note(step, initial, sequences + masks, reverse=reverse)
    outputs = [_swap_leading(y, not time_major) for y in outputs]
    return structures.fill(output_structures[0], outputs), structures.fill(output_structures[1], final)


class RNN(Layer):
    """Runs a cell along the time axis, and returns (outputs, final states).

    A sample's states stay as they are during the steps beyond its `sequence_length`.
    """

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        return _run_cell(self.cell, self.is_reverse, self.time_major, inputs, initial_states, sequence_length, kwargs)


class BiRNN(Layer):
    """Runs one cell forwards and one backwards. The outputs are joined, and the states are a pair."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        states = (None, None) if initial_states is None else initial_states
        if not isinstance(states, list | tuple) or len(states) != 2:
            raise located(ShapeError, "initial_states must be a pair: the forward cell's and the backward cell's")
        (ahead, state_fw), (back, state_bw) = (
            _run_cell(cell, reverse, self.time_major, inputs, state, sequence_length, kwargs)
            for cell, reverse, state in ((self.cell_fw, False, states[0]), (self.cell_bw, True, states[1]))
        )
        (firsts, structure), (seconds, _) = structures.extract(ahead, Tensor), structures.extract(back, Tensor)
        joined = [core.concat([a, b], a.ndim - 1) for a, b in zip(firsts, seconds, strict=True)]
        return structures.fill(structure, joined), (state_fw, state_bw)


class _Stacked(LayerList):
    """Layers of cells. Each state is [layers * directions, batch, size], and padded steps output zeros."""

    def __init__(
        self,
        cell: Callable[[int], GatedCell],
        input_size: int,
        layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        if direction not in ("forward", "bidirect", "bidirectional"):
            raise located(ArgumentError, f"direction must be 'forward' or 'bidirect', not {direction!r}")
        layers = as_int(layers, "num_layers")
        if layers < 1:
            raise located(ArgumentError, f"num_layers must be positive, not {layers}")
        self.input_size, self.num_layers, self.time_major, self.dropout = input_size, layers, time_major, dropout
        self.num_directions = 1 if direction == "forward" else 2
        for depth in range(layers):
            cells = [cell(input_size) for _ in range(self.num_directions)]
            self.append(RNN(cells[0], False, True) if len(cells) == 1 else BiRNN(cells[0], cells[1], True))
            for member, suffix in zip(cells, ("", "_reverse"), strict=False):
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                    self.add_parameter(f"{name}_l{depth}{suffix}", getattr(member, name))
            self.hidden_size, input_size = cells[0].hidden_size, len(cells) * cells[0].weight_hh.shape[1]

    def _states_by_cell(self, states: Any) -> list[Any]:
        count = self.num_layers * self.num_directions
        for state in structures.extract(states, Tensor)[0]:
            if state.ndim != 3 or state.shape[0] not in (-1, count):
                raise located(ShapeError, f"an initial state must be [{count}, batch, size], not {state.type}")

        def row(index: int, state: Tensor | None) -> Tensor | None:
            return None if state is None else core.reshape(core.slice_axis(state, 0, index, 1), state.sizes[1:])

        return [structures.map_leaves(states, functools.partial(row, index)) for index in range(count)]

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        if inputs.ndim != 3:
            raise located(ShapeError, f"the inputs must have a batch, a time and a feature axis, not {inputs.type}")
        x, initial = _swap_leading(inputs, not self.time_major), self._states_by_cell(initial_states)
        finals: list[Any] = []
        mask = None if sequence_length is None else _within_length(sequence_length, x)
        if mask is not None:  # Whatever the padding holds, NaN included, must not reach the gradients.
            x = where_real(mask, x, 0)
        for depth, layer in enumerate(self):
            x = F.dropout(x, self.dropout, training=self.training) if depth and self.dropout else x
            states = initial[depth] if self.num_directions == 1 else initial[2 * depth : 2 * depth + 2]
            x, final = layer(x, states, sequence_length)
            finals += [final] if self.num_directions == 1 else final
        columns = zip(*(structures.extract(final, Tensor)[0] for final in finals), strict=True)
        stacked = tuple(core.concat([core.insert_axes(state, [0]) for state in column], 0) for column in columns)
        x = x if mask is None else where_real(mask, x, 0)
        return _swap_leading(x, not self.time_major), stacked[0] if len(stacked) == 1 else stacked

    def flatten_parameters(self) -> None:
        """Nothing to do: the weights are packed by the compiled code that uses them."""

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"


class SimpleRNN(_Stacked):
    """A stack of Elman networks. Returns (outputs, h). `dropout` acts between the layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        def cell(size: int) -> GatedCell:
            return SimpleRNNCell(
                size, hidden_size, activation, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
            )

        super().__init__(cell, input_size, num_layers, direction, time_major, dropout)


class LSTM(_Stacked):
    """A stack of long short-term memories. Returns (outputs, (h, c)). `dropout` acts between the layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        def cell(size: int) -> GatedCell:
            return LSTMCell(size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr, proj_size)

        super().__init__(cell, input_size, num_layers, direction, time_major, dropout)


class GRU(_Stacked):
    """A stack of gated recurrent units. Returns (outputs, h). `dropout` acts between the layers."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Attr = None,
        weight_hh_attr: Attr = None,
        bias_ih_attr: Attr = None,
        bias_hh_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        def cell(size: int) -> GatedCell:
            return GRUCell(size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr)

        super().__init__(cell, input_size, num_layers, direction, time_major, dropout)
