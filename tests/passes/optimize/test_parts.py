"""Only the part of a tensor that is used is computed."""

import random

import numpy as np
import pytest
from harness import build, normal, run_compiled
from pass_checks import check_pass
from tuned import checked

import graphc
from graphc import nn, static
from graphc.graph import primitives as prim
from graphc.graph.sizes import substitute, symbols_of
from graphc.nn import functional as F
from graphc.passes.cpu.pipeline import PIPELINE
from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.optimize.parts import compute_parts
from graphc.passes.pipeline import Context, run_passes, up_to
from graphc.passes.program.extract import extract
from graphc.runtime.options import Options

X, W = normal(3, 8, 6), normal(6, 10, seed=1)


def product_sizes(function, *arrays, unknown=()):
    """The elements of each product that is left, where an unknown size is 100."""
    program, _, outputs = build(function, *arrays, unknown=unknown)
    source = extract(program, [y.value for y in outputs], program.updates)
    graph = run_passes(source.program, up_to("compute_parts", PIPELINE), Context(Options().backend.target))
    sizes = [op.results[0].type.numel for op in remove_dead_code(graph).block.walk() if op.kind is prim.contract]
    return [substitute(size, dict.fromkeys(symbols_of(size), 100)) for size in sizes]


def layer(x, w):
    return F.layer_norm(F.gelu(x @ w) + x.sum(-1, keepdim=True), [10])


@pytest.mark.parametrize(
    ("take", "size"),
    [
        (lambda y: y[:, 0], 30),
        (lambda y: y[:, -1:], 30),
        (lambda y: y[:, 1::3, 2:8], 90),
        (lambda y: y[1], 80),
        (lambda y: y.transpose([1, 2, 0])[5], 30),
        (lambda y: y.reshape([3, 8, 2, 5])[:, 6:], 60),
        (lambda y: graphc.index_select(y, graphc.to_tensor([7, 0, 7]), 1), 90),
        (lambda y: graphc.gather(y, graphc.to_tensor(2), 1), 30),
        (lambda y: y[:, 1:], 240),
        (lambda y: y[..., 0], 240),
        (lambda y: y[:, 0] + y[:, 1], 240),
        (lambda y: [y[:, 0], y], 240),
        (lambda y: y.cumsum(1)[:, 3], 240),
        (lambda y: F.softmax(y, 1)[:, 3], 240),
        (lambda y: y.reshape([4, 6, 10])[0], 240),
    ],
)
@pytest.mark.thorough
def test_a_layer_is_computed_for_the_rows_that_are_taken(take, size):
    assert product_sizes(lambda x, w: take(layer(x, w)), X, W) == [size]
    checked(lambda x, w: take(layer(x, w)), X, W)


def test_columns_and_batches_of_a_product():
    assert product_sizes(lambda x, w: (x @ w)[..., 3:5], X, W) == [48]
    assert product_sizes(lambda x: (x @ x.mT)[2], X) == [64]
    checked(lambda x, w: [(x @ w)[..., 3:5], (x @ x.mT)[2], (x.mT @ x)[:, 4]], X, W)


def test_a_classifier_runs_its_last_layer_for_one_token():
    layers = [nn.TransformerEncoderLayer(6, 2, 14, dropout=0) for _ in range(2)]

    def first_token(x):
        return layers[1](layers[0](x))[:, 0]

    sizes = product_sizes(first_token, X)
    assert sizes.count(3 * 8 * 14) == sizes.count(3 * 14) == 1
    checked(first_token, X)


@pytest.mark.parametrize("length", [0, 1, 5])
def test_the_last_of_any_number_of_rows(length):
    def last(x, w):
        return layer(x, w)[-1:]

    assert product_sizes(last, X[0], W, unknown=[0]) == [10]
    checked(last, X[0, :length], W, unknown=[0])


