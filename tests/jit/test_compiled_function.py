"""`CompiledFunction` against eager mode: its call, what it saves, and which gradients exist."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import normal

import graphc
from graphc import debug, nn, static
from graphc.graph import primitives as prim
from graphc.graph.errors import GraphcError, UnsupportedError
from graphc.graph.verifier import verify
from graphc.jit.compiled import CompiledFunction
from graphc.jit.native import NativeFunction
from graphc.nn import functional as F
from graphc.tracing import control_flow
from graphc.tracing.bind import apply, bind, recording
from graphc.tracing.reference import REFERENCE
from graphc.tracing.replay import interpret
from graphc.transforms.derivatives import VJP


def leaf(*shape, seed=0):
    return graphc.to_tensor(normal(*shape, seed=seed), stop_gradient=False)


def compiled(function, *examples, free=False):
    with recording(program := static.Program()):
        feeds = [
            static.data(f"x{k}", [-1, *x.shape[1:]] if free and x.ndim else x.shape, x.dtype)
            for k, x in enumerate(examples)
        ]
        for feed, x in zip(feeds, examples, strict=True):
            feed.stop_gradient = x.stop_gradient
        outputs = function(*feeds)
    return CompiledFunction(program, feeds, outputs)


def observed(call, arguments, order=1):
    """The results, then for each of them the gradients, with None for those that there are none of."""
    outputs = call(arguments)
    seen = [y.stop_gradient for y in outputs] + [y.numpy() for y in outputs]
    sources = [x for x in arguments if not x.stop_gradient]
    for y in outputs:
        for remaining in reversed(range(order)):
            if y is not None and not y.stop_gradient:
                found = graphc.grad(y * y, sources, retain_graph=True, create_graph=remaining > 0, allow_unused=True)
                seen += [None if g is None else g.numpy() for g in found]
                y = next((g for g in found if g is not None), None)
    return seen


def assert_like_eager(function, native, *arguments, order=1):
    wanted, found = observed(lambda given: function(*given), arguments, order), observed(native, arguments, order)
    assert [x is None for x in found] == [x is None for x in wanted]
    for got, want in zip(found, wanted, strict=True):
        if want is not None:
            np.testing.assert_allclose(got, want, rtol=2e-3, atol=1e-4 * max(1, np.max(np.abs(want), initial=0)))


@pytest.fixture
def programs(monkeypatch):
    """Those that become native functions, in order."""
    made, create = [], NativeFunction.__init__

    def noting(self, program, names):
        verify(program)
        made.append(program)
        create(self, program, names)

    monkeypatch.setattr(NativeFunction, "__init__", noting)
    return made


def saved(programs, outputs=1):
    return [repr(value.type) for value in programs[0].block.results[outputs:]]


def kinds(program):
    return [op.kind for op in program.block.walk()]


def test_arguments_may_be_views_unused_or_given_twice():
    def function(x, unused, y):
        return [x @ y, y, graphc.full([], 2.0) + 1]

    x = leaf(3, 3)
    native = compiled(function, x, x, x)
    for arguments in ([x, x, x], [x.T, leaf(3, 3), x[::-1]], [x.detach(), x, x.detach().T]):
        assert_like_eager(function, native, *arguments)


def test_a_failed_check_raises_on_a_warm_call_too():
    table, ids = leaf(3), graphc.to_tensor([1])
    native = compiled(lambda table, ids: [graphc.gather(table, ids)], table, ids)
    for given in (table, table.detach()):
        for _ in range(2):
            assert native([given, ids])[0].item() == table[1].item()
            with pytest.raises(GraphcError, match="7"):
                native([given, ids + 6])


def test_nans_are_found_in_both_passes_but_not_inside_composites():
    x = graphc.to_tensor([1.0, 4.0], stop_gradient=False)
    native = compiled(lambda x: [graphc.sqrt(x) + F.sigmoid(-200 * x)], x)
    native([x])[0].backward(), native([x.detach()])
    (pending,) = native([x - 1])
    with debug.find_nans():
        native([x])[0].backward()
        for action in (lambda: native([-x]), lambda: native([-x.detach()]), pending.backward):
            with pytest.raises(FloatingPointError):
                action()


def test_prepare_reports_a_missing_gradient_and_compiles_nothing(programs, monkeypatch):
    def growing(x):
        return control_flow.while_loop(lambda c: c[0].sum() < 9, lambda c: [c[0].sin() + c[0] + 1], [x])

    monkeypatch.delitem(VJP, prim.sin)
    compiled(growing, graphc.ones([2])).prepare()
    compiled(lambda x: [x * x], leaf(2)).prepare()
    with pytest.raises(UnsupportedError, match="sin has no derivative"):
        compiled(growing, leaf(2)).prepare()
    assert not programs


def test_cheap_work_is_done_again_and_products_are_not(programs):
    def function(x, w, b):
        y = x @ w + b
        return [(F.gelu(y) * F.sigmoid(y) * graphc.tanh(y)) @ w]

    arguments = leaf(2048, 128), leaf(128, 128) / 16, leaf(128)
    assert_like_eager(function, compiled(function, *arguments), *arguments)
    assert saved(programs) == ["f32[2048,128]"]
    assert kinds(programs[1]).count(prim.contract) == 4


def test_a_small_function_needs_no_networkx():
    source = """
