"""Activations, normalisation, dropout, attention and embeddings."""

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, check_op, normal, run_compiled, run_eagerly
from scipy import special

import graphc
from graphc import static
from graphc.nn import functional as F
from graphc.nn.functional.input import embedding_renorm_
from graphc.transforms.row_gradient import as_rows

ACTIVATIONS = [
    (F.relu, lambda x: np.maximum(x, 0)),
    (F.relu6, lambda x: np.clip(x, 0, 6)),
    (lambda x: F.leaky_relu(x, 0.2), lambda x: np.where(x > 0, x, 0.2 * x)),
    (lambda x: F.elu(x, 0.7), lambda x: np.where(x > 0, x, 0.7 * np.expm1(x))),
    (F.hardsigmoid, lambda x: np.clip(x * 0.1666667 + 0.5, 0, 1)),
    (F.hardswish, lambda x: x * np.clip(x + 3, 0, 6) / 6),
    (F.sigmoid, special.expit),
    (F.log_sigmoid, special.log_expit),
    (F.silu, lambda x: x * special.expit(x)),
    (F.swish, lambda x: x * special.expit(x)),
    (lambda x: F.softplus(x, 2, 5), lambda x: np.where(2 * x > 5, x, np.logaddexp(0, 2 * x) / 2)),
    (F.gelu, lambda x: x * special.ndtr(x)),
    (lambda x: F.gelu(x, True), lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))),
    (F.softmax, lambda x: special.softmax(x, None if x.ndim == 0 else -1)),
    (lambda x: F.log_softmax(x, 0), lambda x: special.log_softmax(x, None if x.ndim == 0 else 0)),
]


def activations(x):
    return [function(x) for function, _ in ACTIVATIONS]


@pytest.mark.parametrize(
    "x",
    [normal(3, 37) * 4, normal(3, 5, dtype="float16"), normal(dtype="float64"), np.float32([-1e4, -90, 0, 90, 1e4])],
    ids=["float32", "float16", "0-d", "extreme"],
)
def test_activations(x):
    check_op(activations, lambda x: [reference(x.astype("float64")) for _, reference in ACTIVATIONS], x, unknown=[0])


def test_activation_gradients():
    check_gradient(activations, normal(3, 5, dtype="float64") * 3, order=2, unknown=[0])


def test_complex_activation_gradients():
    functions = F.sigmoid, F.silu, F.log_sigmoid, F.softplus
    check_gradient(lambda x: [function(x) for function in functions], normal(5, dtype="complex128"))


def test_activation_gradients_stay_finite_at_extremes():
    x = graphc.to_tensor([-1e4, -100.0, 0.0, 100.0, 1e4], stop_gradient=False)
    for y in activations(x):
        assert np.isfinite(graphc.grad(y, x)[0].numpy()).all()


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def norms(x, w, b):
    mean, variance = graphc.full([4], 0.5, x.dtype), graphc.full([4], 2.0, x.dtype)
    return [
        F.layer_norm(x, 4, w, b),
        F.layer_norm(x, [3, 4]),
        F.group_norm(x, 2, weight=w, bias=b),
        F.group_norm(x, 2, bias=b, data_format="NHWC"),
        F.batch_norm(x, mean, variance, w, b),
        F.batch_norm(x, mean, variance, w, training=True, data_format="NHWC"),
        F.normalize(x, 3, axis=2),
        F.cosine_similarity(x, w, axis=-1),
    ]


