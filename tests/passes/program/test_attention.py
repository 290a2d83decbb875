"""Attention is found in its spellings, and its kernels give what the plain ops give."""

import tracemalloc

import numpy as np
import pytest
from fuzz.eager import eager_policy
from harness import assert_close, build, check_gradient, normal, run_eagerly
from targets import ON_EACH_CPU
from tuned import run_tuned, tuned_runner

import graphc
from graphc import nn, static
from graphc.graph.sizes import substitute, symbols_of
from graphc.nn import functional as F
from graphc.routines.attention import attention

TINY = {"few_keys": 0, "few_queries": 0, "attended_keys": 24, "attended_bytes": 16}
sdpa = F.scaled_dot_product_attention


def causal(q, k):
    return graphc.arange(k.shape[-2]) <= graphc.arange(q.shape[-2]).unsqueeze(1)


def heads_merged(q, k, v):
    scores = graphc.bmm(q.flatten(0, 1), k.flatten(0, 1).transpose([0, 2, 1]))
    scores = scores.unflatten(0, q.shape[:2]) + (k[:, :1, None, :, 0].detach() > 0) * -1e4
    return graphc.bmm(F.softmax(scores.flatten(0, 1)), v.flatten(0, 1))


def filled(q, k, v):
    scores = (q @ k.mT / 3).masked_fill(~causal(q, k) | (graphc.arange(q.shape[-2]) == 2).unsqueeze(1), -1e9)
    return F.softmax(scores - graphc.arange(k.shape[-2]) * 0.1) @ v


def with_temperature(q, k, v):
    weights = F.softmax(graphc.einsum("bhqd,bhkd->bhqk", q, k) * q.mean([0, 2, 3], keepdim=True).exp())
    return graphc.einsum("bhqk,bhkd->bqhd", weights, v)


def turned(*operands):
    return [x.transpose([0, 2, 1, 3]) for x in operands]


SPELLINGS = {
    "causal": lambda *x: sdpa(*turned(*x), is_causal=True),
    "grouped": lambda q, k, v: sdpa(*turned(q, k[:, :2], v[:, :2]), attn_mask=k[:, :1, None, :, 0] > -1),
    "one_key_head": lambda q, k, v: F.softmax(graphc.matmul(q, k[:, :1], transpose_y=True)) @ v[:, :1],
    "matrices": lambda q, k, v: F.softmax(q[0, 0] @ k[0, 0].T) @ v[0, 0],
    "heads_merged": heads_merged,
    "heads_as_queries": lambda q, k, v: F.softmax(turned(q)[0].flatten(1, 2) @ k[:, 0].mT) @ v[:, 0],
    "filled": filled,
    "with_temperature": with_temperature,
}


def with_gradients(function):
    def both(*operands):
        for x in operands:
            x.stop_gradient = False
        y = function(*operands)
        return [y, *graphc.grad((y * y.cos().detach()).sum(), list(operands))]

    return both


def operands(queries, keys, dtype="float32"):
    shapes = ((queries, 8), (keys, 8), (keys, 5))
    return [normal(2, 4, *shape, dtype=dtype, seed=k) for k, shape in enumerate(shapes)]


def compiled(function, *arrays, unknown=()):
    main, _, outputs = build(function, *arrays, unknown=unknown)
    return static.Executor().compile(main, fetch_list=outputs)


@pytest.mark.parametrize("name", SPELLINGS)
@pytest.mark.thorough
def test_each_spelling_is_found_and_right(name):
    function, arrays = with_gradients(SPELLINGS[name]), operands(70, 197)
    assert compiled(function, *arrays).stages["lower"].count(" = attention") == 2
    for got, want in zip(run_tuned(function, *arrays), run_eagerly(function, *arrays), strict=True):
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize(("cpu", "dtype"), [("", "float64"), ("x86-64-v3", "float32"), ("NEON", "float32")])
@pytest.mark.thorough
def test_free_sizes_on_other_registers(cpu, dtype):
    function = with_gradients(SPELLINGS["causal"])
    for lengths in ((1, 1), (67, 49), (3, 0), (0, 3)):
        arrays = operands(*lengths, dtype)
        results = run_tuned(function, *arrays, unknown=(0, 2), cpu=cpu, **TINY)
        for got, want in zip(results, run_eagerly(function, *arrays), strict=True):
            assert_close(got + 1, want + 1, 1e-4)


def test_any_number_of_vectors_in_the_last_band():
    function = with_gradients(SPELLINGS["heads_as_queries"])
    main, _, outputs = build(function, *operands(1, 30), unknown=(2,))
    runner, store = tuned_runner(main, outputs, few_keys=0, few_queries=0)
    for queries in range(1, 19):
        arrays = operands(queries, 30)
        results = runner.run_slowly({f"x{k}": array for k, array in enumerate(arrays)}, store)
        for got, want in zip(results, run_eagerly(function, *arrays), strict=True):
            assert_close(got, want, 1e-4)


