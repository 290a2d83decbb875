"""RNN, GRU and LSTM: one `scan` over time for each direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.nn import functional as F
from graphc.nn.functional.support import one_of
from graphc.onnx.operators.registry import CONVERTERS, converts
from graphc.ops.api import checked_index
from graphc.ops.linalg import matmul
from graphc.tracing import core
from graphc.tracing.arithmetic import maximum, minimum, select
from graphc.tracing.control_flow import Tensors, scan
from graphc.tracing.precision import widen
from graphc.tracing.tensor import Tensor

Activation = Callable[[Tensor], Tensor]
# From the direction's number, its activations, the projected input, the recurrent weight and bias, and the states.
Cell = Callable[[int, Sequence[Activation], Tensor, Tensor, Tensor, Tensors], Tensors]

# Each activation's defaults for alpha and beta, as far as it takes them.
_ACTIVATIONS: dict[str, tuple[float, ...]] = {
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softsign": (),
    "Softplus": (),
    "Elu": (1.0,),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "Affine": (1.0, 0.0),
    "ScaledTanh": (1.0, 1.0),
}
_NOT_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Affine": lambda x, alpha, beta: x * alpha + beta,
    "ScaledTanh": lambda x, alpha, beta: F.tanh(x * beta) * alpha,
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    given, spellings = (iter(alphas), iter(betas)), {name.lower(): name for name in _ACTIVATIONS}

    def activation(name: str) -> Activation:
        name = one_of(spellings.get(name.lower(), name), list(_ACTIVATIONS), "an activation")
        defaults = zip(("alpha", "beta"), given, _ACTIVATIONS[name], strict=False)
        settings = {key: next(values, default) for key, values, default in defaults}
        return lambda x: (_NOT_OPERATORS.get(name) or CONVERTERS[name].function)(x, **settings)

    return [activation(name) for name in names]


def _clipped(activation: Activation, clip: float | None) -> Activation:
    return activation if clip is None else lambda x: activation(minimum(maximum(x, -clip), clip))


def _row(x: Tensor, position: int) -> Tensor:
    return widen(core.reshape(core.slice_axis(x, 0, position, 1), x.sizes[1:]))


def _parts(x: Tensor, count: int, axis: int = -1) -> Tensors:
    size = x.sizes[axis] // count
    return [core.slice_axis(x, axis % x.ndim, i * size, size) for i in range(count)]


def _recur(
    cell: Cell,
    usual: Sequence[str],
    operands: Sequence[Tensor | None],
    initial: Sequence[Tensor | None],
    *,
    direction: str,
    layout: int = 0,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> Tensors:
    x, weights, recurrences, biases, lengths = (*operands, None, None)[:5]
    assert x is not None and weights is not None and recurrences is not None
    one_of(direction, ("forward", "reverse", "bidirectional"), "direction")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    functions = _activations(activations or [*usual] * len(backwards), activation_alpha, activation_beta)
    functions[:] = [f if i % len(usual) == 2 else _clipped(f, clip) for i, f in enumerate(functions)]
    swap = (1, 0, 2) if layout else (0, 1, 2)
    sequence = core.transpose(widen(x), swap)
    (steps, batch, _), hidden = sequence.sizes, hidden_size or recurrences.sizes[2]
    if lengths is not None:
        lengths = core.insert_axes(checked_index(lengths, steps + 1, "length", negative=False), [1])

    def run(number: int) -> Tensors:
        bias = core.full([2 * weights.sizes[1]], 0, sequence.dtype) if biases is None else _row(biases, number)
        input_bias, recurrent_bias = _parts(bias, 2)
        own, recurrence = functions[number * len(usual) :][: len(usual)], _row(recurrences, number)

        def step(states: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
            stepped = cell(number, own, rows[0], recurrence, recurrent_bias, states)
            if lengths is None:
                return stepped, stepped[:1]
            live = rows[1] < lengths
            kept = [select(live, new, old) for new, old in zip(stepped, states, strict=True)]
            return kept, [select(live, stepped[0], 0)]

        zeros = core.full((batch, hidden), 0, sequence.dtype)
        states = [zeros if state is None else _row(core.transpose(state, swap), number) for state in initial]
        projected = matmul(sequence, _row(weights, number), transpose_y=True) + input_bias
        finals, outputs = scan(step, states, [projected, core.iota(steps)], reverse=backwards[number])
        if lengths is not None:  # ONNX Runtime ends an empty sequence in zeros, not in its initial state.
            finals = [select(lengths > 0, final, 0) for final in finals]
        return [core.insert_axes(core.cast(result, x.dtype), [0]) for result in outputs + finals]

    outputs, *finals = (core.concat(parts, 0) for parts in zip(*map(run, range(len(backwards))), strict=True))
    return [
        core.transpose(outputs, (2, 1, 0, 3) if layout else (1, 0, 2, 3)),
        *(core.transpose(s, swap) for s in finals),
    ]


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return matmul(x, weight, transpose_y=True) + bias


def _optional(operands: Sequence[Tensor | None], position: int) -> Tensor | None:
    return operands[position] if position < len(operands) else None


@converts("RNN")
def rnn(*operands: Tensor | None, **attributes: Any) -> Tensors:
    def cell(_: int, f: Sequence[Activation], x: Tensor, weight: Tensor, bias: Tensor, states: Tensors) -> Tensors:
        return [f[0](x + _linear(states[0], weight, bias))]

    return _recur(cell, ["Tanh"], operands, [_optional(operands, 5)], **attributes)


@converts("GRU")
def gru(*operands: Tensor | None, linear_before_reset: int, **attributes: Any) -> Tensors:
    def cell(_: int, f: Sequence[Activation], x: Tensor, weight: Tensor, bias: Tensor, states: Tensors) -> Tensors:
        (h,), inputs, weights, biases = states, _parts(x, 3), _parts(weight, 3, 0), _parts(bias, 3)
        update, reset = (f[0](inputs[i] + _linear(h, weights[i], biases[i])) for i in range(2))
        past = (
            reset * _linear(h, weights[2], biases[2])
            if linear_before_reset
            else _linear(reset * h, weights[2], biases[2])
        )
        return [(1 - update) * f[1](inputs[2] + past) + update * h]

    return _recur(cell, ["Sigmoid", "Tanh"], operands, [_optional(operands, 5)], **attributes)


@converts("LSTM")
def lstm(*operands: Tensor | None, input_forget: int, rounded: Activation = lambda h: h, **attributes: Any) -> Tensors:
    """`rounded` gives the hidden state as the recurrent product takes it."""
    peepholes = _optional(operands, 7)

    def cell(number: int, f: Sequence[Activation], x: Tensor, weight: Tensor, bias: Tensor, states: Tensors) -> Tensors:
        gates = _parts(x + _linear(rounded(states[0]), weight, bias), 4)  # Input, output, forget, candidate.

        def gate(i: int, memory: Tensor) -> Tensor:
            return f[0](gates[i] if peepholes is None else gates[i] + _parts(_row(peepholes, number), 3)[i] * memory)

        admitted = gate(0, states[1])
        memory = (1 - admitted if input_forget else gate(2, states[1])) * states[1] + admitted * f[1](gates[3])
        return [gate(1, memory) * f[2](memory), memory]

    initial = [_optional(operands, 5), _optional(operands, 6)]
    return _recur(cell, ["Sigmoid", "Tanh", "Tanh"], operands, initial, **attributes)
