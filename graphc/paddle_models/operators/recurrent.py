"""The `rnn` op, which is a whole stack of recurrent layers."""

from __future__ import annotations

from graphc.graph.dtypes import DType
from graphc.graph.errors import ShapeError, located
from graphc.nn import functional as F
from graphc.nn.functional.common import linear_by_rows
from graphc.nn.functional.recurrence import RULES, run_sequence, where_real
from graphc.nn.functional.support import one_of
from graphc.paddle_models.operators.registry import converts
from graphc.tracing import core
from graphc.tracing.control_flow import Tensors
from graphc.tracing.tensor import Tensor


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
    rule, directions = one_of(mode, tuple(RULES), "mode"), 1 + is_bidirec
    count = num_layers * directions
    if len(weights) != 4 * count or (weights[0].sizes[1], weights[1].sizes[1]) != (input_size, hidden_size):
        raise located(ShapeError, f"{count} cells from {input_size} to {hidden_size} cannot have these weights")
    mask = None if lengths is None else core.positions(x.sizes[:2], 0) < core.cast(lengths, DType.int64)

    def run(x: Tensor, number: int) -> tuple[Tensors, Tensor]:
        (w_ih, w_hh), (b_ih, b_hh) = (weights[2 * k : 2 * k + 2] for k in (number, count + number))
        start = [core.broadcast(state[number], (x.sizes[1], hidden_size)) for state in initial]
        projected, reverse = linear_by_rows(x, w_ih, b_ih), number % directions == 1
        y, *final = run_sequence(rule, projected, w_hh, b_hh, None, *start, mask=mask, reverse=reverse)
        return final, y if mask is None else where_real(mask, y, 0)

    finals: list[Tensors] = []
    for first in range(0, count, directions):
        x = F.dropout(x, dropout_prob) if first and dropout_prob and not is_test else x
        states, outputs = zip(*(run(x, first + k) for k in range(directions)), strict=True)
        x, finals = core.concat(outputs, 2), [*finals, *states]
    return x, None, [core.stack(*column, axis=0) for column in zip(*finals, strict=True)]
