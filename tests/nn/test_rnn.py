import numpy as np
import pytest
from harness import build, check_gradient, check_op, normal
from scipy.special import expit

import graphc
from graphc import nn


def step(cell, x, h, c):
    w = {name: parameter.numpy() for name, parameter in cell.named_parameters()}
    a, b = w["weight_ih"] @ x + w["bias_ih"], w["weight_hh"] @ h + w["bias_hh"]
    if isinstance(cell, nn.LSTMCell):
        i, f, g, o = np.split(a + b, 4)
        c = expit(f) * c + expit(i) * np.tanh(g)
        return expit(o) * np.tanh(c) @ w.get("weight_ho", np.eye(len(c))), c
    if isinstance(cell, nn.GRUCell):
        (ar, az, an), (br, bz, bn) = np.split(a, 3), np.split(b, 3)
        return expit(az + bz) * h + (1 - expit(az + bz)) * np.tanh(an + expit(ar + br) * bn), c
    return np.tanh(a + b), c


def one_sample(net, x):
    """The outputs and the last h of every cell, for one sequence without padding."""
    last = []
    for layer in net:
        outputs = []
        for cell, order in zip(layer.children(), (1, -1), strict=False):
            h, c, rows = np.zeros(cell.weight_hh.shape[1]), np.zeros(cell.hidden_size), []
            for row in x[::order]:
                h, c = step(cell, row, h, c)
                rows.append(h)
            outputs.append(np.reshape(rows[::order], (len(x), len(h))))
            last.append(h)
        x = np.concatenate(outputs, 1)
    return x, np.array(last)


@pytest.mark.parametrize(
    "make",
    [lambda: nn.LSTM(3, 4, 2, "bidirect", proj_size=2), lambda: nn.GRU(3, 4, 2), lambda: nn.SimpleRNN(3, 4)],
)
def test_padded_batches_equal_their_samples(make):
    net, x, lengths = make(), normal(3, 5, 3), np.array([5, 0, 2])
    x[np.arange(5) >= lengths[:, None]] = np.nan

    def run(x, lengths):
        out, states = net(x, sequence_length=lengths)
        return out, states[0] if isinstance(states, tuple) else states

    def reference(x, lengths):
        outs, states = zip(*(one_sample(net, row[:n]) for row, n in zip(x, lengths, strict=True)), strict=True)
        return np.array([np.pad(out, [(0, 5 - len(out)), (0, 0)]) for out in outs]), np.stack(states, 1)

    check_op(run, reference, x, lengths, unknown=[0], tolerance=1e-4)


def test_gradients_reach_the_inputs_and_the_initial_states():
    graphc.set_default_dtype("float64")
    lstm, gru = nn.LSTM(2, 3, time_major=True), nn.GRU(3, 2, direction="bidirect", time_major=True)

    def run(x, h, c):
        out, (h, c) = lstm(x, (h, c))
        return *gru(out), h, c

    check_gradient(run, *(normal(*shape, dtype="float64") for shape in [(4, 2, 2), (1, 2, 3), (1, 2, 3)]))


def test_a_sequence_of_unknown_length_is_one_loop():
    main, _, (out,) = build(lambda x: nn.LSTM(3, 4)(x)[0], normal(2, 5, 3), unknown=[0, 1])
    assert out.shape == [-1, -1, 4] and str(main).count("scan(") == 1


def test_a_custom_cell_with_nested_states():
    class Sums(nn.RNNCellBase):
        state_shape = ((2,), (1,))

        def forward(self, x, states, gain):
            total = states[0] + gain * x
            return total, (total, states[1] + 1)

    def run(x):
        out, (_, steps) = nn.RNN(Sums(), is_reverse=True)(x, gain=2)
        return out, steps

    check_op(run, lambda x: (2 * x[:, ::-1].cumsum(1)[:, ::-1], np.full((3, 1), 4.0)), normal(3, 4, 2), unknown=[1])


def test_dropout_acts_between_layers_while_training():
    x, single, double = graphc.ones([2, 3, 4]), nn.GRU(4, 4, dropout=0.5), nn.GRU(4, 4, 2, dropout=0.5)
    assert single(x)[0].tolist() == single(x)[0].tolist()
    assert double(x)[0].tolist() != double(x)[0].tolist()
    assert double.eval()(x)[0].tolist() == double(x)[0].tolist()


def test_misshapen_states_are_refused():
    with pytest.raises(ValueError, match=r"must be \[2, batch, size\], not f32\[1,2,4\]"):
        nn.GRU(3, 4, 2)(graphc.ones([2, 5, 3]), graphc.ones([1, 2, 4]))