def test_norms():
    def reference(x, w, b):
        scale, shift = w[:, None, None], b[:, None, None]
        return [
            standardized(x, 3) * w + b,
            standardized(x, (2, 3)),
            standardized(x.reshape(2, 2, -1), 2).reshape(x.shape) * scale + shift,
            standardized(x.reshape(2, -1, 2, 2), (1, 3)).reshape(x.shape) + b,
            (x - 0.5) / np.sqrt(2 + 1e-5) * scale + shift,
            standardized(x, (0, 1, 2)) * w,
            x / np.linalg.norm(x, 3, axis=2, keepdims=True),
            x @ w / np.linalg.norm(x, axis=-1) / np.linalg.norm(w),
        ]

    arrays = [normal(*shape, dtype="float64", seed=k) for k, shape in enumerate([(2, 4, 3, 4), (4,), (4,)])]
    check_op(norms, reference, *arrays, unknown=[0])
    check_gradient(norms, *arrays, order=2)


def test_layer_norm_survives_a_large_mean():
    x = normal(4, 96) + np.float32(5000)
    assert_close(run_compiled(lambda x: F.layer_norm(x, 96), x)[0], standardized(x.astype("float64"), 1), 2e-2)


def test_batch_norm_updates_its_statistics_unless_the_batch_is_empty():
    x, mean, variance = normal(6, 3), graphc.zeros([3]), graphc.ones([3])
    for batch in (x, x[:0]):
        F.batch_norm(graphc.to_tensor(batch, stop_gradient=False), mean, variance, training=True, momentum=0.75)
        assert_close(mean.numpy(), 0.25 * x.mean(0))
        assert_close(variance.numpy(), 0.75 + 0.25 * x.var(0))
        assert mean.stop_gradient


def test_a_test_clone_turns_off_dropout_and_freezes_batch_norm():
    x = normal(8, 3) + 2
    main, startup, (y,) = build(lambda x: F.dropout(graphc.nn.BatchNorm1D(3)(x)), x, unknown=[0])
    executor, test = static.Executor(), main.clone(for_test=True)
    executor.run(startup)
    assert (executor.run(main, {"x0": x}, [y])[0] == 0).any()
    for _ in range(2):
        assert_close(
            executor.run(test, {"x0": x}, [y])[0], (x - 0.1 * x.mean(0)) / np.sqrt(0.9 + 0.1 * x.var(0) + 1e-5)
        )


@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
def test_dropout(run):
    def function(x):
        x.stop_gradient = False
        y = F.dropout(x, 0.25)
        (gradient,) = graphc.grad(y, x) if graphc.in_dynamic_mode() else static.gradients(y, x)
        downscaled = [F.dropout(x, 0.25, training=training, mode="downscale_in_infer") for training in (True, False)]
        return y, gradient, *downscaled, F.dropout(x, graphc.full([1], 0.5), axis=0), F.dropout(x, 1)

    y, gradient, trained, inferred, rows, nothing = run(function, np.ones((64, 64), "float32"))
    assert_close(np.unique(y), [0, 4 / 3])
    assert abs((y == 0).mean() - 0.25) < 0.04
    assert_close(gradient, y)
    assert set(trained.flat) == {0, 1} and ((trained == 0) != (y == 0)).any()
    assert (inferred == 0.75).all() and (nothing == 0).all()
    assert set(rows.sum(1)) == {0, 128}