def test_an_index_is_checked_before_its_rows_are_read():
    with pytest.raises(IndexError, match="9"):
        run_compiled(lambda x, w, index: layer(x, w)[index], X[0], W, np.int64([9]))


def test_an_unknown_number_of_indices_may_be_more_than_the_rows():
    def rows(index):
        return ((index.sum() * graphc.ones([600, 6])) @ graphc.to_tensor(W))[index]

    assert product_sizes(rows, np.int64([1]), unknown=[0]) == [6000]


def test_what_follows_from_weights_alone_stays_whole():
    check_pass(
        compute_parts,
        """
        %i: i64[2] = data()
        %w: f32[9,9] = state(name="w")
        %p: f32[9,9] = contract(%w, %w, batch=0, depth=1)
        %y: f32[2,9] = gather(%p, %i)
        return %y
        """,
    )


def test_inside_a_loop_and_under_a_gradient():
    def looped(x, w):
        def step(i, h):
            return [i + 1, h + layer(x * h[:, None, :6], w)[:, i]]

        return static.nn.while_loop(lambda i, h: i < 3, step, [graphc.zeros([], "int64"), graphc.ones([3, 10])])[1]

    def slope(x, w, scale):
        scale.stop_gradient = False
        return graphc.grad((layer(x, w)[:, 2] * scale).square().sum(), scale)

    assert product_sizes(slope, X, W, W[0]) == [30]
    checked(looped, X, W)
    checked(slope, X, W, W[0])


def test_what_all_steps_of_a_loop_share_stays_whole():
    def looped(x, w, is_shared):
        def step(i, h):
            return [i + 1, h + ((x if is_shared else x * h[0]) @ w)[i % 8]]

        return static.nn.while_loop(lambda i, h: i < 99, step, [graphc.zeros([], "int64"), graphc.ones([10])])[1]

    assert product_sizes(lambda x, w: looped(x, w, True), X[0], W) == [80]
    assert product_sizes(lambda x, w: looped(x, w, False), X[0], W) == [10]


def test_in_a_branch():
    def branched(x, w):
        return static.nn.cond(x.sum() < 1e9, lambda: layer(x, w)[:, 5], lambda: w[:3])

    assert product_sizes(branched, X, W) == [30]
    checked(branched, X, W)


def test_bytes_stay_narrow():
    x, w = (np.random.default_rng(0).integers(-99, 99, shape).astype("int8") for shape in ((64, 32), (32, 48)))
    assert "_i8" in checked(lambda x, w: (x.astype("int32") @ w.astype("int32"))[:16], x, w).llvm


def _chain(choose, x):
    for _ in range(6):
        axis, size = (axis := choose.randrange(x.ndim)), x.shape[axis]
        x = choose.choice(
            [
                lambda x=x: x @ graphc.to_tensor(normal(x.shape[-1], 4)),
                lambda x=x: x @ x.mT / 4,
                lambda x=x: x.tanh() + x,
                lambda x=x, axis=axis: x - x.mean(axis, keepdim=True),
                lambda x=x: x.transpose(choose.sample(range(x.ndim), x.ndim)),
                lambda x=x, axis=axis: x.unsqueeze(axis).expand([*x.shape[:axis], 2, *x.shape[axis:]]).flatten(1, 2),
                lambda x=x: x.reshape([*x.shape[:-2], x.shape[-1], x.shape[-2]]),
                lambda x=x, axis=axis, size=size: graphc.slice(x, [axis], [size // 2], [size]),
                lambda x=x, axis=axis, size=size: x.index_select(graphc.to_tensor([size - 1, 0]), axis),
            ]
        )()
    return x[(slice(None),) * (axis := choose.randrange(x.ndim)) + (x.shape[axis] // 2,)]


@pytest.mark.thorough
def test_random_chains_that_end_in_a_part():
    def chains(x):
        return [_chain(random.Random(seed), x + seed / 40) for seed in range(40)]

    checked(chains, normal(4, 6, 8))
