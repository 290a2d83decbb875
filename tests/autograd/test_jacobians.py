"""`jvp`, `vjp` and whole Jacobians, against finite differences and each other."""

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, normal, run_compiled, run_eagerly

import graphc
from graphc import nn, static, vmap
from graphc.autograd import PyLayer, hessian, jacobian, jvp, vjp
from graphc.nn import functional as F
from graphc.static.nn import cond, while_loop


def double(*shape, seed=0):
    return normal(*shape, dtype="float64", seed=seed)


def source(x):
    x.stop_gradient = False
    return x


def run_to_static(function, *arrays):
    return [y.array for y in graphc.jit.to_static(function)(*map(graphc.to_tensor, arrays))]


def winding(x):
    """From 3 numbers to 9, with a branch and a number of steps that depend on them."""
    y = while_loop(lambda y: y.abs().sum() < 6, lambda y: [y * 1.5 + F.softmax(x)], [x])[0]
    return graphc.outer(cond(x[0] > 0, lambda: y.sin(), lambda: y * x), x).flatten()


def differences(function, x):
    steps = np.eye(x.size) * 1e-6
    return np.stack([run_eagerly(function, x + h)[0] - run_eagerly(function, x - h)[0] for h in steps], -1) / 2e-6


@pytest.mark.parametrize("run", [run_eagerly, run_compiled, run_to_static])
def test_products_for_each_sample(run):
    def products(x, v, u):
        return [*jvp(winding, x, v), *vjp(winding, x, u)]

    x, v, u = double(3, 3) * [[1], [-2], [30]], double(3, 3, seed=1), double(3, 9)
    for row, (y, forward, same, backward) in enumerate(zip(*run(vmap(products), x, v, u), strict=True)):
        matrix = differences(winding, x[row])
        assert_close(y, run_eagerly(winding, x[row])[0])
        assert_close(same, y)
        assert_close(forward, matrix @ v[row], 1e-5)
        assert_close(backward, u[row] @ matrix, 1e-5)


def test_products_of_a_map_and_of_each_other():
    def products(x):
        def slope(x):
            return vjp(vmap(lambda row: F.gelu(row).prod()), x)[1]

        return [jvp(slope, x, x)[1], vjp(lambda x: jvp(F.gelu, x)[1], x)[1], jvp(lambda x: jvp(F.gelu, x)[1], x)[1]]

    x = double(2, 2)
    _, backward, forward = run_compiled(products, x, unknown=[0])
    assert_close(backward, forward)
    weights = graphc.to_tensor(x)

    def total(x):
        return (products(x)[0] * weights).sum()

    def gradient(x):
        return graphc.grad(total(source(x)), x)

    numeric = differences(lambda flat: total(flat.reshape([2, 2])), x.ravel())
    for run in (run_eagerly, run_compiled):
        assert_close(run(gradient, x)[0].ravel(), numeric, 1e-5)


def test_structures_defaults_and_constants():
    a, b, count = graphc.to_tensor([1.0, 2.0]), graphc.to_tensor(3.0), graphc.to_tensor(2)

    def function(first, rest):
        return {"product": first * rest["b"] * a, "others": (rest["count"] + 1, a * 1)}

    xs = [a, {"b": b, "count": count}]
    value, forward = jvp(function, xs)
    assert value["product"].tolist() == [3, 12] and forward["product"].tolist() == [4, 10]
    assert [x.tolist() for x in forward["others"]] == [0, [0, 0]]
    first, rest = vjp(function, xs, {"others": [count, a], "product": a})[1]
    assert (first.tolist(), rest["b"].item(), rest["count"].item()) == ([3, 12], 9, 0)
    assert [x.tolist() for x in vjp(lambda x, y: x * y * y, (a, a))[1]] == [[1, 4], [2, 8]]
    with graphc.no_grad():
        value, forward = jvp(graphc.square, a, [a])
    assert forward.tolist() == [2, 8] and value.stop_gradient and forward.stop_gradient and a.stop_gradient


def test_a_complex_tangent():
    z, v = normal(3, dtype="complex128"), normal(3, dtype="complex128", seed=1)
    assert_close(
        run_eagerly(lambda z, v: jvp(lambda z: z.exp() * z.conj(), z, v)[1], z, v)[0],
        np.exp(z) * (v * z.conj() + v.conj()),
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: jvp(graphc.exp, x, x[:1]), graphc.ShapeError, r"jvp: v must have the shape \[2\]"),
        (lambda x: vjp(graphc.exp, x, [x, x]), graphc.ArgumentError, "vjp: v must have the structure of the result"),
        (lambda x: vjp(graphc.exp, x, x.astype("float64")), graphc.DTypeError, r"v is f64\[2\]"),
        (lambda x: vjp(graphc.exp, x, x.numpy()), graphc.DTypeError, "not arrays"),
        (lambda x: jvp(graphc.abs, x.astype("int32")), graphc.DTypeError, "floating-point"),
        (lambda x: jvp(lambda x: 1.0, x), graphc.DTypeError, "must return Tensors"),
        (lambda x: jvp(x, x), graphc.DTypeError, "expected a function"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=rf"(?s){message}.*test_jacobians.py"):
        call(graphc.ones([2]))


