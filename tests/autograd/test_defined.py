"""Ops that users define."""

import numpy as np
import pytest
from harness import assert_close, check_gradient, check_op, normal, run_compiled

import graphc
from graphc import nn, static

SLOPE = 2.0


@graphc.composite
def softmax(x, *, scales):
    """Named like one of graphc's own."""
    return x.tanh() * scales[0], x.sum(0) * scales[1]


@graphc.composite
def rounded(x):
    return x.round()


@rounded.vjp
def _(grad, out, x):
    return grad * SLOPE


def gradient(function, x):
    x.stop_gradient = False
    y = function(x).sum()
    return graphc.grad(y, x) if graphc.in_dynamic_mode() else static.gradients(y, x)


def test_values_and_derivatives_follow_from_the_body():
    def function(x):
        return softmax(x, scales=[2, 3])

    check_op(function, lambda x: [2 * np.tanh(x), 3 * x.sum(0)], normal(3, 4), unknown=[0])
    check_gradient(function, normal(3, 4, dtype="float64"), order=2)


@pytest.mark.parametrize("wrap", [lambda f: f, graphc.vmap, lambda f: graphc.jit.to_static(f, full_graph=True)])
def test_a_derivative_of_its_own(wrap):
    check_op(lambda x: gradient(wrap(lambda x: rounded(x) * 3), x), lambda x: np.full_like(x, 6), normal(3, 4))


def test_neither_the_cache_nor_a_trace_outlives_a_definition(monkeypatch):
    compiled, x = graphc.jit.to_static(lambda x: rounded(x), full_graph=True), normal(3)
    for slope in (2.0, 5.0):
        monkeypatch.setitem(globals(), "SLOPE", slope)
        scaled = graphc.composite(lambda x: x * SLOPE)
        assert_close(run_compiled(scaled, x)[0], x * slope)
        assert_close(run_compiled(lambda x: gradient(rounded, x), x)[0], np.full(3, slope))
        assert_close(gradient(compiled, graphc.to_tensor(x))[0].numpy(), np.full(3, slope))


def test_it_is_one_op_that_text_and_exports_expand(static_mode, tmp_path):
    x = static.data("x", [-1])
    y, program, executor = (
        graphc.composite(lambda x: rounded(x) + 1)(rounded(x)),
        static.default_main_program(),
        static.Executor(),
    )
    assert [op.name for op in program.ops] == ["data", rounded.name, "user.<lambda>"]
    assert "user.rounded" in executor.compile(fetch_list=[y]).kernels[0].summary
    assert executor.run(graphc.ir.parse(program.to_text()), {"x": np.float32([1.4])}, [y.name]) == [2]
    static.save_inference_model(tmp_path / "model", x, y, executor)
    graphc.disable_static()
    assert gradient(graphc.jit.load(tmp_path / "model"), graphc.ones([1]))[0].item() == 4


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (lambda x: x + graphc.rand([2]), {}, "uses the variables"),
        (lambda x: nn.Linear(2, 2)(x), {}, "uses the variables"),
        (lambda x: x[x > 0], {}, "depends on data"),
        (static.Print, {}, "prints"),
        (lambda x: 3, {}, "must return a Tensor"),
        (lambda x, y: x, {"y": {}}, "must be a number"),
        (lambda x, updated: x, {"updated": 1}, "cannot have an attribute"),
    ],
)
def test_what_is_not_pure_is_refused_at_the_users_line(static_mode, function, settings, message):
    with pytest.raises(graphc.GraphcError, match=f"(?s){message}.*test_defined.py"):
        graphc.composite(function)(static.data("x", [2]), **settings)
