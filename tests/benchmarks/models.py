"""Whole models, served and trained."""

import itertools
from functools import partial

from workloads import Workload, dense, linear, normal, rng


class Layers:
    """Makes steps, which are functions of the operators, the tensors and their input, and collects their weights."""

    def __init__(self):
        self.weights = {}

    def conv(self, before, after, size, stride=1, groups=1):
        name = f"conv{len(self.weights)}"
        self.weights[name] = normal(after, before // groups, size, size, scale=(before // groups * size**2 / 2) ** -0.5)
        self.weights[name + "bias"] = normal(after, scale=0.1)
        return lambda F, t, x: F.conv(x, t[name], t[name + "bias"], stride, groups)

    def linear(self, before, after):
        name = len(self.weights)
        self.weights |= dense(name, before, after)
        return lambda F, t, x: linear(t, name, x)

    def norm(self, width):
        name = f"norm{len(self.weights)}"
        self.weights |= {name: 1 + normal(width, scale=0.1), name + "shift": normal(width, scale=0.1)}
        return lambda F, t, x: F.layer_norm(x, t[name], t[name + "shift"])

    def workload(self, task, x, steps, classes=10):
        def body(F, t):
            y = chained(*steps)(F, t, t["x"])
            return y if task == "forward" else F.cross_entropy(y, t["label"])

        labels = {} if task == "forward" else {"label": rng.integers(0, classes, len(x))}
        return Workload(task, body, {"x": x} | labels, self.weights)


def chained(*steps):
    def apply(F, t, x):
        for step in steps:
            x = step(F, t, x)
        return x

    return apply


def skipped(*steps):
    return lambda F, t, x: x + chained(*steps)(F, t, x) * 0.5


def relu(F, t, x):
    return F.relu(x)


def gelu(F, t, x):
    return F.gelu(x)


def pooled(F, t, x):
    return F.max_pool(x)


def mean_over(*axes):
    return lambda F, t, x: F.mean(x, axes)


def vgg(task, batch, side, widths=(3, 48, 96, 192)):
    L = Layers()
    stages = [(L.conv(a, b, 3), relu, L.conv(b, b, 3), relu, pooled) for a, b in itertools.pairwise(widths)]
    steps = [*itertools.chain(*stages), mean_over(2, 3), L.linear(widths[-1], 10)]
    return L.workload(task, normal(batch, 3, side, side), steps)


def bottlenecks(task, batch, side, widths=(64, 128, 256, 512)):
    L, steps = Layers(), []
    for before, after in itertools.pairwise((3, *widths)):
        thin = after // 4
        block = L.conv(after, thin, 1), relu, L.conv(thin, thin, 3), relu, L.conv(thin, after, 1)
        steps += [L.conv(before, after, 3, 2), relu, skipped(*block), relu]
    return L.workload(task, normal(batch, 3, side, side), [*steps, mean_over(2, 3), L.linear(widths[-1], 10)])


def separable(task, batch, side, widths=(24, 40, 80, 112)):
    L, steps = Layers(), []
    for (before, after), size in zip(itertools.pairwise((3, *widths)), (3, 5, 7, 3), strict=True):
        block = L.conv(after, after, size, groups=after), L.conv(after, 4 * after, 1), gelu, L.conv(4 * after, after, 1)
        steps += [L.conv(before, after, 3, 2), skipped(*block)]
    return L.workload(task, normal(batch, 3, side, side), [*steps, mean_over(2, 3), L.linear(widths[-1], 10)])


def encoder(task, batch, length, width=192, heads=3, depth=3):
    """Its attention is spelled out."""
    L = Layers()

    def attention():
        projections, out = [L.linear(width, width) for _ in "qkv"], L.linear(width, width)

        def apply(F, t, x):
            q, k, v = (F.transpose(p(F, t, x).reshape([batch, length, heads, -1]), [0, 2, 1, 3]) for p in projections)
            mixed = F.softmax(q @ F.transpose(k, [0, 1, 3, 2]) * (width // heads) ** -0.5) @ v
            return out(F, t, F.transpose(mixed, [0, 2, 1, 3]).reshape([batch, length, width]))

        return apply

    def block():
        mix = L.norm(width), L.linear(width, 4 * width), gelu, L.linear(4 * width, width)
        return chained(skipped(L.norm(width), attention()), skipped(*mix))

    return L.workload(
        task, normal(batch, length, width), [*(block() for _ in range(depth)), mean_over(1), L.linear(width, 10)]
    )


def elman_step(batch=24, length=50, width=320):
    L = Layers()
    entry, loop = L.linear(width, width), L.linear(width, width)

    def unrolled(F, t, x):
        h = x[:, 0]
        for k in range(1, length):
            h = F.tanh(entry(F, t, x[:, k]) + loop(F, t, h))
        return h

    return L.workload("adam", normal(batch, length, width), [unrolled, L.linear(width, 10)])


def retrieval(queries=8, items=50_000, width=128):
    L = Layers()
    return L.workload("forward", normal(queries, width), [L.linear(width, items), lambda F, t, x: F.largest(x, 100)])


WORKLOADS = {
    "vgg": partial(vgg, "forward", 1, 160),
    "vgg_step": partial(vgg, "sgd", 32, 32),
    "bottlenecks": partial(bottlenecks, "forward", 2, 200),
    "bottlenecks_step": partial(bottlenecks, "sgd", 16, 64),
    "separable": partial(separable, "forward", 1, 256),
    "separable_step": partial(separable, "sgd", 16, 96),
    "encoder": partial(encoder, "forward", 1, 1100),
    "encoder_step": partial(encoder, "adam", 4, 300),
    "elman_step": elman_step,
    "retrieval": retrieval,
}
