"""Python's control flow on tensors compiles, and exports."""

import itertools
import math
import traceback

import numpy as np
import pytest
from observing import same_as_eager, tensor, with_gradient

import graphc
from graphc import nn, static
from graphc.jit import to_static
from graphc.static import InputSpec

VECTORS = [(6, 4), (-1, -2), (6, 0.3), (0.5, 0.5), (0, 0)]


def branches(x):
    if x.sum() > 5:
        y, label = x * 2, 1
    elif not x.max() > 0 or 0.4 < x[0] < 0.6:
        return -x, 0
    else:
        y, label = x.exp(), 2
    return (y if x[0] > 1 and x[1] > 1 else y.sin()), label


def jumps(x):
    steps = 0
    while x.max() > 1:
        x, steps = x / 2, steps + 1
        if x.min() < 0.1:
            break
        if steps % 2:
            continue
        x = x * 0.9
    else:
        x = x + 1
    return x, steps


def search(x):
    for k in range(5):
        for row in x:
            if row * k > 10:
                return x * k
    return x.sum().tile([2])


def endless(x):
    while True:
        x = x + x.abs() * 0.5 + 1
        if x.sum() > 20:
            return x


def first_step_sets_the_types(x):
    total, last = 0, None
    for k in range((x > -5).sum()):
        last = x * k if last is None else last * x
        total = total + last
    return total, last


def appends(x):
    found = [x * 0]
    while x.max() > 1:
        x = x / 2
        if x[0] > 1:
            found.append(x.square())
    return graphc.concat(found), len(found), found[-1], found


def reads_what_it_appends(x):
    found = [1]
    while len(found) < 5 and found[-1] < x.sum():
        found.append(int(graphc.to_tensor(found).sum()) + 1)
    return x * len(found), found


def writes_in_place(x):
    total, k = graphc.zeros([3, 2]), graphc.zeros([], "int64")
    first = total[0]
    while k < 3 and x[0] > k:
        total[k] = (x * (first + 1)).tanh()
        k = k + 1
    return total


def temporaries(x):
    unused = x
    for _ in range((x > -2).sum()):
        unused = x.log()  # noqa: F841
        y = x * 2
        x = y - 1
    return x


def over_layers(x):
    for function in [graphc.sin, graphc.square, graphc.tanh]:
        if x.sum() < 0:
            break
        x = function(x)
    return x * max(x[0], x[1]) * min(x.sum().item(), 2.0) * any(x[k] > 0 for k in range(2))


def prints(x):
    while x.sum() > 1:
        print("x is", x, f"{x.sum().item():6.2f}", "%.1f%%" % x[0], x.shape, sep=" | ")  # noqa: UP031
        x = x / 4
    print("done {}".format(len(x)), end="!\n")  # noqa: UP032
    return x


def counts_and_pops(x):
    for k in itertools.count(1):
        x = x.abs() * 2 + math.sqrt(x.square().sum().item() + k)
        if x.sum() > 40:
            break
    parts = [x * j for j in range((x > 15).sum() + 2)]
    return parts.pop() + graphc.stack(parts).mean(0), k


def explicit(x):
    log = []
    y = static.nn.cond(x.sum() > 0, lambda: log.append(x[0]) or x * 2, lambda: -x)
    _, y = static.nn.while_loop(lambda k, y: k < 2, lambda k, y: [k + 1, y.sin()], [graphc.zeros([]), y])
    return static.nn.switch_case((x > 1).sum(), [lambda: y, lambda: y * y], lambda: y + 1), log


@pytest.mark.parametrize(
    "function",
    [branches, jumps, search, endless, first_step_sets_the_types, appends, reads_what_it_appends, writes_in_place,
     temporaries, over_layers, prints, counts_and_pops, explicit],
)  # fmt: skip
def test_one_trace_follows_all_data(function):
    @same_as_eager(traces=1)
    def check(compile):
        compiled = compile(lambda x: function(x))
        for vector in VECTORS:
            yield with_gradient(compiled, *vector)

    check()


@same_as_eager(traces=2)
def test_loops_over_free_lengths(compile):
    cell = nn.GRUCell(2, 2)

    @compile
    def function(x):
        state, steps = graphc.zeros([1, 2]), []
        for k, (row, other) in enumerate(zip(x, reversed(x), strict=False)):
            state = cell((row * other + k)[None], state)[1]
            steps.append(state)
        return graphc.stack(steps, axis=1)

    for length in (2, 3, 9, 1):
        (y := function(graphc.rand([length, 2]))).sum().backward()
        yield y, cell.weight_hh.grad


def test_a_long_loop_of_fixed_length_is_not_unrolled():
    @to_static(full_graph=True)
    def function(x):
        for k in range(100_000):
            x = x + k % 2
        return x

    assert function(tensor(0)).item() == 50_000 and len(function.main_program.block.ops) < 200


