"""One framework on one workload, in a process of its own: `python cell.py FRAMEWORK WORKLOAD OUTPUT`."""

import importlib
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import models
import more_workloads
import numpy as np
import workloads
from frameworks import FRAMEWORKS, Unsupported

WORKLOADS = workloads.WORKLOADS | more_workloads.WORKLOADS | models.WORKLOADS


def measure(framework, name):
    """The median seconds of a step over one second, the seconds to a first result, peak bytes, and the results."""
    module, make_step = FRAMEWORKS[framework]
    importlib.import_module(module)
    work = WORKLOADS[name]()
    start = time.perf_counter()
    step = make_step(work)
    results = [np.array(x) for x in step()]
    first = time.perf_counter() - start
    if work.task in ("adam", "sgd"):  # The fall of the loss shows that the update ran.
        results.append(results[0] - [np.array(step()[0]) for _ in range(3)][-1])
    times, stop = [], time.perf_counter() + 1
    while time.perf_counter() < stop or len(times) < 10:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"step": statistics.median(times[len(times) // 4 :]), "first": first, "peak": peak, "results": results}


def measure_apart(python, framework, name, **environment):
    """None if the framework does not do this kind of work. graphc's cache is empty unless one is given."""
    with tempfile.TemporaryDirectory() as folder:
        output = os.path.join(folder, "cell")
        settings = os.environ | {"GRAPHC_CACHE_DIR": folder} | environment
        done = subprocess.run([python, __file__, framework, name, output], env=settings, capture_output=True, text=True)
        if done.returncode:
            print(f"{framework} failed on {name}: {done.stderr.strip()[-300:]}", file=sys.stderr)
            return None
        with open(output, "rb") as file:
            return pickle.load(file)


if __name__ == "__main__":
    try:
        cell = measure(*sys.argv[1:3])
    except Unsupported:
        cell = None
    with open(sys.argv[3], "wb") as file:
        pickle.dump(cell, file)