def test_linear_and_attention():
    def function(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        masked = attend(q, k, v, mask > -0.5, scale=0.3)
        return attend(q, k, v, mask), attend(q, k, v, is_causal=True), masked, F.linear(mask, mask.T, mask[:, 0])

    def reference(q, k, v, mask):
        def attend(bias, scale):
            weights = special.softmax(np.einsum("bqhd,bkhd->bhqk", q, k.repeat(2, 2)) * scale + bias, -1)
            return np.einsum("bhqk,bkhd->bqhd", weights, v.repeat(2, 2))

        causal, allowed = np.log(np.tri(3, 5)), np.log(1.0 * (mask > -0.5))
        return attend(mask, 0.5), attend(causal, 0.5), attend(allowed, 0.3), mask @ mask.T + mask[:, 0]

    arrays = [normal(*shape, dtype="float64") for shape in [(2, 3, 4, 4), (2, 5, 2, 4), (2, 5, 2, 6), (3, 5)]]
    check_op(function, reference, *arrays, unknown=[0, 1])
    check_gradient(function, *arrays)


IDS = np.array([[0, 4, 2], [2, 2, 5]])


def test_embedding_and_one_hot():
    def function(ids, table):
        padded = F.embedding(ids, table, padding_idx=-2, sparse=True)
        return F.embedding(ids, table), padded, F.one_hot(ids, 7), F.one_hot(ids)

    def reference(ids, table):
        return table[ids], table[ids] * (ids != 4)[..., None], np.eye(7)[ids], np.eye(6)[ids]

    check_op(function, reference, IDS, normal(6, 3), unknown=[0])
    check_gradient(function, IDS, normal(6, 3, dtype="float64"), unknown=[0])


def test_a_sparse_gradient_stays_rows_and_may_be_scaled_by_frequency():
    table = graphc.to_tensor(normal(6, 1), stop_gradient=False)
    rows = F.embedding(graphc.to_tensor(IDS), table, padding_idx=0, sparse=True, scale_grad_by_freq=True)
    (gradient,) = graphc.grad(rows, table)
    assert as_rows(gradient) is not None
    assert_close(gradient.numpy()[:, 0], [0, 0, 1, 0, 1, 1])


def test_max_norm_rescales_only_long_rows_that_are_looked_up():
    def function(ids, table):
        return F.embedding(ids, table, max_norm=2.0, norm_type=1.0), table

    def reference(ids, table):
        lengths = abs(table).sum(1, keepdims=True)
        table = np.where((lengths > 2) & np.isin(np.arange(6), ids)[:, None], table * 2 / lengths, table)
        return table[ids], table

    check_op(function, reference, IDS, np.arange(12, dtype="float32").reshape(6, 2))
    table = graphc.to_tensor([[3.0, 4.0], [6.0, 8.0]], stop_gradient=False)
    assert embedding_renorm_(graphc.to_tensor([1]), table, 1.0) is table and not table.stop_gradient
    assert_close(table.numpy(), [[3, 4], [0.6, 0.8]])


@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
@pytest.mark.parametrize("bad", [-1, 6])
def test_an_id_outside_the_table_raises_also_with_padding(run, bad):
    with pytest.raises(ValueError, match=f"id {bad}"):
        run(lambda ids, table: F.embedding(ids, table, padding_idx=0), np.array([1, bad]), normal(6, 2))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: F.relu(x.astype("int32")), TypeError, "int32"),
        (lambda x: F.softmax(x, 2), ValueError, "axis 2"),
        (lambda x: F.gelu(x, "fast"), ValueError, "'fast'"),
        (lambda x: F.dropout(x, 1.5), ValueError, "1.5"),
        (lambda x: F.dropout(x, graphc.to_tensor(-0.5)), ValueError, "-0.5"),
        (lambda x: F.dropout(x, "half"), TypeError, "half"),
        (lambda x: F.layer_norm(x, [2]), ValueError, "normalized_shape"),
        (lambda x: F.layer_norm(x, 3, graphc.ones([1])), ValueError, "weight"),
        (lambda x: F.group_norm(x, 2), ValueError, "3 channels"),
        (lambda x: F.batch_norm(x, graphc.ones([2]), graphc.ones([2])), ValueError, "running_mean"),
        (lambda x: F.embedding(graphc.to_tensor([0]), x, padding_idx=-3), ValueError, "padding_idx"),
        (lambda x: F.one_hot(graphc.to_tensor([3]), 3), ValueError, "class 3"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, backend="ring"), NotImplementedError, "backend"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call(graphc.ones([2, 3]))


def test_cosine_similarity_of_huge_vectors():
    x, y = np.array([[3e25, -4e25], [1, 0]], "float32"), np.array([[3e25, 4e25], [1, 1]], "float32")
    check_op(F.cosine_similarity, lambda x, y: np.array([-0.28, 0.5**0.5]), x, y)
