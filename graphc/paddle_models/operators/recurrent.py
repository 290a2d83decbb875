"""The `rnn` op, which is a whole stack of recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, located
from graphc.nn import functional as F
from graphc.nn.functional.common import linear_by_rows
from graphc.nn.functional.support import one_of
from graphc.nn.layer.rnn_cells import gru_gates, lstm_gates
from graphc.paddle_models.operators.registry import converts
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.tensor import Tensor

# From the input's and the hidden state's shares of the gates, and the states, to the new states.
_CELLS: dict[str, Callable[[Tensor, Tensor, Tensors], Sequence[Tensor]]] = {
    "LSTM": lambda x, h, states: lstm_gates(x + h, states[1]),
    "GRU": lambda x, h, states: [gru_gates(x, h, states[0])],
    "RNN_TANH": lambda x, h, states: [F.tanh(x + h)],
    "RNN_RELU": lambda x, h, states: [F.relu(x + h)],
}


@converts("rnn")
def rnn(
    x: Tensor,
    initial: Tensors,
    weights: Tensors,
    lengths: Tensor | None = None,
    dropout_state: Tensor | None = None,
    *,
    mode: str,
    num_layers: int,
    is_bidirec: bool,
    input_size: int,
    hidden_size: int,
    dropout_prob: float,
    is_test: bool,
) -> tuple[Tensor, None, Tensors]:
    """`x` is [time, batch, size]. `weights` has two matrices for each layer and direction, and then their biases."""
    cell, directions = _CELLS[one_of(mode, tuple(_CELLS), "mode")], 1 + is_bidirec
    count = num_layers * directions
    if len(weights) != 4 * count or (weights[0].sizes[1], weights[1].sizes[1]) != (input_size, hidden_size):
        raise located(ShapeError, f"{count} cells from {input_size} to {hidden_size} cannot have these weights")
    masks = [] if lengths is None else [core.positions(x.sizes, 0) < core.cast(lengths, DType.int64)[:, None]]

    def run(x: Tensor, number: int) -> tuple[Tensors, Tensor]:
        (w_ih, w_hh), (b_ih, b_hh) = (weights[2 * k : 2 * k + 2] for k in (number, count + number))

        def step(states: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            stepped = list(cell(rows[0], linear_by_rows(states[0], w_hh, b_hh), states))
            if not masks:
                return stepped, stepped[:1]
            return [select(rows[1], a, b) for a, b in zip(stepped, states, strict=True)], [
                select(rows[1], stepped[0], 0)
            ]

        start = [core.broadcast(state[number], (x.sizes[1], hidden_size)) for state in initial]
        final, (y,) = scan(step, start, [linear_by_rows(x, w_ih, b_ih), *masks], reverse=number % directions == 1)
        return final, y

    finals: list[Tensors] = []
    for first in range(0, count, directions):
        x = F.dropout(x, dropout_prob) if first and dropout_prob and not is_test else x
        states, outputs = zip(*(run(x, first + k) for k in range(directions)), strict=True)
        x, finals = core.concat(outputs, 2), [*finals, *states]
    return x, None, [core.stack(*column, axis=0) for column in zip(*finals, strict=True)]
