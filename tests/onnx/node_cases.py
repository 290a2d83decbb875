"""Run the node cases that the installed onnx package generates, and count the outcomes.

    python tests/onnx/node_cases.py [--interpret] [--jobs N] [PATTERN]

A case passes, or is refused with NotImplementedError. Any other outcome is listed, and makes the exit status 1.
Of a case that draws random numbers, only the types and shapes are compared.
"""

import argparse
import collections
import multiprocessing
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx

import graphc
from graphc.tracing.replay import interpret

REQUIRED_PASSES = 1900


def collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [(c.name, c.model, c.data_sets, c.rtol, c.atol) for c in collect_testcases(None)]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def compare(found, expected, rtol, atol, is_random):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            compare(*pair, rtol, atol, is_random)
        return
    expected = as_array(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), f"{found.dtype} {found.shape}"
    if is_random:
        return
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    else:  # As in onnx's own runner, bfloat16 may be off by two units in the last place.
        rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
        np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol, atol)


def run_case(case, compiled=True):
    """The case's name, its outcome, and what went wrong."""
    name, model, data_sets, rtol, atol = case
    try:
        with graphc.static.scope_guard(graphc.static.Scope()):
            program, feeds, fetches = graphc.onnx.load(model)
            is_random = bool(program.updates) and "zero_ratio" not in name
            for inputs, outputs in data_sets:
                feed = dict(zip(feeds, map(as_array, inputs), strict=True))
                if compiled or program.updates or any(isinstance(fetch, list) for fetch in fetches):
                    results = graphc.static.Executor().run(program, feed, fetches)
                else:
                    state = graphc.static.global_scope().arrays
                    results = interpret(program, feed, [fetch.value for fetch in fetches], state)
                for found, expected in zip(results, outputs, strict=True):
                    compare(found, expected, rtol, atol, is_random)
    except NotImplementedError as error:
        return name, "refused", str(error)
    except Exception as error:
        return name, "wrong" if isinstance(error, AssertionError) else "failed", f"{type(error).__name__}: {error}"
    return name, "passed", ""


def interpret_case(case):
    return run_case(case, compiled=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match")
    parser.add_argument("--interpret", action="store_true", help="use the NumPy interpreter instead of compiling")
    parser.add_argument("--jobs", type=int, default=None, help="the number of processes")
    options = parser.parse_args()
    cases = [case for case in collect() if re.search(options.pattern, case[0])]
    counts = collections.Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for name, outcome, detail in pool.map(interpret_case if options.interpret else run_case, cases, chunksize=8):
            counts[outcome] += 1
            if outcome in ("wrong", "failed"):
                print(f"{outcome} {name}: {' '.join(detail.split())[:400]}", flush=True)
    print(f"{len(cases)} cases:", ", ".join(f"{counts[key]} {key}" for key in ("passed", "refused", "wrong", "failed")))
    return bool(counts["wrong"] or counts["failed"] or (not options.pattern and counts["passed"] < REQUIRED_PASSES))


if __name__ == "__main__":
    sys.exit(main())
