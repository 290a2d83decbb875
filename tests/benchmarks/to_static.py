"""An eager training loop over a `to_static` model against the static Program, and a small call against PyTorch's.

    python tests/benchmarks/to_static.py [--peer-python /path/to/python] [--rounds 2] [resnet_step gpt_step call]

Each cell is a fresh process with a warm disk cache. Times are the best step, and memory is the process's peak.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import timeit

FORMS = {
    "static": "the static Program",
    "eager loss": "to_static model, eager loss",
    "compiled loss": "to_static model, to_static loss",
    "one function": "to_static of model and loss",
}


def resnet_step():
    import numpy as np

    import graphc
    from graphc import nn

    def conv(before, after, size, stride=1):
        return nn.Sequential(nn.Conv2D(before, after, size, stride, size // 2, bias_attr=False), nn.BatchNorm2D(after))

    class Block(nn.Layer):
        def __init__(self, before, after):
            super().__init__()
            self.body = nn.Sequential(conv(before, after, 3, after // before), nn.ReLU(), conv(after, after, 3))
            self.skip = nn.Identity() if before == after else conv(before, after, 1, 2)

        def forward(self, x):
            return nn.functional.relu(self.body(x) + self.skip(x))

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem, head = [conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2D(2)], [nn.AdaptiveAvgPool2D(1), nn.Flatten()]
    model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head, nn.Linear(512, 100))
    rng = np.random.default_rng(0)
    return model, graphc.optimizer.SGD, rng.standard_normal((16, 3, 96, 96), "float32"), rng.integers(0, 100, 16)


def gpt_step(batch=4, length=256, width=256, heads=4, layers=4, vocabulary=8000):
    import numpy as np

    import graphc
    from graphc import nn

    class Block(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
            self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
            self.mix = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x):
            y = self.first(x)
            q, k, v = (part(y).reshape([batch, length, heads, -1]) for part in (self.q, self.k, self.v))
            x = x + self.out(nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
            return x + self.mix(self.second(x))

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.positions = nn.Embedding(vocabulary, width), self.create_parameter([length, width])
            self.blocks = nn.Sequential(*(Block() for _ in range(layers)))

        def forward(self, ids):
            x = self.blocks(self.table(ids) + self.positions)
            return graphc.matmul(x.reshape([-1, width]), self.table.weight, transpose_y=True)

    ids = np.random.default_rng(0).integers(0, vocabulary, (2, batch, length))
    return Model(), graphc.optimizer.Adam, ids[0], ids[1].reshape(-1)


def training_step(workload, form):
    import graphc
    from graphc import jit, nn, static

    graphc.seed(0)
    if form == "static":
        graphc.enable_static()
    model, make_optimizer, x, y = WORKLOADS[workload]()
    optimizer, loss_fn = make_optimizer(1e-3, parameters=model.parameters()), nn.CrossEntropyLoss()
    if form == "static":
        loss = loss_fn(model(static.data("x", x.shape, x.dtype)), static.data("y", y.shape, y.dtype))
        optimizer.minimize(loss)
        executor = static.Executor()
        executor.run(static.default_startup_program())
        return lambda: float(executor.run(static.default_main_program(), {"x": x, "y": y}, [loss])[0])
    x, y = graphc.to_tensor(x), graphc.to_tensor(y)

    def forward(x, y):
        return loss_fn(model(x), y)

    if form == "one function":
        forward = jit.to_static(forward)
    else:
        model, loss_fn = jit.to_static(model), jit.to_static(loss_fn) if form == "compiled loss" else loss_fn

    def step():
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return float(loss)

    return step


def small_call(form):
    if form == "torch.compile":
        import torch as package

        compiler = package.compile
    else:
        import graphc as package

        compiler = package.jit.to_static
    function, x, y = compiler(lambda x, y: package.tanh(x * y + x)), package.randn([8]), package.randn([8])
    function(x, y)
    return {"seconds": min(timeit.repeat(lambda: function(x, y), number=500, repeat=40)) / 500}


def measure(workload, form, steps):
    if workload == "call":
        return small_call(form)
    step, losses, seconds = training_step(workload, form), [], []
    for _ in range(steps):
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
    return {"seconds": min(seconds), "KiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, "loss": losses[-1]}


def cell(workload, form, steps, python=sys.executable):
    command = [python, __file__, workload, "--form", form, "--steps", str(steps)]
    return json.loads(subprocess.check_output(command, text=True, timeout=900).splitlines()[-1])


def compare_training(workload, steps, rounds):
    for form in FORMS:
        cell(workload, form, 1)
    runs = [{form: cell(workload, form, steps) for form in FORMS} for _ in range(rounds)]
    best = {form: {key: min(run[form][key] for run in runs) for key in ("seconds", "KiB", "loss")} for form in FORMS}
    for form, found in best.items():
        slower, larger = (found[key] / best["static"][key] for key in ("seconds", "KiB"))
        figures = f"{found['seconds'] * 1e3:6.1f} ms {slower:5.2f}x {found['KiB'] / 1024:5.0f} MiB {larger:5.2f}x"
        print(f"{workload:12} {FORMS[form]:32} {figures}  last loss {found['loss']:.4f}", flush=True)


WORKLOADS = {"resnet_step": resnet_step, "gpt_step": gpt_step}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS, "call"])
    parser.add_argument("--peer-python", help="a Python that has PyTorch")
    parser.add_argument("--steps", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--form", help="measure one cell, in this process")
    options = parser.parse_args()
    for workload in options.workloads:
        if options.form:
            print(json.dumps(measure(workload, options.form, options.steps)))
        elif workload == "call":
            for form, python in {"to_static": sys.executable, "torch.compile": options.peer_python}.items():
                if python:
                    print(f"{workload:12} {form:32} {cell(workload, form, 0, python)['seconds'] * 1e6:6.1f} µs")
        else:
            compare_training(workload, options.steps, options.rounds)


if __name__ == "__main__":
    main()
