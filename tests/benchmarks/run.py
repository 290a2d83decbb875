"""Time graphc beside its peers, compare their results, and print Markdown tables.

A ratio is the fastest peer's time over graphc's, so above 1 graphc is ahead.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import models
import more_workloads
import numpy as np
import workloads
from cell import WORKLOADS, measure_apart
from chart import ratio_chart
from frameworks import static_graph
from limits import peak_gflops

STARTING = ("layer_norm_grad", "mlp_step", "cnn_step", "transformer_step")
THREADED = ("matmul", "transformer", "conv_block")
BATCHED = ("elementwise", "softmax", "layer_norm_grad", "small_mlp_step", "mlp_step", "embedding_step", "conv_block")


def agree(ours, theirs):
    return len(ours) == len(theirs) and all(
        a.size == b.size and np.abs(a.ravel() - b.ravel()).max() <= 2e-3 * np.abs(b).max() + 2e-6 * (b.size == 1)
        for a, b in zip(ours, theirs, strict=True)
    )


def best(cells):
    cells = [cell for cell in cells if cell]
    return (
        min(cells, key=lambda cell: cell["step"]) | {"first": min(cell["first"] for cell in cells)} if cells else None
    )


def compare(name, options):
    """Each framework's best cell. A peer that took over twice the fastest one's time is not run again."""
    cells, contenders = {}, ["graphc", *options.peers.split(",")]
    for _ in range(options.rounds):
        for framework in contenders:
            python = sys.executable if framework == "graphc" else options.peer_python
            cells[framework] = best([cells.get(framework), measure_apart(python, framework, name)])
        cells = {framework: cell for framework, cell in cells.items() if cell}
        fastest = min(cell["step"] for framework, cell in cells.items() if framework != "graphc")
        contenders = [f for f, cell in cells.items() if f == "graphc" or cell["step"] <= 2 * fastest]
    reference = cells.get("torch", cells[contenders[-1]])["results"]
    wrong = [framework for framework, cell in cells.items() if not agree(cell.pop("results"), reference)]
    if "graphc" in wrong or "graphc" not in cells:
        sys.exit(f"graphc failed or was wrong on {name}")
    return {framework: cell for framework, cell in cells.items() if framework not in wrong}


def row(*items):
    print(
        "| " + " | ".join(f"{item:.3g}" if isinstance(item, float) else str(item) for item in items) + " |", flush=True
    )


def heading(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def speed(names, options):
    peers, rows, ratios = options.peers.split(","), {}, {}
    heading("Workload", "graphc, ms", *(f"{peer}, ms" for peer in peers), "Ratio")
    for name in names:
        cells = rows[name] = compare(name, options)
        ratios[name] = min(cells[peer]["step"] for peer in peers if peer in cells) / cells["graphc"]["step"]
        row(name, *(cells[f]["step"] * 1e3 if f in cells else "" for f in ("graphc", *peers)), f"{ratios[name]:.2f}")
    row("Geometric mean", *[""] * (len(peers) + 1), f"{statistics.geometric_mean(ratios.values()):.2f}")
    return rows, ratios


def plain_products(name):
    """The GFLOP of the kernels that multiply matrices, with direct convolutions and whole attention."""
    import graphc

    step = static_graph("graphc", WORKLOADS[name]())
    graphc.passes.disable(step.args[0], "winograd", "fuse_attention")
    return (
        sum(kernel.flops for kernel in step.func.__self__.compile(*step.args).kernels if "matmul =" in kernel.plan)
        / 1e9
    )


def share_of_peak(rows):
    peak = peak_gflops() * len(os.sched_getaffinity(0))
    heading("Workload", "GFLOP", "GFLOP/s", f"Share of {peak:.0f}", "Peak MB", "Lowest peer's")
    for name, cells in rows.items():
        work, ours = plain_products(name), cells["graphc"]
        peaks = ours["peak"], min(cell["peak"] for framework, cell in cells.items() if framework != "graphc")
        row(name, work, round(work / ours["step"]), f"{work / ours['step'] / peak:.0%}", *(p // 10**6 for p in peaks))


def start_up(rows):
    heading("First result, s", "graphc, empty cache", "graphc, cached", "jax", "Peak MB: graphc", "Lowest peer")
    for name in (name for name in STARTING if "jax" in rows.get(name, ())):
        with tempfile.TemporaryDirectory() as cache:
            runs = [measure_apart(sys.executable, "graphc", name, GRAPHC_CACHE_DIR=cache) for _ in range(3)]
        cells = rows[name]
        peaks = [cells["graphc"]["peak"], min(cell["peak"] for f, cell in cells.items() if f != "graphc")]
        row(
            name, cells["graphc"]["first"], best(runs[1:])["first"], cells["jax"]["first"], *(p // 10**6 for p in peaks)
        )


def against_itself(title, names, rounds, framework, **environment):
    heading("Workload", "Usual, ms", f"{title}, ms", "Ratio")
    for name in names:
        pairs = [
            (
                measure_apart(sys.executable, "graphc", name),
                measure_apart(sys.executable, framework, name, **environment),
            )
            for _ in range(rounds)
        ]
        usual, other = (best(cells)["step"] * 1e3 for cells in zip(*pairs, strict=True))
        row(name, usual, other, f"{other / usual:.2f}")


def import_times():
    def seconds(module):
        script = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", script]))

    heading("import numpy, ms", "import graphc, ms")
    row(*(min(times) * 1e3 for times in zip(*((seconds("numpy"), seconds("graphc")) for _ in range(9)), strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="only these, and only their speed")
    parser.add_argument("--parts", default="main,self,more,models", help="which tables to measure")
    parser.add_argument("--peers", default="jax,torch,inductor,ort")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has the peers")
    parser.add_argument("--rounds", type=int, default=3, help="repeat each row, and keep each framework's best")
    parser.add_argument("--chart", help="draw the main ratios into this SVG file")
    parser.add_argument("--json", help="write the main table's cells here")
    options = parser.parse_args()
    print(time.strftime("%Y-%m-%d"))
    parts = [] if options.names else options.parts.split(",")
    if options.names:
        speed(options.names, options)
    if "main" in parts:
        rows, ratios = speed(workloads.WORKLOADS, options)
        for path, content in ((options.chart, ratio_chart(ratios)), (options.json, json.dumps(rows, indent=1))):
            if path:
                with open(path, "w") as file:
                    file.write(content)
        start_up(rows)
    if "self" in parts:
        against_itself("One thread", THREADED, options.rounds, "graphc", GRAPHC_NUM_THREADS="1")
        against_itself("Batch of -1", BATCHED, options.rounds, "graphc-unknown-batch")
        import_times()
    if "more" in parts:
        speed(more_workloads.WORKLOADS, options)
    if "models" in parts:
        share_of_peak(speed(models.WORKLOADS, options)[0])


if __name__ == "__main__":
    main()
