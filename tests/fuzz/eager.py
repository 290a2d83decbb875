"""Random eager scripts, op by op, as NumPy scripts and as kernels: all values, gradients and weights must agree.

A script is called with several sizes, so that kernels with free sizes are made and used too.
"""

import contextlib
import os
import random
import sys
from unittest import mock

import numpy as np

import graphc
from fuzz.seeds import main
from graphc import nn
from graphc.eager import higher_order, jobs
from graphc.nn import functional as F

CHANNELS = 4


@contextlib.contextmanager
def eager_policy(setting):
    """As in a new process with this GRAPHC_EAGER."""
    before = os.environ.get("GRAPHC_EAGER", "")
    os.environ["GRAPHC_EAGER"] = setting
    jobs.forget_all()
    try:
        yield
    finally:
        os.environ["GRAPHC_EAGER"] = before
        jobs.forget_all()


@contextlib.contextmanager
def as_one_op_after(passes):
    """Whatever the policy."""
    with mock.patch.multiple(higher_order, SIGHTINGS=passes, policy=lambda: higher_order.Policy.AUTO):
        yield


@contextlib.contextmanager
def scripts_at_once():
    """And no kernels."""
    with (
        eager_policy("auto"),
        mock.patch.object(jobs.Job, "_until_script", 1),
        mock.patch.object(jobs.Family, "may_compile", False),
    ):
        yield


class Double(graphc.autograd.PyLayer):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 3


def hooked(x, *_):
    x = x * 1
    if not x.stop_gradient:
        x.register_hook(lambda gradient: gradient.tanh())
    return x


def written_in_part(x, y, *_):
    x = x.clone()
    x[:, 1:3] = y[:, :2].sin()
    return x


def written_through_view(x, y, *_):
    x = x * 1
    x.transpose([0, 2, 1, 3])[0].add_(y.transpose([0, 2, 1, 3])[-1])
    return x


def retained(x, y, weights, seen):
    x = x * 0.5
    if not x.stop_gradient:
        x.retain_grads()
        seen.append(x)
    return x


def attend(x, y, *_):
    return F.scaled_dot_product_attention(x, y, x.cos(), is_causal=True)


def down_and_up(x, y, w, _):
    small = F.conv2d(x, w.kernel, stride=2, padding=1)
    return F.conv2d_transpose(small, w.kernel, w.bias, stride=2, padding=1, output_size=x.shape[2:]) * 0.2


def mixed_channels(x, y, w, _):
    return F.linear(x.transpose([0, 2, 3, 1]), w.matrix, w.bias).transpose([0, 3, 1, 2])


def looked_up(x, y, w, _):
    ids = (graphc.arange(x.shape[0]) * 3) % 5
    return x + F.embedding(ids, w.table, sparse=True).reshape([-1, CHANNELS, 1, 1])


def with_slope(x, y, *_):
    if x.stop_gradient or not graphc.is_grad_enabled():
        return x
    return x + graphc.grad(F.softmax(x, 1).square().sum(), x, create_graph=True)[0]


def with_earlier_slopes(x, y, w, _):
    """Back through the steps so far, which may hold such a pass themselves."""
    sources = [source for source in (y, w.bias) if not source.stop_gradient]
    if x.stop_gradient or not graphc.is_grad_enabled():
        return x
    slopes = graphc.grad(x.sin(), sources, y.cos(), create_graph=True, allow_unused=True)
    return x + sum((slope if slope.ndim > 1 else slope.mean()).tanh() for slope in slopes if slope is not None)


def with_loss(x, y, *_):
    labels = graphc.arange(x.shape[0]) % CHANNELS
    return y * F.cross_entropy(x.mean([2, 3]), labels, label_smoothing=0.1 * (x.shape[0] % 2))