import sys, graphc
x = graphc.to_tensor([[1.0]], stop_gradient=False)
graphc.jit.to_static(lambda x: graphc.nn.functional.gelu(x @ x) @ x)(x).backward()
assert "networkx" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", source], check=True, cwd=Path(__file__).parents[2], timeout=120)


def test_a_channels_last_value_is_saved_as_it_lies(programs):
    def function(x, w):
        y = F.batch_norm(F.conv2d(x, w, padding=1), graphc.zeros([5]), graphc.ones([5]), training=True)
        return [F.conv2d(F.max_pool2d(F.relu(y), 2), w.transpose([1, 0, 2, 3]))]

    arguments = leaf(2, 3, 8, 8), leaf(5, 3, 3, 3)
    assert_like_eager(function, compiled(function, *arguments), *arguments)
    assert "f32[2,8,8,5]" in saved(programs) and not any(",5,8,8" in type for type in saved(programs))


@pytest.mark.thorough
def test_sizes_that_are_free_broadcast_or_depend_on_data():
    def function(x, y):
        chosen = graphc.masked_select(graphc.cumsum(x * y, 1), x * y > 0)
        return [graphc.exp(graphc.cumsum(graphc.concat([chosen, chosen])) / 9), F.softmax(x + y)[1:]]

    native = compiled(function, leaf(2, 3), leaf(2, 3), free=True)
    for rows, others in [(4, 4), (3, 1), (2, 2)]:
        assert_like_eager(function, native, leaf(rows, 3), leaf(others, 3, seed=1))
    assert_like_eager(function, native, leaf(2, 3), leaf(2, 3, seed=1), order=2)


def test_no_effect_happens_again(programs, monkeypatch):
    def guarded(x):
        bind(prim.fail_if, x.sum() > 99, error="value", message="too large")
        return [graphc.sin(x)]

    def function(x):
        (y,) = control_flow.cond(x.sum() > -99, lambda: guarded(x), lambda: [x])
        return [graphc.exp(apply(prim.all_reduce, guarded(y)[0], ranks=1)) * x]

    monkeypatch.setitem(REFERENCE, prim.all_reduce, lambda x, ranks: x)
    monkeypatch.setattr(NativeFunction, "_run", interpreted)
    native = compiled(function, x := leaf(3))
    assert_like_eager(function, native, x)
    assert_like_eager(function, native, x, order=2)
    assert kinds(programs[0]).count(prim.fail_if) == 2
    assert not any(prim.fail_if in kinds(program) for program in programs[1:])
    assert [kinds(program).count(prim.all_reduce) for program in programs[:3]] == [
        1,
        0,
        0,
    ]  # No gradient passes between ranks.