@same_as_eager
def test_state_that_only_some_paths_write(compile):
    class Best(nn.Layer):
        def __init__(self):
            super().__init__()
            self.rare, self.best, self.log, self.count = nn.Linear(2, 2), None, [], 0

        def forward(self, x):
            if x.sum() > 5:
                self.best, self.count = self.rare(x), self.count + 1
                self.log.append(x.max().item())
            return x if self.count > 5 else x * 2

    model = compile(Best())
    for vector in VECTORS[::-1]:
        yield with_gradient(model, *vector), model, model.rare.weight.grad


@same_as_eager(falls_back="'kind' is 'large' or 'small', depending on a tensor")
def test_paths_that_disagree_on_a_python_value(compile):
    @compile
    def function(x):
        kind = "small"
        if x.sum() > 5:
            kind = "large"
        return kind

    yield function(tensor(1)), function(tensor(9))


@same_as_eager(falls_back="may or may not")
def test_a_write_to_what_may_be_an_argument(compile):
    function = compile(lambda x: (x * 2 if x.sum() > 5 else x).scale_(3))
    for x in (tensor(1), tensor(9)):
        yield function(x), x


def test_a_traceback_shows_the_users_lines():
    def inner(x):
        if x.sum() > 0:
            return x @ x.reshape([1, 2])

    with pytest.raises(ValueError, match=r"^matmul") as caught:
        to_static(lambda x: inner(x), full_graph=True)(tensor(1, 2))
    lines = [entry.line for entry in traceback.extract_tb(caught.tb) if entry.filename == __file__]
    assert lines[-2:] == ["if x.sum() > 0:", "return x @ x.reshape([1, 2])"]


def test_a_greedy_decoder_exports_as_a_loop(tmp_path):
    class Decoder(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.cell, self.head = nn.Embedding(6, 8), nn.GRUCell(8, 8), nn.Linear(8, 6)

        def forward(self, prompt, end):
            assert prompt.shape[0] > 0, "no prompt"
            state, tokens = None, []
            for token in prompt:
                _, state = self.cell(self.table(token[None]), state)
            for _ in range(12):
                token = (self.head(state) * 9).sin().argmax(-1)
                tokens.append(token)
                if token == end:
                    break
                _, state = self.cell(self.table(token), state)
            return graphc.concat(tokens)

    model = Decoder()
    graphc.jit.save(model, tmp_path / "m", [InputSpec([None], "int64"), InputSpec([], "int64")])
    served, lengths = graphc.jit.load(tmp_path / "m"), set()
    for end in range(6):
        given = graphc.randint(0, 6, [1 + end % 3]), graphc.to_tensor(end)
        assert served(*given).tolist() == model(*given).tolist()
        lengths.add(len(model(*given)))
    assert len(lengths) > 2 and " while(" in str(served.program())
    with pytest.raises(ValueError, match="no prompt"):
        served(graphc.zeros([0], "int64"), graphc.to_tensor(0))


def test_an_export_keeps_state_and_leaves_the_layer_alone(tmp_path):
    class Running(nn.Layer):
        def __init__(self):
            super().__init__()
            self.total = graphc.zeros([2])

        def forward(self, x):
            self.last, mean = x, 0
            for row in x:
                mean = mean + row / len(x)
            if mean.sum() > 0:
                self.total = self.total + mean
            return self.total * 1

    graphc.jit.save(model := Running(), tmp_path / "m", [InputSpec([None, 2])])
    assert not hasattr(model, "last") and model.total.tolist() == [0, 0]
    served = graphc.jit.load(tmp_path / "m")
    for x in (graphc.ones([3, 2]), -graphc.ones([1, 2]), graphc.rand([2, 2]), graphc.ones([0, 2])):
        np.testing.assert_allclose(served(x).numpy(), (model(x) if len(x) else model.total).numpy(), rtol=1e-6)


def test_a_compiled_function_in_a_program_and_under_vmap():
    layer = nn.Linear(2, 2)
    function = to_static(lambda x: layer(jumps(x)[0]) if x[0] > 0 else x)
    x = graphc.to_tensor(np.float32(VECTORS))
    wanted = graphc.stack([function(row) for row in x])
    np.testing.assert_allclose(graphc.vmap(function)(x).numpy(), wanted.numpy(), rtol=1e-5)
    np.testing.assert_allclose(
        *(graphc.grad(y, layer.weight)[0].numpy() for y in (graphc.vmap(function)(x), wanted)), rtol=1e-5
    )
    graphc.enable_static()
    y = function(static.data("x", [-1]))
    for row, want in zip(x.numpy(), wanted.numpy(), strict=True):
        np.testing.assert_allclose(static.Executor().run(feed={"x": row}, fetch_list=[y])[0], want, rtol=1e-5)


def test_an_export_prints(tmp_path, capsys):
    graphc.jit.save(prints, tmp_path / "m", [InputSpec([None])])
    assert capsys.readouterr().out == ""
    prints(tensor(6, 4, grad=True))
    wanted = capsys.readouterr().out
    graphc.jit.load(tmp_path / "m")(tensor(6, 4))
    assert capsys.readouterr().out == wanted