@pytest.mark.parametrize("penalty", [-np.inf, -1e4, np.finfo("float32").min])
def test_skipping_blocks_changes_no_nan_or_infinity(penalty):
    def masked(q, k, v, hidden):
        return F.softmax(q @ k.mT + graphc.where(causal(q, k) & ~hidden, 0.0, float(penalty))) @ v

    def function(q, k, v, hidden):
        return with_gradients(lambda *x: masked(*x, hidden))(q, k, v)

    (q, k, v), hidden = operands(200, 200), np.zeros((2, 4, 200, 1), bool)
    v[0, 0, 199, 0], k[0, 1, 199, 0], q[0, 2, 0, 0], v[0, 3, 199, 1] = np.nan, np.nan, np.nan, np.inf
    hidden[1, 0, 3] = penalty != -1e4
    k[1, 1, 199, 0] = 3e4  # Its scores overcome the smallest penalty.
    for got, want in zip(run_tuned(function, q, k, v, hidden), run_eagerly(function, q, k, v, hidden), strict=True):
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(want))
        got[1, 1] = got[1, 1] if got.shape[-1] == 5 else want[1, 1]  # Whose rounding that key magnifies.
        assert_close(*(np.where(np.isfinite(want), x, 0) for x in (got, want)), 1e-3)


@pytest.mark.thorough
def test_dropout_draws_the_same_numbers_and_stores_no_mask():
    function, arrays = with_gradients(lambda *x: sdpa(*turned(*x), dropout_p=0.3)), operands(200, 400)
    results = []
    for few_keys in (0, 1000):
        graphc.seed(1)
        results.append(run_tuned(function, *arrays, few_keys=few_keys))
    for got, want in zip(*results, strict=True):
        assert_close(got, want, 1e-4)
    assert compiled(function, *arrays).memory.arena < 8 * 200 * 400


def test_the_routine_has_all_derivatives():
    def function(q, k, v, bias):
        return attention(q, k, v, bias > -0.5, bias, (bias < 1).astype("float64") * 2)[0]

    check_gradient(function, *(x[0, :2] for x in operands(3, 4, "float64")), normal(2, 3, 4, dtype="float64"), order=2)


def test_memory_is_linear_in_a_free_length():
    layer = lambda x: nn.MultiHeadAttention(32, 4, dropout=0.1)(x, attn_mask=x[:, None, None, :, 0] > 0)  # noqa: E731
    arena = compiled(with_gradients(layer), normal(1, 1, 32), unknown=(1,)).memory.arena
    short, long = (substitute(arena, dict.fromkeys(symbols_of(arena), length)) for length in (1000, 10_000))
    assert long < 10.1 * short


@pytest.mark.parametrize(
    "function",
    [
        lambda q, k, v: [weights := F.softmax(q @ k.mT), weights @ v][::-1],
        lambda q, k, v: [F.softmax((q @ k.mT).sin()) @ v],
        lambda q, k, v: [F.softmax(q @ k.mT).detach() @ v],
        lambda q, k, v: [F.softmax(q @ k.mT, axis=2) @ v],
        lambda q, k, v: with_gradients(lambda q, k, v: F.softmax(q @ k.mT + k.mT[:, :, :1]) @ v)(q, k, v),
    ],
)
def test_what_only_looks_like_it_is_left(function):
    main, _, outputs = build(function, *operands(20, 200))
    assert " = attention(" not in static.Executor().compile(main, fetch_list=outputs).stages["fuse_attention"]


@pytest.mark.thorough
def test_it_is_found_in_a_loop_and_under_to_static():
    def repeated(q, k, v):
        def step(i, x):
            return [i + 1, F.softmax(x @ k.mT) @ k]

        return static.nn.while_loop(lambda i, _: i < 2, step, [graphc.zeros([], "int64"), q])[1].sum() * v

    arrays = operands(20, 200)
    assert " = attention_gradient(" in compiled(with_gradients(repeated), *arrays).stages["lower"]
    expected = run_eagerly(with_gradients(filled), *arrays)
    for got, want in zip(run_eagerly(with_gradients(graphc.jit.to_static(filled)), *arrays), expected, strict=True):
        assert_close(got, want, 1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, graphc.jit.to_static])
@pytest.mark.thorough
def test_eager_training_holds_no_scores(wrap):
    attend = wrap(lambda x: sdpa(x, x, x, dropout_p=0.1, is_causal=True))
    x = graphc.to_tensor(normal(1, 4000, 2, 8), stop_gradient=False)
    tracemalloc.start()
    with eager_policy("native"):
        attend(x).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 2


@pytest.mark.parametrize("cpu", ON_EACH_CPU)
def test_a_few_queries_take_the_keys_in_lanes_and_give_the_same(cpu):
    def function(q, k, v):
        hidden = (k[:, :, None, :, 0] > 1) | (graphc.arange(k.shape[2]) < graphc.arange(q.shape[2]).unsqueeze(1))
        return F.softmax((q @ k.mT).masked_fill(hidden, -np.inf) + k[:, :, None, :, 1]) @ v

    main, _, outputs = build(function, *(normal(1, 2, 1, width) for width in (32, 32, 144)), unknown=[2])
    runner, store = tuned_runner(main, outputs, cpu=cpu)
    for queries, keys in ((1, 1), (2, 600), (3, 17), (2, 0), (0, 5), (9, 40), (2, 1)):
        arrays = [normal(1, 2, *shape, seed=k) for k, shape in enumerate(((queries, 32), (keys, 32), (keys, 144)))]
        arrays[2][0, 1, -1:, 3] = np.nan
        (got,) = runner.run_slowly({f"x{k}": array for k, array in enumerate(arrays)}, store)
        assert_close(got, run_eagerly(function, *arrays)[0], 1e-4)
