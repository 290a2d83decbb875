"""The arithmetic of the built-in recurrent cells, for one step and for a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.nn.functional.activation import relu
from graphc.nn.functional.common import linear, linear_by_rows
from graphc.ops.math import tanh
from graphc.ops.probabilities import sigmoid
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.composite import composite, whole
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.tensor import Tensor


def _gates(x: Tensor, count: int) -> Tensors:
    size = x.sizes[-1] // count
    return [core.slice_axis(x, x.ndim - 1, gate * size, size) for gate in range(count)]


@composite("lstm_gates")
def lstm_gates(gates: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, candidate, emit = _gates(gates, 4)
    memory = sigmoid(keep) * memory + sigmoid(admit) * tanh(candidate)
    return sigmoid(emit) * tanh(memory), memory


@composite("gru_gates")
def gru_gates(projected: Tensor, recurrent: Tensor, hidden: Tensor) -> Tensor:
    (x_reset, x_update, x_candidate), (h_reset, h_update, h_candidate) = _gates(projected, 3), _gates(recurrent, 3)
    candidate = tanh(x_candidate + sigmoid(x_reset + h_reset) * h_candidate)
    return candidate + sigmoid(x_update + h_update) * (hidden - candidate)


# From the input's and the hidden state's shares of the gates, and the states, to the new states.
RULES: dict[str, Callable[[Tensor, Tensor, Sequence[Tensor]], Sequence[Tensor]]] = {
    "LSTM": lambda x, h, states: lstm_gates(x + h, states[1]),
    "GRU": lambda x, h, states: [gru_gates(x, h, states[0])],
    "RNN_TANH": lambda x, h, states: [tanh(x + h)],
    "RNN_RELU": lambda x, h, states: [relu(x + h)],
}


def advance(
    rule: str, projected: Tensor, weight: Tensor, bias: Tensor, narrowing: Tensor | None, *states: Tensor
) -> Tensors:
    """The states after one step. The first is the output too. `projected` is the input's share of the gates."""
    hidden, *rest = RULES[rule](projected, linear_by_rows(states[0], weight, bias), states)
    return [hidden if narrowing is None else linear(hidden, narrowing), *rest]


def where_real(mask: Tensor, x: Tensor, y: Tensor | int) -> Tensor:
    """`mask` has the leading axes of `x`, and is false in the padding, which takes `y`."""
    return select(core.insert_axes(mask, range(mask.ndim, x.ndim)), x, y)


@whole
def run_sequence(
    rule: str,
    projected: Tensor,
    weight: Tensor,
    bias: Tensor,
    narrowing: Tensor | None,
    *states: Tensor,
    mask: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """`advance` along the first axis: the outputs, and then the last states. The padding leaves those as they are."""

    def step(before: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        after = advance(rule, rows[0], weight, bias, narrowing, *before)
        kept = after if mask is None else [where_real(rows[1], *pair) for pair in zip(after, before, strict=True)]
        return kept, after[:1]

    final, outputs = scan(step, states, [projected] if mask is None else [projected, mask], reverse=reverse)
    return (*outputs, *final)
