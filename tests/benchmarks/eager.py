"""Plain eager loops beside PyTorch's: each model is written once, with the Layers that both have.

    python tests/benchmarks/eager.py --peer-python /path/to/python [--rounds 3] [WORKLOAD ...]

Each cell is a fresh process with an empty cache, and its time is the median of the steps after it has warmed up.
The cells behind the last two columns share one core, and so its noise, and count processor time.
"""

import argparse
import itertools
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

SECONDS_TO_WARM_UP, STEPS_TO_WARM_UP = 8, 50


def graphc_names():
    import graphc
    from graphc import nn

    def optimizer(name, model):
        return getattr(graphc.optimizer, name)(1e-3, parameters=model.parameters())

    def encoder(width, heads):
        return nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu")

    same = {"Module": nn.Layer, "Conv2d": nn.Conv2D, "BatchNorm2d": nn.BatchNorm2D, "MaxPool2d": nn.MaxPool2D}
    own = {"tensor": graphc.to_tensor, "optimizer": optimizer, "encoder": encoder, "lstm": nn.LSTM}
    return SimpleNamespace(**vars(nn) | same | own, no_grad=graphc.no_grad)


def torch_names():
    import torch
    from torch import nn

    def optimizer(name, model):
        return getattr(torch.optim, name)(model.parameters(), 1e-3, fused=True)

    def encoder(width, heads):
        return nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", batch_first=True)

    own = {"tensor": torch.tensor, "optimizer": optimizer, "encoder": encoder}
    return SimpleNamespace(
        **vars(nn) | own, lstm=lambda *sizes: nn.LSTM(*sizes, batch_first=True), no_grad=torch.no_grad
    )


def applying(N, function, *layers):
    class Applied(N.Module):
        def __init__(self):
            super().__init__()
            self.inner = N.Sequential(*layers or [N.Identity()])

        def forward(self, x):
            return function(x, self.inner(x))

    return Applied()


