"""Other kinds of program, and other sizes, than the seventeen main workloads: a check that their speed is general."""

from functools import partial

import numpy as np
import workloads as main
from workloads import Workload, dense, linear, normal, rng


def n_body(n=1500):
    def body(F, t):
        apart = t["x"].reshape([n, 1, 3]) - t["x"].reshape([1, n, 3])
        strength = t["mass"] * (F.sum(apart * apart, 2) + 0.01) ** -1.5
        return F.sum(apart * strength.reshape([n, n, 1]), 1)

    return Workload("forward", body, {"x": normal(n, 3), "mass": np.abs(normal(n))})


def rbf_grad(n=700, m=500, width=13):
    def body(F, t):
        apart = t["x"].reshape([n, 1, width]) - t["y"].reshape([1, m, width])
        return F.mean(F.exp(-0.05 * F.sum(apart * apart, 2)))

    return Workload("gradient", body, {"x": normal(n, width), "y": normal(m, width)})


def standardize(rows=20011, columns=101):
    def body(F, t):
        centred = t["x"] - F.mean(t["x"], 0)
        return centred / (F.mean(centred * centred, 0) + 1e-5) ** 0.5

    return Workload("forward", body, {"x": normal(rows, columns)})


def column_moments_grad(rows=100003, columns=7):
    def body(F, t):
        centred = t["x"] - F.mean(t["x"], 0)
        return F.mean(F.mean(centred**4, 0) / F.mean(centred**2, 0) ** 2)

    return Workload("gradient", body, {"x": normal(rows, columns)})


def gated_recurrence(batch=16, width=100, steps=200):
    def body(F, t):
        def step(h):
            gate = F.sigmoid(linear(t, "z", h) + t["x"])
            return (gate * h + (1 - gate) * F.tanh(linear(t, "h", h)),)

        return F.repeat(steps, step, t["x"])[0]

    return Workload("forward", body, {"x": normal(batch, width)}, dense("z", width, width) | dense("h", width, width))


def power_iteration(n=600, steps=50):
    def body(F, t):
        def step(v):
            w = t["a"] @ v
            return (w / F.sum(w * w, 0) ** 0.5,)

        return F.repeat(steps, step, t["v"])[0]

    return Workload("forward", body, {"a": np.abs(normal(n, n)), "v": np.abs(normal(n))})


def gated_layer_step(batch=200, width=250, hidden=333):
    def body(F, t):
        gate = linear(t, "gate", t["x"])
        y = linear(t, "down", gate * F.sigmoid(gate) * linear(t, "up", t["x"])) - t["x"]
        return F.mean(y * y)

    weights = dense("gate", width, hidden) | dense("up", width, hidden) | dense("down", hidden, width)
    return Workload("adam", body, {"x": normal(batch, width)}, weights)


def logistic_step(rows=8000, columns=300):
    def body(F, t):
        error = F.sigmoid(t["x"] @ t["w"]) - t["y"]
        return F.mean(error * error)

    inputs = {"x": normal(rows, columns), "y": rng.random(rows, "float32")}
    return Workload("adam", body, inputs, {"w": normal(columns, scale=0.05)})


def one_sample_mlp(widths=(1000, 700, 700, 50)):
    def body(F, t):
        x = t["x"]
        for layer in range(len(widths) - 1):
            x = F.tanh(linear(t, layer, x))
        return x

    weights = {}
    for layer in range(len(widths) - 1):
        weights |= dense(layer, widths[layer], widths[layer + 1])
    return Workload("forward", body, {"x": normal(1, widths[0])}, weights)


def in_float64(build, **sizes):
    work = build(**sizes)
    for arrays in (work.inputs, work.weights):
        arrays.update({name: x.astype("float64") for name, x in arrays.items() if x.dtype.kind == "f"})
    return work


WORKLOADS = {
    build.__name__: build
    for build in (
        n_body, rbf_grad, standardize, column_moments_grad, gated_recurrence, power_iteration, gated_layer_step,
        logistic_step, one_sample_mlp,
    )
} | {
    "elementwise_f64": partial(in_float64, main.elementwise, rows=1001, columns=999),
    "softmax_short": partial(main.softmax, rows=100003, columns=11),
    "layer_norm_odd": partial(main.layer_norm_grad, rows=5003, columns=203),
    "p_norm_odd": partial(main.p_norm_grad, shape=(7, 3001, 45), p=2),
    "matmul_skinny": partial(main.matmul, m=5001, k=301, n=21),
    "matmul_odd": partial(main.matmul, m=509, k=771, n=635),
    "mlp_step_odd": partial(main.mlp_step, batch=77, widths=(301, 199, 67, 13)),
    "transformer_odd": partial(main.transformer, batch=3, length=77, width=200, heads=5),
    "conv_block_odd": partial(main.conv_block, batch=3, channels=24, side=45),
    "cnn_step_odd": partial(main.cnn_step, batch=37, side=20, channels=(10, 20)),
}  # fmt: skip
