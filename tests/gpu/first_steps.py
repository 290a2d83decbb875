"""Compare a script's first steps on a GPU and on the CPU: the fetches of `Executor.run`, and the losses of `backward`.

python first_steps.py COUNT SCRIPT...
"""

import contextlib
import multiprocessing
import runpy
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import graphc


class EnoughError(BaseException):
    pass


def first_results(script, count, device):
    results = []

    def recorded(method):
        def step(self, *args, **kwargs):
            fetched = method(self, *args, **kwargs)
            results.append([np.array(x) for x in ([self] if fetched is None else fetched)])
            if len(results) == count:
                raise EnoughError
            return fetched

        return step

    graphc.static.Executor.run = recorded(graphc.static.Executor.run)
    graphc.Tensor.backward = recorded(graphc.Tensor.backward)
    place, sys.argv = graphc.set_device(device), [script]
    graphc.CPUPlace = lambda: place
    with contextlib.suppress(EnoughError):
        runpy.run_path(script, run_name="__main__")
    return results


if __name__ == "__main__":
    for script in sys.argv[2:]:
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            expected, found = pool.map(first_results, [script] * 2, [int(sys.argv[1])] * 2, ["cpu", "gpu"])
        for wanted, got in zip(expected, found, strict=True):
            for a, b in zip(wanted, got, strict=True):
                is_count = a.dtype.kind == "i" and not a.ndim  # Rounding may take a solver a few iterations more.
                slack = 1 + a // 25 if is_count else 1e-3 * np.abs(a).max(initial=0)
                np.testing.assert_allclose(b, a, rtol=1e-3, atol=slack, err_msg=script)
        print(f"{script}: {len(found)} steps agree", flush=True)
