import gc
import weakref

import numpy as np
import pytest
from harness import assert_close, check_gradient, normal, run_compiled, run_eagerly

import graphc
from graphc.autograd import PyLayer, hessian, jacobian


def leaf(values, dtype="float64"):
    return graphc.to_tensor(np.array(values, dtype), stop_gradient=False)


def test_gradients_accumulate_until_cleared():
    x = leaf([1, 2])
    for total in ([2, 4], [4, 8]):
        (x * x).backward()
        assert_close(x.gradient(), total)
    x.clear_grad()
    assert_close(x.gradient(), [0, 0])
    (x * 3).backward(graphc.to_tensor([1.0, 2.0], "float64"))
    assert_close(x.gradient(), [3, 6])
    x.clear_gradient(False)
    assert x.grad is None


def test_leaves_that_receive_one_gradient_keep_their_own():
    x, y = leaf([1]), leaf([1])
    (x + y).backward()
    x.clear_grad()
    assert_close(y.gradient(), [1])


def test_integer_and_empty_tensors_get_gradients_of_their_own_type():
    x, empty = leaf([2, 3], "int64"), leaf(np.zeros((0, 3)))
    (x * x).backward()
    empty.sum().backward()
    assert x.grad.dtype == graphc.int64 and x.gradient().tolist() == [4, 6]
    assert empty.grad.shape == [0, 3]


def test_backward_frees_the_tape_unless_it_is_retained():
    x = leaf([1, 2])
    hidden = x * x
    saved, y = weakref.ref(hidden.array), hidden * hidden
    del hidden
    y.backward(retain_graph=True)
    assert saved() is not None
    y.backward()
    assert saved() is None
    assert_close(x.gradient(), [8, 64])
    with pytest.raises(ValueError, match="retain_graph"):
        y.backward()


def test_hooks_replace_gradients_until_removed():
    x = leaf([1, 2])
    handle = x.register_hook(lambda gradient: gradient + 1)
    y = x * 2
    y.register_hook(lambda gradient: gradient * 10)
    y.retain_grads()
    (y + y).backward()
    assert_close(y.gradient(), [20, 20])
    assert_close(x.gradient(), [41, 41])
    assert handle.remove() and not handle.remove()
    assert_close(graphc.grad(x * 2, x)[0].array, [2, 2])


def test_grad_modes_nest_and_decorate():
    x = leaf([1])

    @graphc.no_grad()
    def doubles():
        yield x * 2

    assert graphc.no_grad(lambda: x * 2)().stop_gradient
    for y in doubles():
        assert y.stop_gradient and graphc.is_grad_enabled()
    with graphc.set_grad_enabled(False):
        with graphc.enable_grad():
            assert not (x * 2).stop_gradient
        assert (x * 2).stop_gradient
    assert graphc.is_grad_enabled()


def test_grad_of_any_order_leaves_dot_grad_alone():
    x = y = leaf([2.0])
    y = x**4
    for expected in (32, 48, 48):
        (y,) = graphc.grad(y, x, create_graph=True)
        assert_close(y.array, [expected])
    assert x.grad is None


def test_grad_with_unused_and_stopped_inputs():
    x, unused = leaf([3.0]), leaf([1.0])
    with pytest.raises(ValueError, match="allow_unused"):
        graphc.grad(x * x, [x, unused])
    blocked = x * 5
    found = graphc.grad(x * x + blocked, [x, unused], allow_unused=True, no_grad_vars=blocked)
    assert_close(found[0].array, [6])
    assert found[1] is None
    with pytest.raises(graphc.ShapeError, match="initial gradient"):
        graphc.grad(x * x, x, leaf([1, 2]))


def test_jacobian_and_hessian_in_both_modes():
    def matrices(x, batch):
        y = graphc.stack([x[0] * x[1], x[2] ** 3])
        whole = jacobian(y, x)
        return [whole[:], whole[-1, 1:], hessian(y.sum(), x)[:], hessian((batch**3).sum(1), batch, 0)[:, 1]]

    x, batch = np.array([2.0, 3.0, 4.0]), normal(5, 2, dtype="float64")
    expected = [[[3, 2, 0], [0, 0, 48]], [0, 48], [[0, 1, 0], [1, 0, 0], [0, 0, 24]], 6 * batch * [0, 1]]
    for run in (run_eagerly, run_compiled):
        results = run(lambda *inputs: matrices(*map(differentiable, inputs)), x, batch)
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want)


def differentiable(x):
    x.stop_gradient = False
    return x


def test_jacobian_computes_only_the_rows_that_are_read():
    x, passes = leaf([1, 2, 3]), []
    y = x * x
    y.register_hook(passes.append)
    matrix = jacobian(y, x)
    assert matrix.shape == [3, 3] and not passes
    assert_close(matrix[1].array, [0, 4, 0])
    assert_close(matrix[1, 1].array, 4)
    assert len(passes) == 1


class ScaledTanh(PyLayer):
    @staticmethod
    def forward(ctx, x, factor, weight):
        y = graphc.tanh(x)
        ctx.save_for_backward(y, weight)
        ctx.factor = factor
        return y, y * weight * factor

    @staticmethod
    def backward(ctx, first, second):
        y, weight = ctx.saved_tensor()
        return (first + second * weight * ctx.factor) * (1 - y * y), second * y * ctx.factor


def test_py_layer_to_second_order_in_both_modes():
    x, weight = normal(3, 2, dtype="float64"), normal(2, dtype="float64")
    check_gradient(lambda x, weight: ScaledTanh.apply(x, 3.0, weight=weight), x, weight, order=2)


class StraightThrough(PyLayer):
    @staticmethod
    def forward(ctx, x):
        signs, flags = graphc.sign(x), x * 0
        ctx.mark_non_differentiable(flags)
        return signs, "label", flags

    @staticmethod
    def backward(ctx, gradient, _):
        return gradient * 7


def test_py_layer_replaces_the_true_derivative():
    def gradient(x):
        signs, label, flags = StraightThrough.apply(differentiable(x))
        assert label == "label" and flags.stop_gradient
        return graphc.grad(signs, x)

    x = normal(4)
    assert_close(run_eagerly(gradient, x)[0], [7] * 4)
    assert_close(run_compiled(gradient, x, unknown=[0])[0], [7] * 4)


def test_py_layer_with_a_wrong_number_of_gradients():
    class Wrong(StraightThrough):
        backward = staticmethod(lambda ctx, gradient, _: (gradient, gradient))

    with pytest.raises(ValueError, match="2 gradients for 1 input"):
        Wrong.apply(leaf([1]))[0].backward()


def test_a_dropped_tape_needs_no_garbage_collection():
    gc.disable()
    try:
        hidden = leaf([1, 2]) * 2
        saved, y = weakref.ref(hidden.array), hidden * hidden
        del hidden, y
        assert saved() is None
    finally:
        gc.enable()