@pytest.mark.parametrize("run", [run_eagerly, run_compiled])
def test_jacobians_forwards_and_backwards(run):
    def matrices(x):
        y = winding(source(x))
        tall = jacobian(y, x)
        return [tall[8:0:-1], tall[:], tall[-2], jacobian(y[:2], x)[:], hessian(y.sum(), x)[:]]

    def gradient(x):
        return graphc.grad(winding(source(x)).sum(), x)

    x = double(3)
    matrix = differences(winding, x)
    expected = [matrix[8:0:-1], matrix, matrix[-2], matrix[:2], differences(gradient, x)]
    for got, want in zip(run(matrices, x), expected, strict=True):
        assert_close(got, want, 1e-5)


def test_the_program_does_not_grow_with_the_rows():
    def size(rows):
        main, _, _ = build(lambda x: jacobian(x.sin().cumsum(0), x)[:], double(rows))
        return len(main.block.ops)

    assert size(3) == size(300)


def test_unknown_batches_and_rows():
    def matrices(x, flat):
        return [jacobian(graphc.concat([x, x * x, x.sin()], 1), x, 0)[:], jacobian(flat * flat, flat)[:]]

    x, flat = double(4, 2), double(3)
    batched, square = run_compiled(matrices, x, flat, unknown=[0])
    assert_close(batched, np.concatenate([d[:, :, None] * np.eye(2) for d in (x * 0 + 1, 2 * x, np.cos(x))], 1))
    assert_close(square, np.diag(2 * flat))


def test_a_tall_eager_jacobian_takes_no_square_of_seeds():
    x, times = source(graphc.to_tensor([1.0, 2.0])), graphc.linspace(0, 1, 200_000)
    matrix = jacobian(x[0] * (x[1] * times).exp(), x)[:]
    assert_close(matrix[:, 1].array, times.array * np.exp(2 * times.array))


def test_a_jacobian_has_a_gradient_and_can_be_mapped():
    def matrix(x):
        return jacobian(F.softmax(x) * x, x)[:]

    x = double(2, 3)
    expected = np.stack([differences(lambda x: F.softmax(x) * x, row) for row in x])
    for run in (run_eagerly, run_compiled):
        assert_close(run(vmap(lambda row: matrix(source(row))), x)[0], expected, 1e-5)
    check_gradient(lambda x: matrix(source(x)), x[0])


class InNumpy(PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return graphc.to_tensor(gradient.numpy() * 2)


def test_derivatives_that_need_elements_get_one_row_at_a_time():
    x, seen = source(graphc.ones([3])), []
    assert_close(jacobian(InNumpy.apply(x), x)[:].array, 2 * np.eye(3))
    assert_close(jacobian(graphc.jit.to_static(lambda x: x * 2)(x), x)[:].array, 2 * np.eye(3))
    hooked = x * 1
    hooked.register_hook(seen.append)
    assert_close(jacobian(hooked * 2, x)[:].array, 2 * np.eye(3))
    assert [gradient.tolist() for gradient in seen] == (2 * np.eye(3)).tolist()


def test_forward_mode_refuses_a_derivative_that_it_cannot_transpose():
    with pytest.raises(graphc.UnsupportedError, match="differentiable ops"):
        jvp(lambda x: InNumpy.apply(x) + x, graphc.ones([2]))
    assert jvp(graphc.jit.to_static(lambda x: x * 3), graphc.ones([2]))[1].tolist() == [3, 3]


def test_writes_through_views_are_batched_too():
    def written(x):
        y = graphc.outer(x, x)
        column = y.T[1]
        y[0, ::-1] = x.sin()
        y[1:, :2] *= 3
        return graphc.concat([y.flatten(), column])

    x = source(graphc.to_tensor(double(3)))
    matrix = jacobian(written(x), x)
    assert_close(matrix[:].array, differences(written, x.array), 1e-5)
    assert not matrix._rows


def test_the_jacobian_of_a_test_clone_is_that_of_what_it_computes():
    def matrices(x):
        return [jacobian(layer(x), x, 0)[:] for layer in (nn.Dropout(), nn.BatchNorm1D(3, epsilon=1e-12))]

    main, startup, fetches = build(matrices, normal(4, 3))
    static.Executor().run(startup)
    for matrix in static.Executor().run(main.clone(for_test=True), {"x0": normal(4, 3)}, fetches):
        assert_close(matrix, np.tile(np.eye(3), (4, 1, 1)))
