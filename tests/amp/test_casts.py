"""`auto_cast` and `decorate`."""

import numpy as np
import pytest

import graphc
from graphc import amp, nn, static
from graphc.distributed.fleet.utils import recompute
from graphc.nn import functional as F
from graphc.transforms.row_gradient import as_rows

X, W = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)


def rounded_product(x, w):
    return (x.astype(np.float16).astype(np.float32) @ w.astype(np.float16).astype(np.float32)).astype(np.float16)


def results(x, w):
    y = x @ w
    return [
        y,
        F.linear(x, w, w[0]),
        F.relu(y),
        F.softmax(y),
        y**2,
        y + x,
        graphc.concat([y, x]),
        x + x,
        F.mse_loss(y, y),
    ]


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({}, "hhhssssss"),
        ({"level": "O2", "dtype": "bfloat16"}, "hhhhhsssh"),
        ({"level": "O2", "use_promote": False}, "hhhhhhhhh"),
        ({"level": "OD"}, "hhsssssss"),
        ({"custom_white_list": {"elementwise_add", "softmax"}}, "hhhhshshs"),
        ({"custom_black_list": ["matmul_v2"]}, "sssssssss"),
        ({"enable": False}, "sssssssss"),
        ({"level": "O0"}, "sssssssss"),
    ],
)
def test_each_op_gets_the_dtype_of_its_list_in_every_mode(options, widths):
    expected = [options.get("dtype", "float16") if width == "h" else "float32" for width in widths]
    x, w = graphc.to_tensor(X), graphc.to_tensor(W)
    with amp.auto_cast(**options):
        assert [y.dtype.label for y in results(x, w)] == expected
        assert amp.is_autocast_enabled() == ("enable" not in options and options.get("level") != "O0")
        graphc.enable_static()
        assert [y.dtype.label for y in results(static.data("x", [-1, 4]), static.data("w", [4, 4]))] == expected
    assert not graphc.is_autocast_enabled()


def test_values_and_gradients_are_those_of_half_precision():
    w = graphc.to_tensor(W, stop_gradient=False)
    for call in (graphc.matmul, lambda *operands: recompute(graphc.matmul, *operands)):
        with amp.auto_cast():
            y = call(graphc.to_tensor(X), w)
        (gradient,) = graphc.grad(y, w, graphc.to_tensor(W).astype("float16"))
        np.testing.assert_array_equal(y.numpy(), rounded_product(X, W), strict=True)
        np.testing.assert_array_equal(gradient.numpy(), rounded_product(X.T, W).astype(np.float32), strict=True)


def test_writes_statistics_float64_and_sparse_gradients_are_left_alone():
    half, norm, table = graphc.ones([2, 2], "float16"), nn.BatchNorm1D(2), nn.Embedding(3, 2, sparse=True)
    amp.decorate(table, level="O2")
    with amp.auto_cast():
        assert half.exp_().dtype == norm(half).dtype == graphc.float16
        assert (half.astype("float64") @ half.astype("float64")).dtype == graphc.float64
        rows = table(graphc.to_tensor([1]))
    rows.sum().backward()
    assert rows.dtype == norm._mean.dtype == graphc.float32 and float(norm._mean[0]) > 0
    assert as_rows(table.weight.grad)


def test_a_trace_belongs_to_one_state_of_the_casts():
    x, w = graphc.to_tensor(X), graphc.to_tensor(W)
    product = graphc.jit.to_static(lambda x, w: x @ w, full_graph=True)
    assert product(x, w).dtype == graphc.float32
    with amp.auto_cast():
        np.testing.assert_array_equal(product(x, w).numpy(), rounded_product(X, W), strict=True)
        with graphc.autocast("cpu", graphc.bfloat16):
            assert product(x, w).dtype.label == amp.get_autocast_dtype() == "bfloat16"
    np.testing.assert_allclose(product(x, w).numpy(), X @ W, atol=1e-6)

    @graphc.jit.to_static(full_graph=True)
    def inside(x, w):
        with amp.auto_cast(not amp.is_autocast_enabled()):
            return x @ w

    assert inside(x, w).dtype == graphc.float16
    assert amp.auto_cast()(inside)(x, w).dtype == graphc.float32


def test_master_weights_and_gradients_keep_what_half_precision_would_lose():
    model = nn.Sequential(nn.Linear(1, 1, nn.initializer.Constant(1)), nn.LayerNorm(1), nn.Linear(1, 1))
    optimizer = graphc.optimizer.SGD(1e-4, parameters=model.parameters())
    options = {"save_dtype": "float32", "master_grad": True, "excluded_layers": model[2]}
    assert amp.decorate(model, optimizer, "O2", **options) == (model, optimizer)
    assert [layer.weight.dtype.label for layer in model] == ["float16", "float32", "float32"]
    for _ in range(10):  # Each step is less than half of float16's spacing at 1.
        optimizer.clear_grad()
        with amp.auto_cast(level="O2"):
            model[0](graphc.ones([1, 1])).backward()
        optimizer.step()
    assert model[0].weight.grad.dtype == graphc.float32
    np.testing.assert_array_equal(
        model.state_dict()["0.weight"].numpy(), np.float32([[np.float16(0.999)]]), strict=True
    )


def test_the_switch_makes_amp_do_nothing(monkeypatch):
    monkeypatch.setenv("GRAPHC_AMP", "0")
    layer = amp.decorate(nn.Linear(4, 4), level="O2")
    with amp.auto_cast():
        assert layer(graphc.to_tensor(X)).dtype == graphc.float32 and not amp.GradScaler().is_enable()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: amp.auto_cast(level="O3"), "'O3'"),
        (lambda: amp.auto_cast(dtype="float32"), "not float32"),
        (lambda: amp.auto_cast(custom_white_list=["reduce_sum"], custom_black_list=["sum"]), "both have"),
        (lambda: amp.decorate(nn.ReLU(), level="O2", save_dtype="int32"), "not int32"),
        (lambda: amp.GradScaler(incr_ratio=1), "above 1"),
        (lambda: amp.GradScaler(init_loss_scaling=0), "positive"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
