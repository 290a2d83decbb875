"""Check random Programs: compiled against interpreted, with and without passes, fences and threads.

With GRAPHC_DEVICE=gpu they are compiled for the GPU.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback

from fuzz.check import Mismatch, check
from fuzz.settings import settings_for
from fuzz.shrink import shrink
from fuzz.steps import generate
from graphc.runtime.cpu import support
from graphc.tracing.places import current_place

FORK = multiprocessing.get_context("fork")
SECONDS_PER_CHECK = 120
BATCH = 50


def in_child(work, *arguments):
    """None, or the kind of the failure and its description. A child process does the work, since it may crash."""
    receiver, sender = FORK.Pipe(duplex=False)

    def report():
        with tempfile.TemporaryDirectory(dir=os.environ["GRAPHC_CACHE_DIR"]) as os.environ["GRAPHC_CACHE_DIR"]:
            try:
                sender.send(work(*arguments))
            except Mismatch as error:
                sender.send(("mismatch", str(error)[:2000]))
            except Exception as error:
                sender.send((type(error).__name__, traceback.format_exc(-5)[-4000:]))

    child = FORK.Process(target=report)
    child.start()
    child.join()
    return (child.exitcode, f"ended by {signal.strsignal(abs(child.exitcode))}") if child.exitcode else receiver.recv()


def check_in_time(case, setting):
    signal.alarm(SECONDS_PER_CHECK)
    check(case, setting)


def settings(seed):
    """A simulator of the driver orders blocks and warps by a seed of its own, which each batch changes."""
    os.environ["CUDASIM_SEED"] = str(1 + seed // BATCH)
    return settings_for(seed, current_place().is_gpu_place())


def check_seeds(seeds, current):
    for seed in seeds:
        current.value, case = seed, generate(seed)
        for setting in settings(seed):
            check_in_time(case, setting)


def explanation(seed, attempts):
    """The smallest form of a seed's failure, or None if it passes in a process of its own."""
    case = generate(seed)
    for setting in settings(seed):
        if found := in_child(check_in_time, case, setting):

            def fails_alike(case, setting=setting, kind=found[0]):
                return (in_child(check_in_time, case, setting) or "  ")[0] == kind

            case = shrink(case, fails_alike, attempts)
            return f"{setting}\n{(in_child(check_in_time, case, setting) or found)[1]}\n{case}"
    return None


def failures_among(seeds, attempts):
    """Programs share a process until one fails, which is quicker, and shows what one leaves behind for the next."""
    current, failures = FORK.Value("q"), 0
    while found := seeds and in_child(check_seeds, seeds, current):
        after = f"only after the seeds from {seeds[0]} on\n{found[1]}"
        print(f"\nFAILED: seed {current.value}, {explanation(current.value, attempts) or after}", flush=True)
        seeds, failures = seeds[seeds.index(current.value) + 1 :], failures + 1
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first Program; each has the next number")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--shrink", type=int, default=120, help="attempts at making a failing Program smaller")
    options = parser.parse_args()
    seeds, failures = range(options.seed, options.seed + options.count), FORK.Value("i")

    def work(job):
        for start in range(job * BATCH, len(seeds), options.jobs * BATCH):
            batch = seeds[start : start + BATCH]
            found = failures_among(batch, options.shrink)
            with failures.get_lock():
                failures.value += found
            print(f"checked seeds {batch[0]} to {batch[-1]}", flush=True)

    with tempfile.TemporaryDirectory(prefix="graphc-fuzz-") as os.environ["GRAPHC_CACHE_DIR"]:
        import scipy.linalg.cython_lapack  # What every child needs is loaded once.
        import scipy.special  # noqa: F401

        support.library()
        workers = [FORK.Process(target=work, args=[job]) for job in range(options.jobs)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    if any(worker.exitcode for worker in workers):
        sys.exit("the fuzzer itself failed")
    print(f"{failures.value} of {options.count} Programs failed")
    sys.exit(failures.value > 0)


main()
