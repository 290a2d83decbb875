"""`saved_tensors_hooks`."""

import weakref

import numpy as np
import pytest

import graphc
from graphc import autograd
from graphc.nn import functional as F


class Cube(autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensor()
        return gradient * 3 * x * x


def loss_of(x):
    return Cube.apply(F.linear(x.tanh(), x)).sum()


def test_gradients_of_two_orders_come_from_what_was_packed():
    x, packed, unpacked = graphc.to_tensor(np.random.default_rng(0).normal(size=(3, 3)), stop_gradient=False), [], []

    def derivatives(loss):
        (first,) = graphc.grad(loss, x, create_graph=True)
        return first.numpy(), graphc.grad((first * first).sum(), x)[0].numpy()

    hooks = (
        lambda t: packed.append(t.numpy()) or len(packed) - 1,
        lambda k: unpacked.append(k) or graphc.to_tensor(packed[k]),
    )
    with autograd.saved_tensors_hooks(*hooks):
        loss = loss_of(x)
    assert packed and not unpacked
    np.testing.assert_allclose(derivatives(loss), derivatives(loss_of(x)), rtol=1e-12)
    assert sorted(unpacked) == list(range(len(packed)))


@pytest.mark.parametrize("function", [graphc.sin, Cube.apply])
def test_the_tape_lets_go_of_the_original(function):
    x = graphc.ones([4]).requires_grad_()
    with autograd.saved_tensors_hooks(lambda t: None, lambda _: graphc.zeros([4])):
        middle = x + 1
        original, y = weakref.ref(middle.array), function(middle)
    del middle
    assert original() is None
    y.backward()
    assert x.grad.tolist() == [1 if function is graphc.sin else 0] * 4


def test_another_type_is_refused():
    with autograd.saved_tensors_hooks(lambda t: t.astype("float16"), lambda t: t):
        y = graphc.ones([2]).requires_grad_().exp()
    with pytest.raises(TypeError, match=r"f32\[2\], not f16\[2\]"):
        y.backward()