# Each gives a tensor of the shape [batch, CHANNELS, height, width] that it is given two of.
STEPS = [
    lambda x, y, *_: x + y,
    lambda x, y, *_: x * y.tanh() - 0.5,
    lambda x, y, *_: x / (2 + y.sin()),
    lambda x, y, *_: F.gelu(x) + F.relu(y),
    lambda x, y, *_: F.sigmoid(x) * F.leaky_relu(y, 0.2),
    lambda x, y, *_: graphc.where(x > y + 1e-6, x, y * 0.5),
    lambda x, y, *_: x - y.mean(0, keepdim=True) + y.max(-1, keepdim=True),
    lambda x, y, *_: x * y[:1, :, :, :1].expand(x.shape),
    lambda x, y, *_: graphc.concat([x[:, 2:], y[:, ::2]], 1),
    lambda x, y, *_: graphc.concat([x[:, :, 1:], y[:, :, :1]], 2),
    lambda x, y, *_: graphc.stack(graphc.unbind(x, 1)[::-1], 1) + y.flip([3]),
    lambda x, y, *_: x.transpose([0, 1, 3, 2]).reshape(x.shape),
    lambda x, y, *_: x @ (y.transpose([0, 1, 3, 2]) @ y).tanh() * 0.3,
    lambda x, y, *_: F.softmax(x, 2) + F.log_softmax(y, 1) * 0.2,
    lambda x, y, *_: x.cumsum(-1) * 0.3 + y.sort(2),
    lambda x, y, *_: x.detach() * y,
    lambda x, y, *_: x.astype("complex128").exp().real().tanh(),
    lambda x, y, *_: F.dropout(x, 0.3) + graphc.rand(x.shape, "float64"),
    lambda x, y, *_: F.max_pool2d(x, 3, 1, 1) - F.avg_pool2d(y, 3, 1, 1),
    lambda x, y, *_: F.interpolate(F.adaptive_avg_pool2d(x, 2), x.shape[2:], mode="bilinear"),
    lambda x, y, *_: F.layer_norm(x, x.shape[-1:], epsilon=0.1),
    lambda x, y, *_: Double.apply(x),
    lambda x, y, w, _: F.conv2d(x, w.kernel, w.bias, padding=1) * 0.3,
    lambda x, y, w, _: F.conv2d(x, w.kernel[:, :1], padding="SAME", groups=CHANNELS),
    lambda x, y, w, _: F.group_norm(x, 2, 0.1, w.bias, w.bias),
    lambda x, y, w, _: w.norm(x),
    *(hooked, written_in_part, written_through_view, retained, attend, down_and_up, mixed_channels, looked_up),
    *(with_slope, with_loss, *[with_earlier_slopes] * 6),
]


class Weights(nn.Layer):
    def __init__(self):
        super().__init__()
        shapes = {"kernel": [CHANNELS, CHANNELS, 3, 3], "matrix": [CHANNELS] * 2, "bias": [CHANNELS], "table": [5, 4]}
        for name, shape in shapes.items():
            setattr(self, name, self.create_parameter(shape, dtype="float64"))
        self.norm = nn.BatchNorm2D(CHANNELS, epsilon=0.1).astype("float64")


def outcome(seed):
    """All that the script leaves to be seen."""
    rng = random.Random(seed)
    graphc.seed(seed)
    script = [(rng.choice(STEPS), rng.randint(1, 2), rng.randint(1, 4)) for _ in range(rng.randint(2, 5))]
    weights, varying, found = Weights(), rng.sample([0, 2, 3], rng.randint(1, 2)), []
    optimizer = graphc.optimizer.Momentum(0.01, parameters=weights.parameters())
    shape, is_tracked = [rng.randint(1, 5), CHANNELS, rng.randint(2, 9), rng.randint(2, 19)], rng.random() < 0.8
    for _ in range(4):
        values, seen = [graphc.randn(shape, "float64") for _ in range(2)], []
        values[0].stop_gradient, values[1].stop_gradient = False, seed % 2 == 0
        with graphc.set_grad_enabled(is_tracked):
            for step, first, second in script:
                values.append(step(values[-first], values[-second % len(values)], weights, seen))
            loss = (values[-1] * graphc.randn(shape, "float64")).sum() + values[-2].square().mean()
        if not loss.stop_gradient:
            loss.backward()
        gradients = [x.grad for x in (*values[:2], *seen, *weights.parameters())]
        found += [None if x is None else (x.numpy(), x.stop_gradient) for x in (*values, *gradients)]
        optimizer.step()
        optimizer.clear_grad(rng.random() < 0.5)
        found += [(x.numpy(), x.stop_gradient) for x in weights.parameters()]
        for axis in varying:
            shape[axis] = rng.randint(1 if axis == 0 else 2, 12)
    return found


def check_script(seed):
    with eager_policy("numpy"):
        expected = outcome(seed)
    for setting, passes in ((scripts_at_once(), seed % 2 * 100), (eager_policy("native"), seed % 3 % 2 * 100)):
        with setting, as_one_op_after(passes):
            compare(expected, outcome(seed))


def compare(expected, found):
    for position, (want, got) in enumerate(zip(expected, found, strict=True)):
        assert (want is None) == (got is None), f"item {position}"
        if want is not None:
            assert got[1] == want[1] and got[0].dtype == want[0].dtype, f"item {position}"
            np.testing.assert_allclose(got[0], want[0], rtol=1e-7, atol=1e-9, err_msg=f"item {position}", strict=True)


if __name__ == "__main__":
    sys.exit(main(check_script, __doc__))
