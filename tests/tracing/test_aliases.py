"""Which eager results share elements with their source, as measured on Paddle 3.3.1, and what a write does then."""

import numpy as np
import pytest
from runs import peak_bytes

import graphc

VIEWS = [
    "x.reshape([-1])",
    "x.flatten()",
    "x[None].squeeze(0)",
    "x.unsqueeze(1)",
    "x.T",
    "x.transpose([1, 0])",
    "graphc.moveaxis(x, 0, 1)",
    "x[1]",
    "x[graphc.to_tensor(1)]",
    "x[::-1, ::2]",
    "x[:, 1:].reshape([2, 1, 2])",
    "x.narrow(1, 1, 1)",
    "graphc.slice(x, [0], [1], [2])",
    "graphc.strided_slice(x, [1], [0], [3], [2])",
    "x.unbind(1)[2]",
    "x.diagonal(1)",
    "x.view('int32')",
    "x.detach()",
    "x.data",
    "graphc.Tensor(x)",
    "graphc.from_dlpack(x)",
    "x.astype('float32')",
    "x.contiguous()",
    "x.to('cpu')",
]
COPIES = [
    "x.T.reshape([-1])",
    "x[:, 1:].flatten()",
    "x.T.contiguous()",
    "x[[0]]",
    "x.split(2)[0]",
    "x.chunk(1)[0]",
    "x.unstack()[0]",
    "x.expand([2, 3])",
    "x.flip(0)",
    "x.cast('float32')",
    "x.to('float32')",
    "x.clone()",
    "graphc.to_tensor(x)",
    "graphc.assign(x)",
    "graphc.concat([x])",
]


@pytest.mark.parametrize("code", VIEWS + COPIES)
def test_writes_pass_both_ways_through_views_and_neither_through_copies(code):
    x = graphc.ones([2, 3])
    eval(code).zero_()
    assert bool((x == 0).any()) == (code in VIEWS)
    x = graphc.ones([2, 3])
    result = eval(code)
    x.zero_()
    assert bool((result == 0).all()) == (code in VIEWS)


def written(w):
    y = w * 2
    row, squares = y.T[1], y * y  # The square's derivative needs `y` as it is now.
    row.scale_(3.0)
    y[0, ::2] = w[1, 1].sin()
    y.reshape([-1])[graphc.to_tensor([3])] = w[0, :1] ** 3
    y.diagonal().tanh_()
    return (squares * y).sum() + (row**2).sum()


def test_first_and_second_derivatives_through_writes():
    start, direction = np.random.default_rng(0).standard_normal((2, 2, 3))

    def along(step):
        w = graphc.to_tensor(start + step * direction, stop_gradient=False)
        value = written(w)
        slope = (graphc.grad(value, w, create_graph=True)[0] * graphc.to_tensor(direction)).sum()
        return np.array([float(value), float(slope), (graphc.grad(slope, w)[0].numpy() * direction).sum()])

    np.testing.assert_allclose(along(0)[1:], (along(1e-6) - along(-1e-6))[:2] / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    "write", ["w.set_value(np.zeros(2, 'float32'))", "w.data[0] = 9", "w.detach().zero_()", "array[:] = 0"]
)
def test_a_write_changes_no_gradient_that_was_due(write):
    w = graphc.to_tensor([1.0, 2.0], stop_gradient=False)
    array = np.from_dlpack(w) if write.startswith("array") else None
    loss = (w * w).sum()
    exec(write, globals() | {"w": w, "array": array})
    loss.backward()
    assert w.grad.tolist() == [2, 4] and w.tolist() != [1, 2]


def test_data_shares_elements_and_keeps_the_history():
    w = graphc.to_tensor([1.0, -2.0], stop_gradient=False)
    y = w * 3
    y.data = signs = graphc.sign(y.detach())
    signs[0] = 5
    y.sum().backward()
    assert (y.tolist(), w.grad.tolist()) == ([5, -1], [3, 3])


def test_dlpack_shares_both_ways_and_results_keep_their_values():
    array = np.ones(2, "float32")
    x = graphc.from_dlpack(array)
    copy, doubled = x.clone(), x * 2
    array[0], x[1] = 5, 7
    assert x.tolist() == array.tolist() == np.from_dlpack(x).tolist() == [5, 7]
    assert (copy.tolist(), doubled.tolist()) == ([1, 1], [2, 2])


def test_a_write_costs_what_is_written():
    table, rows, ids = graphc.zeros([1000, 1000]), graphc.ones([2, 1000]), graphc.to_tensor([5, 9])

    def write():
        table[3:5] = rows
        table[ids] = table[3:5]
        table[7].add_(rows[0])
        table.scatter_(ids + 1, rows)

    write()
    assert peak_bytes(write) < 200_000
    assert float(table.sum()) == 8000


def test_the_tape_keeps_only_what_derivatives_read():
    w = graphc.zeros([250_000]).requires_grad_()

    def chain():
        y = w
        for _ in range(50):
            y = (y + 1) * 1.0
        y.sum().backward()

    assert peak_bytes(chain) < 6_000_000
    assert float(w.grad.min()) == 1
