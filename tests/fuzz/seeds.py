"""The command line of a fuzzer whose cases each follow from a seed."""

import argparse
import concurrent.futures
import functools
import os
import tempfile
import traceback


def failure(check, seed):
    try:
        return check(seed)
    except Exception:
        return f"seed {seed}: {traceback.format_exc(-4)}"


def main(check, description):
    """Returns whether `check(seed)` raised for any."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    options, failed = parser.parse_args(), 0
    seeds = range(options.start, options.start + options.count)
    with (
        tempfile.TemporaryDirectory() as os.environ["GRAPHC_CACHE_DIR"],
        concurrent.futures.ProcessPoolExecutor(options.jobs) as pool,
    ):
        for report in filter(None, pool.map(functools.partial(failure, check), seeds)):
            failed += 1
            print(report, flush=True)
    print(f"{failed} of {options.count} seeds failed")
    return bool(failed)