def conv(N, before, after, size, stride=1, groups=1):
    return N.Conv2d(before, after, size, stride, size // 2, groups=groups), N.BatchNorm2d(after)


def residual(N, *layers):
    return applying(N, lambda x, y: x + y, *layers)


def head(N, width, axes):
    return applying(N, lambda _, y: y.mean(axes)), N.Linear(width, 10)


def perceptron(N, widths):
    layers = [(N.Linear(*pair), N.ReLU(), N.Dropout(0.1)) for pair in itertools.pairwise(widths)]
    return [*itertools.chain(*layers), N.Linear(widths[-1], 10)]


def lenet(N):
    features = [(N.Conv2d(*pair, 5), N.ReLU(), N.MaxPool2d(2)) for pair in ((1, 16), (16, 32))]
    return [*itertools.chain(*features), N.Flatten(), N.Linear(512, 10)]


def resnet(N):
    layers = [*conv(N, 3, 32, 3), N.ReLU()]
    for width in (32, 64, 128):
        block = residual(N, *conv(N, 2 * width, 2 * width, 3), N.ReLU(), *conv(N, 2 * width, 2 * width, 3))
        layers += [*conv(N, width, 2 * width, 3, 2), N.ReLU(), block, N.ReLU()]
    return [*layers, *head(N, 256, (2, 3))]


def separable(N):
    layers = [*conv(N, 3, 32, 3, 2), N.Hardswish()]
    for width in (32, 64, 128):
        layers += [*conv(N, width, width, 3, 2, width), N.Hardswish(), *conv(N, width, 2 * width, 1), N.Hardswish()]
    return [*layers, *head(N, 256, (2, 3))]


def encoder(N):
    return [N.Embedding(2000, 192), *(N.encoder(192, 6) for _ in range(3)), *head(N, 192, 1)]


def recurrent(N):
    return [N.Embedding(2000, 128), applying(N, lambda _, y: y[0][:, -1], N.lstm(128, 256)), N.Linear(256, 10)]


# The layers, the optimizer if it trains, the batch, and the shape of a sample, which is of ids if it is a number.
WORKLOADS = {
    "small_mlp_step": (lambda N: perceptron(N, [32, 64]), "Adam", 32, [32]),
    "mlp_step": (lambda N: perceptron(N, [784, 512, 256]), "Adam", 128, [784]),
    "lenet_step": (lenet, "Adam", 64, [1, 28, 28]),
    "resnet_step": (resnet, "SGD", 32, [3, 32, 32]),
    "separable_step": (separable, "SGD", 32, [3, 96, 96]),
    "encoder_step": (encoder, "AdamW", 16, 64),
    "lstm_step": (recurrent, "Adam", 32, 40),
    "resnet": (resnet, None, 4, [3, 64, 64]),
    "encoder": (encoder, None, 8, 128),
}


def measure(framework, name, varies, clock):
    """The median step at the usual batch, the peak memory, and when each step of the warm-up ended."""
    import numpy as np

    N, (layers, rule, batch, sample) = (torch_names if framework == "torch" else graphc_names)(), WORKLOADS[name]
    model, rng, loss_of = N.Sequential(*layers(N)), np.random.default_rng(0), N.CrossEntropyLoss()
    optimizer = N.optimizer(rule, model) if rule else model.eval()
    most = batch * 3 // 2
    x = rng.integers(0, 2000, (most, sample)) if isinstance(sample, int) else rng.standard_normal((most, *sample), "f")
    labels, sizes = rng.integers(0, 10, most), random.Random(0)

    def step(size):
        start, inputs = clock(), N.tensor(x[:size])
        if rule:
            loss = loss_of(model(inputs), N.tensor(labels[:size]))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
        else:
            with N.no_grad():
                model(inputs).numpy()
        return clock() - start

    def other_size():
        return sizes.randint(batch // 2, most) if varies else batch

    ends, times = [], []
    while len(ends) < STEPS_TO_WARM_UP or ends[-1] < ends[0] + (1 if framework == "torch" else SECONDS_TO_WARM_UP):
        step(other_size())
        ends.append(clock())
    while len(times) < 10 or sum(times) < 1:
        step(other_size())
        times.append(step(batch))
    return {
        "step": statistics.median(times),
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
        "ends": ends,
    }


def cell(python, framework, name, varies=False, policy="auto", core=None):
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"GRAPHC_CACHE_DIR": cache, "GRAPHC_EAGER": policy}
        command = [python, __file__, name, "--cell", framework, *["--varies"] * varies]
        command = command if core is None else ["taskset", "--cpu-list", str(core), *command, "--shares-core"]
        return json.loads(subprocess.check_output(command, env=settings, text=True).splitlines()[-1])


def compare(name, options):
    def one_round():
        def on_one_core(how):
            return cell(sys.executable, "graphc", name, *how, core=min(os.sched_getaffinity(0)))

        with ThreadPoolExecutor(3) as pool:
            fixed, varying, plain = pool.map(on_one_core, [(), (True,), (False, "numpy")])
        worst = max(a / b for a, b in zip(fixed["ends"], plain["ends"], strict=False))
        alone = cell(options.peer_python, "torch", name), cell(sys.executable, "graphc", name)
        return *alone, varying["step"] / fixed["step"], worst

    rounds = list(zip(*(one_round() for _ in range(options.rounds)), strict=True))
    theirs, ours = (min(cells, key=lambda cell: cell["step"]) for cells in rounds[:2])
    (varying, worst), ratio = map(statistics.median, rounds[2:]), theirs["step"] / ours["step"]
    times = f"{ours['step'] * 1e3:.3g} | {theirs['step'] * 1e3:.3g} | {ratio:.2f}"
    rest = f"{ours['peak']} | {theirs['peak']} | {varying:.2f} | {worst:.2f}"
    print(f"| {name} | {times} | {rest} |", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", default=list(WORKLOADS))
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--rounds", type=int, default=3, help="repeat each row, and keep each best cell")
    parser.add_argument("--cell", help=argparse.SUPPRESS)
    parser.add_argument("--varies", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--shares-core", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cell:
        clock = time.process_time if options.shares_core else time.perf_counter
        return print(json.dumps(measure(options.cell, options.names[0], options.varies, clock)))
    print("\n| Workload | graphc, ms | torch, ms | Ratio | graphc, MiB | torch, MiB | Changing batch | Worst script |")
    print("| --- " * 8 + "|")
    ratios = [compare(name, options) for name in options.names]
    print(f"| Geometric mean |  |  | {statistics.geometric_mean(ratios):.2f} |  |  |  |  |")


if __name__ == "__main__":
    main()
