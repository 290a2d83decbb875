"""Per-sample gradients and the Jacobian of an ODE's solution, beside JAX.

    python tests/benchmarks/transforms.py [--jax PYTHON] [--threads N] [--rounds R] [WORKLOAD ...]

Every measurement has a fresh process and an empty cache. The frameworks take turns, and the best round counts. `first`
runs from building to the first result, without the imports, and `step` is the quickest later call.
A ratio is JAX's time over graphc's. `ode` is a `while_loop` in a Program, `ode_eager` a Python loop; JAX has `scan`.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time

import numpy as np

# The batch, and the width of each layer.
NETWORKS = {"mlp_small": (128, [32, 64, 64, 10]), "mlp": (64, [784, 128, 10]), "mlp_deep": (256, [64] * 5 + [10])}
WORKLOADS = [*NETWORKS, "ode", "ode_eager"]
STEPS, STEP_SIZE, START, RATES = 200, 0.05, [1.0, 0.5], [1.5, 1.0, 3.0, 1.0]


def network_data(name):
    (batch, widths), random = NETWORKS[name], np.random.default_rng(0)
    shapes = [shape for m, n in zip(widths, widths[1:], strict=False) for shape in ((m, n), (n,))]  # noqa: RUF007
    weights = [random.standard_normal(shape, np.float32) * shape[0] ** -0.5 for shape in shapes]
    return weights, random.standard_normal((batch, widths[0]), np.float32), random.integers(0, widths[-1], batch)


def logits_of(weights, x, tanh):
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = tanh(x @ weight + bias)
    return x @ weights[-2] + weights[-1]


def runge_kutta(y, rates, stack):
    """One step of the Lotka-Volterra equations."""

    def slope(y):
        return stack([rates[0] * y[0] - rates[1] * y[0] * y[1], rates[3] * y[0] * y[1] - rates[2] * y[1]])

    k1 = slope(y)
    k2 = slope(y + STEP_SIZE / 2 * k1)
    k3 = slope(y + STEP_SIZE / 2 * k2)
    return y + STEP_SIZE / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + STEP_SIZE * k3))


def with_graphc(name):
    import graphc
    from graphc import nn, static

    def compiled(build, feed):
        graphc.enable_static()
        inputs = [static.data(key, array.shape, array.dtype) for key, array in feed.items()]
        for x in inputs:
            x.stop_gradient = not x.dtype.is_inexact
        fetches, executor = build(*inputs), static.Executor()
        return lambda: executor.run(static.default_main_program(), feed, fetches)

    def per_sample(xs, labels, *weights):
        def gradients(x, label):
            return graphc.grad(nn.functional.cross_entropy(logits_of(weights, x, graphc.tanh), label), weights)

        return graphc.vmap(gradients)(xs, labels)

    def in_a_loop(rates):
        def step(i, y, path):
            path[i] = y = runge_kutta(y, rates, graphc.stack)
            return i + 1, y, path

        start = [0, graphc.to_tensor(START), graphc.zeros([STEPS, 2])]
        path = static.nn.while_loop(lambda i, y, path: i < STEPS, step, start)[2]
        return [graphc.autograd.jacobian(path.flatten(), rates)[:]]

    def unrolled():
        rates, path = graphc.to_tensor(RATES, stop_gradient=False), [graphc.to_tensor(START)]
        for _ in range(STEPS):
            path.append(runge_kutta(path[-1], rates, graphc.stack))
        return [graphc.autograd.jacobian(graphc.concat(path[1:]), rates)[:].numpy()]

    def make_step():
        if name not in NETWORKS:
            return compiled(in_a_loop, {"rates": np.float32(RATES)}) if name == "ode" else unrolled
        weights, xs, labels = network_data(name)
        return compiled(per_sample, {"xs": xs, "labels": labels} | {f"w{k}": w for k, w in enumerate(weights)})

    return make_step


def with_jax(name):
    import jax
    from jax import numpy as jnp

    def loss(weights, x, label):
        return -jax.nn.log_softmax(logits_of(weights, x, jnp.tanh))[label]

    def solution(rates):
        path = jax.lax.scan(lambda y, _: (runge_kutta(y, rates, jnp.stack),) * 2, jnp.array(START), length=STEPS)[1]
        return [path.ravel()]

    def make_step():
        function = jax.jit(jax.vmap(jax.grad(loss), (None, 0, 0)) if name in NETWORKS else jax.jacfwd(solution))
        arguments = jax.device_put(network_data(name) if name in NETWORKS else [np.float32(RATES)])
        return lambda: jax.block_until_ready(function(*arguments))

    jax.devices()
    return make_step


def measure(framework, name):
    make_step = {"graphc": with_graphc, "jax": with_jax}[framework](name)
    start, cpu = time.perf_counter(), time.process_time()
    step = make_step()
    results = step()
    cell = {"first": time.perf_counter() - start, "first CPU": time.process_time() - cpu}
    results, times, stop = [np.array(x) for x in results], [], time.perf_counter() + 1
    while time.perf_counter() < stop:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return cell | {"step": min(times)}, results


def measure_apart(python, framework, name, threads):
    with tempfile.TemporaryDirectory() as folder:
        output, settings = (
            os.path.join(folder, "cell"),
            {"GRAPHC_CACHE_DIR": folder, "GRAPHC_NUM_THREADS": str(threads)},
        )
        subprocess.run([python, __file__, "--cell", framework, output, name], env=os.environ | settings, check=True)
        with open(output, "rb") as file:
            return pickle.load(file)


def compare(name, options):
    pythons = {"graphc": sys.executable, "jax": options.jax}
    rounds = [[measure_apart(p, f, name, options.threads) for f, p in pythons.items()] for _ in range(options.rounds)]
    for ours, theirs in zip(rounds[0][0][1], rounds[0][1][1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
    for key in ("step", "first", "first CPU"):
        ours, theirs = (min(cell[key] for cell, _ in column) for column in zip(*rounds, strict=True))
        print(f"| {name} | {key} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {theirs / ours:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--jax", default=sys.executable, help="a Python that has JAX")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="the cores that both get")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cell", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there are no workloads {sorted(unknown)}")
    if options.cell:
        with open(options.cell[1], "wb") as file:
            return pickle.dump(measure(options.cell[0], options.workloads[0]), file)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    print("| Workload | Time | graphc, ms | JAX, ms | Ratio |\n| --- | --- | ---: | ---: | ---: |")
    for name in options.workloads:
        compare(name, options)


if __name__ == "__main__":
    main()