def interpreted(self, feeds, weights, card):
    program = self._runner.source.program
    return interpret(program, dict(zip(self._names, feeds, strict=True)), program.block.results)


def test_a_collective_that_a_branch_would_repeat_is_refused():
    def function(x):
        return control_flow.cond(x.sum() > 0, lambda: [apply(prim.all_reduce, x, ranks=1) * x], lambda: [x])

    with pytest.raises(UnsupportedError, match="all_reduce again"):
        compiled(function, leaf(2)).prepare()


def branching(choice, x, a, b):
    y, z = control_flow.cond(
        choice > 0, lambda: [x * a, b.detach() + 1], lambda: [F.softmax(x), b * (a > 0).astype(b.dtype)]
    )
    (w,) = control_flow.cond(
        choice > 1, lambda: control_flow.cond(choice > 2, lambda: [y], lambda: [z]), lambda: [x * 2]
    )
    return [graphc.tanh(y), z, w]


def looping(steps, x, a, b):
    """`b` reaches the first result from the second step on."""

    def step(carries):
        return [carries[0] + 1, graphc.sin(carries[1] * a) + carries[2], b * 2]

    return control_flow.while_loop(lambda c: c[0] < steps, step, [graphc.zeros([], "int64"), x, graphc.ones([2])])[1:]


@pytest.mark.parametrize("function", [branching, looping])
def test_only_the_way_that_a_run_takes_has_gradients(function, programs):
    x, a, b = (leaf(2, seed=seed) for seed in range(3))
    native = compiled(function, graphc.to_tensor(0), x, a, b)
    for number in range(4):
        assert_like_eager(function, native, graphc.to_tensor(number), x, a, b)
    assert len(programs) <= 4  # A forward one, and a backward one for each result.
    for number in (0, 3):
        assert_like_eager(function, native, graphc.to_tensor(number), x.detach(), a, b)


def test_a_scan_without_steps_reaches_no_weight():
    def function(rows, h, w):
        last, stacks = control_flow.scan(lambda c, r: ([graphc.tanh(c[0] * w + r[0])], [c[0] * 2]), [h], [rows])
        return last + stacks

    native = compiled(lambda rows, h, w: function(rows, h[0], w[0]), leaf(1, 2), leaf(1, 2), leaf(1, 2), free=True)
    for length in (0, 1, 3):
        arguments = leaf(length, 2), leaf(1, 2, seed=1), leaf(1, 2, seed=2)
        assert_like_eager(lambda rows, h, w: function(rows, h[0], w[0]), native, *arguments, order=1 + (length == 3))


def test_adam_leaves_the_layers_of_other_branches_alone():
    layers = nn.LayerList([nn.Linear(1, 1) for _ in range(34)])  # More weights than one word has bits.
    first, rest = nn.Sequential(*layers[:33]), layers[33]
    model = graphc.jit.to_static(lambda x: static.nn.cond(x.sum() > 0, lambda: first(x), lambda: rest(x)))
    for sign, used in [(1, first), (-1, rest)]:
        layers.clear_gradients(False)
        model(graphc.full([1, 1], sign, "float32")).backward()
        assert {p for p in layers.parameters() if p.grad is not None} == set(used.parameters())


def test_transposed_gradients_do_not_pile_up_in_the_backward_pass(programs):
    layers = graphc.jit.to_static(nn.Sequential(*(nn.Conv2D(64, 64, 3, padding=1) for _ in range(6))))
    layers(graphc.ones([1, 64, 4, 4])).backward()
    fetches = list(map(graphc.Tensor, programs[1].block.results))
    assert static.Executor().compile(programs[1], None, fetches).memory.arena < 4 * layers[0].weight.numpy().nbytes
