"""Every family of ops beside PyTorch, on awkward shapes, to find where the cost jumps.

    python tests/benchmarks/sweep.py --peer-python /path/to/python [--dtype float64] [--free] [FAMILY ...]

A case is an op on one shape, alone and with its gradient. graphc runs it as a Program, whose first axis is -1 with
`--free`. It prints the cases that take over `--limit` times PyTorch's time, or plan over twice its memory.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np

MATRICES = [(3, 5), (1, 1_000_003), (500_009, 2), (3, 300_007), (1009, 1013), (4096, 2048)]
CUBES = [(101, 103, 107), (50_021, 3, 7), (2, 200_003, 3)]
IMAGES = [(1, 3, 227, 227), (67, 17, 7, 7), (2, 64, 57, 59), (8, 1, 128, 128), (1, 256, 15, 15)]
PRODUCTS = [
    (1, 4099, 4099),
    (4099, 4099, 1),
    (3, 100_003, 5),
    (100_003, 3, 5),
    (1009, 1, 1013),
    (509, 521, 523),
    (7, 9, 11),
]
BATCHES = [(20_011, 3, 3, 3), (503, 17, 19, 23), (67, 1, 521, 509), (67, 509, 521, 1)]
HEADS = [(1, 1, 3001, 3001, 40), (257, 3, 7, 7, 16), (4, 12, 197, 197, 64), (2, 8, 1, 4099, 128), (2, 8, 1031, 77, 40)]
NOISE = 50e-6  # Seconds that are added to both times, since below that all is dispatch.


def along_each_axis(function, shapes=MATRICES + CUBES):
    return [(f"axis {a}", [s], lambda P, x, a=a: function(P, x, a)) for s in shapes for a in range(len(s)) if s[a] > 1]


def on_each(function, shapes):
    return [("", [shape], function) for shape in shapes]


def convolutions(name, size, filters, **settings):
    def weight(shape):
        groups = shape[1] if settings.get("groups") else 1
        sizes = (groups, 1) if groups > 1 else (filters, shape[1])[:: -1 if "transpose" in name else 1]
        return (*sizes, size, size), groups

    def case(shape):
        own = settings | {"groups": weight(shape)[1]}
        return "", [shape, weight(shape)[0]], lambda P, x, w: getattr(P, name)(x, w, padding=size // 2, **own)

    return list(map(case, IMAGES))


def every_other(P, x, axis):
    return P.index_select(x, P.arange(0, x.shape[axis] if x.shape[axis] > 0 else P.length(x), 2), axis)


def solution(P, x):
    return P.linalg.solve(x + 50 * P.eye(x.shape[-1], dtype=x.dtype), x)


FAMILIES = {
    "elementwise": on_each(lambda P, x: P.F.gelu(x) * x.sin() + 1, MATRICES),
    "power": on_each(lambda P, x: (x * x + 1) ** x, MATRICES[3:5]),
    "broadcast": along_each_axis(lambda P, x, a: x * x.mean(a, keepdim=True)),
    "sum": along_each_axis(lambda P, x, a: x.sum(a)),
    "max": along_each_axis(lambda P, x, a: P.amax(x, a)),
    "argmax": along_each_axis(lambda P, x, a: x.argmax(a)),
    "var": along_each_axis(lambda P, x, a: x.var(a)),
    "softmax": along_each_axis(lambda P, x, a: P.F.softmax(x, a)),
    "cumsum": along_each_axis(lambda P, x, a: x.cumsum(a)),
    "sort": along_each_axis(lambda P, x, a: P.sort(x, a), MATRICES[:5] + CUBES[:1]),
    "topk": along_each_axis(lambda P, x, a: x.topk(2, a)[0]),
    "kthvalue": along_each_axis(lambda P, x, a: x.kthvalue(2, a)[0], MATRICES),
    "flip": along_each_axis(lambda P, x, a: x.flip([a]) + 1),
    "roll": along_each_axis(lambda P, x, a: P.roll(x, 1, a) + 1),
    "concat": along_each_axis(lambda P, x, a: P.concat([x, x * 2], a)),
    "index_select": along_each_axis(every_other),
    "transpose": along_each_axis(lambda P, x, a: P.dense(x.swapaxes(a, a - 1) + 1)),
    "mask": on_each(lambda P, x: x[x > 0.5], MATRICES),
    "layer_norm": on_each(lambda P, x: P.F.layer_norm(x, x.shape[-1:]), MATRICES),
    "cross_entropy": on_each(lambda P, x: P.F.cross_entropy(x, (x[:, 0] > 0).to(P.int64)), MATRICES),
    "matmul": [("", [(m, k), (k, n)], lambda P, x, y: x @ y) for m, k, n in PRODUCTS],
    "bmm": [("", [(b, m, k), (b, k, n)], lambda P, x, y: x @ y) for b, m, k, n in BATCHES],
    "conv": convolutions("conv2d", 3, 33) + convolutions("conv2d", 1, 2) + convolutions("conv2d", 5, 16, stride=2),
    "dilated": convolutions("conv2d", 3, 16, dilation=2),
    "depthwise": convolutions("conv2d", 3, 0, groups=True) + convolutions("conv2d", 7, 0, groups=True),
    "conv_transpose": convolutions("conv2d_transpose", 4, 8, stride=2),
    "text_conv": [("", [(32, 1, 100, 128), (100, 1, 3, 128)], lambda P, x, w: P.conv2d(x, w))],
    "max_pool": on_each(lambda P, x: P.F.max_pool2d(x, 3, 2, 1), IMAGES),
    "avg_pool": on_each(lambda P, x: P.F.avg_pool2d(x, 7, 1, 3), IMAGES),
    "adaptive_pool": on_each(lambda P, x: P.F.adaptive_avg_pool2d(x, 5), IMAGES),
    "resize": on_each(lambda P, x: P.F.interpolate(x, scale_factor=2, mode="bilinear"), IMAGES),
    "reflect": on_each(lambda P, x: P.F.pad(x, [2, 2, 2, 2], mode="reflect"), IMAGES),
    "attention": [("", [(b, q, h, d), (b, k, h, d)], lambda P, q, k: P.attention(q, k, k)) for b, h, q, k, d in HEADS],
    "solve": on_each(solution, [(10_007, 3, 3), (211, 17, 17), (1, 509, 509)]),
}


def graphc_names():
    import graphc as P
    from graphc.nn import functional as F

    own = {
        "F": F,
        "conv2d": F.conv2d,
        "conv2d_transpose": F.conv2d_transpose,
        "dense": lambda x: x,
        "length": lambda x: P.shape(x)[0],
    }
    return SimpleNamespace(
        **{name: getattr(P, name) for name in dir(P)} | own, attention=F.scaled_dot_product_attention
    )


def torch_names():
    import torch
    from torch.nn import functional as F

    own = {"F": F, "conv2d": F.conv2d, "conv2d_transpose": F.conv_transpose2d, "dense": torch.Tensor.contiguous}
    own |= {"sort": lambda x, axis: x.sort(axis)[0], "index_select": lambda x, index, axis: x.index_select(axis, index)}

    def attention(*operands):
        return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in operands)).transpose(1, 2)

    return SimpleNamespace(**vars(torch) | own, attention=attention)


def with_gradient(function, grad, P, inputs):
    y = function(P, *inputs)
    return [y] if grad is None or "float" not in str(y.dtype) else grad((y * y).sum(), inputs)


def graphc_step(P, function, arrays, differentiates, is_free):
    """The step, and the bytes that it needs beside its operands."""
    P.enable_static()
    with P.static.program_guard(program := P.static.Program()):
        shapes = [[-1 if is_free and not k else x.shape[0], *x.shape[1:]] for k, x in enumerate(arrays)]
        inputs = [P.static.data(f"x{k}", shapes[k], x.dtype) for k, x in enumerate(arrays)]
        for x in inputs:
            x.stop_gradient = False
        outputs = with_gradient(function, P.static.gradients if differentiates else None, P, inputs)
    executor, feed = P.static.Executor(), {f"x{k}": x for k, x in enumerate(arrays)}

    def step():
        return executor.run(program, feed, outputs)

    results = sum(y.nbytes for y in step())
    (runner,) = set(program.runners.values())
    cells, code = runner.latest.idle[0].cells, runner.latest.code
    return step, results + sum(int(cells[cell]) for cell, kind, *_ in code.plan["cells"] if kind == "capacity")


def torch_step(P, function, arrays, differentiates, _):
    inputs = [P.tensor(x, requires_grad=differentiates) for x in arrays]

    def step():
        return with_gradient(function, P.autograd.grad if differentiates else None, P, inputs)

    with P.profiler.profile(activities=[P.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        step()
    events = sorted(
        (e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"), key=lambda e: e.start_ns()
    )
    return step, max(np.cumsum([0, *(event.nbytes() for event in events)]).tolist())


def measure(framework, options):
    P, make = (torch_names(), torch_step) if framework == "torch" else (graphc_names(), graphc_step)
    rng, found = np.random.default_rng(0), {}
    for family in options.families:
        for note, shapes, function in FAMILIES[family]:
            arrays = [rng.standard_normal(shape, "float32").astype(options.dtype) for shape in shapes]
            for differentiates in (False, True):
                sizes = " ".join("x".join(map(str, shape)) for shape in shapes)
                name = f"{family} | {sizes} {note} | {'with gradient' * differentiates}"
                try:
                    step, memory = make(P, function, arrays, differentiates, options.free)
                except RuntimeError:
                    if framework != "torch":
                        raise
                    continue  # It lacks some kernels for half precision, and refuses some windows.
                times = []
                while len(times) < 3 or (sum(times) < 0.03 and len(times) < 30):
                    start = time.perf_counter()
                    step()
                    times.append(time.perf_counter() - start)
                found[name] = min(times), memory + sum(x.nbytes for x in arrays)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", default=list(FAMILIES))
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--dtype", default="float32", choices=["float16", "float32", "float64"])
    parser.add_argument("--free", action="store_true")
    parser.add_argument("--limit", type=float, default=3)
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        return print(json.dumps(measure("torch", options)))
    command = [options.peer_python, __file__, *sys.argv[1:], "--as-peer"]
    quiet = os.environ | {"KINETO_LOG_LEVEL": "6"}  # Its profiler logs each start and stop.
    theirs = json.loads(subprocess.check_output(command, env=quiet).splitlines()[-1])
    ours, ratios = measure("graphc", options), []
    print("\n| Family | Shapes | | graphc, ms | torch, ms | Time | Memory |\n" + "| --- " * 7 + "|")
    for name, (other, room) in theirs.items():
        (own, memory) = ours[name]
        ratios.append((own + NOISE) / (other + NOISE))
        if ratios[-1] > options.limit or memory > 2 * room + (1 << 20):
            print(f"| {name} | {own * 1e3:.3g} | {other * 1e3:.3g} | {ratios[-1]:.1f} | {memory / room:.1f} |")
    print(f"\n{len(ratios)} cases, in {statistics.geometric_mean(ratios):.2f} times PyTorch's time by geometric mean")


if __name__ == "__main__":
    main()
