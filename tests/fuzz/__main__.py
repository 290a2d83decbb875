"""Check random Programs: compiled against interpreted, with and without passes, fences and threads."""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback

from fuzz.check import Mismatch, check, settings_for
from fuzz.shrink import shrink
from fuzz.steps import generate
from graphc.runtime import support

FORK = multiprocessing.get_context("fork")
SECONDS_PER_CHECK = 120


def failure(case, setting):
    """None, or the kind of the failure and its description. A child process does the work, since it may crash."""
    receiver, sender = FORK.Pipe(duplex=False)

    def work():
        signal.alarm(SECONDS_PER_CHECK)
        with tempfile.TemporaryDirectory(dir=os.environ["GRAPHC_CACHE_DIR"]) as os.environ["GRAPHC_CACHE_DIR"]:
            try:
                sender.send(check(case, setting))
            except Mismatch as error:
                sender.send(("mismatch", str(error)[:2000]))
            except Exception as error:
                sender.send((type(error).__name__, traceback.format_exc(-5)[-4000:]))

    child = FORK.Process(target=work)
    child.start()
    child.join()
    return (child.exitcode, f"ended by {signal.strsignal(abs(child.exitcode))}") if child.exitcode else receiver.recv()


def passes(seed, attempts):
    case = generate(seed)
    for setting in settings_for(seed):
        if found := failure(case, setting):
            case = shrink(case, lambda case: (failure(case, setting) or "  ")[0] == found[0], attempts)  # noqa: B023
            print(f"\nFAILED: seed {seed}, {setting}\n{(failure(case, setting) or found)[1]}\n{case}", flush=True)
            return False
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first Program; each has the next number")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--shrink", type=int, default=120, help="attempts at making a failing Program smaller")
    options = parser.parse_args()
    seeds, failures = range(options.seed, options.seed + options.count), FORK.Value("i")

    def work(job):
        for seed in seeds[job :: options.jobs]:
            if not passes(seed, options.shrink):
                with failures.get_lock():
                    failures.value += 1
            if (seed - options.seed) % 100 == 99:
                print(f"reached seed {seed}", flush=True)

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
