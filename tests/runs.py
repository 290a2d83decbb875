"""For tests of whole runs: a small model, threads, and a child process."""

import functools
import gc
import multiprocessing
import os
import signal
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import graphc
from graphc import static


class Model:
    """A Program with its own Scope. Each keyword is a feed: a shape, or a shape and a dtype."""

    def __init__(self, build, **feeds):
        self.main, startup, self.scope, self.executor = (
            static.Program(),
            static.Program(),
            static.Scope(),
            static.Executor(),
        )
        graphc.enable_static()
        with static.program_guard(self.main, startup):
            inputs = {
                name: static.data(name, *(spec if isinstance(spec, tuple) else [spec])) for name, spec in feeds.items()
            }
            self.fetches = build(**inputs)
        if startup.updates:
            self.executor.run(startup, scope=self.scope)

    def __call__(self, **feed):
        results = self.executor.run(self.main, feed, self.fetches, scope=self.scope)
        return results if isinstance(self.fetches, list) else results[0]

    def state(self):
        return {name: array.tobytes() for name, array in self.scope.arrays.items()}


def parameter(*shape, value=1.0):
    return static.create_parameter(shape, "float32", default_initializer=graphc.nn.initializer.Constant(value))


def ones(*shape):
    return np.ones(shape, "float32")


def in_threads(count, work):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(work, range(count)))


def forked(test):
    """Run in a child process, which may hang, crash or limit itself without harm to the other tests."""

    @functools.wraps(test)
    def wrapper(*args, **kwargs):
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)

        def work():
            gc.freeze()  # Collecting an earlier test's ONNX Runtime session would wait for threads that are gone.
            signal.alarm(600)
            try:
                test(*args, **kwargs)
            except BaseException:
                sender.send(traceback.format_exc()[-8000:])
            os._exit(0)  # The exit handlers would wait for the parent's threads.

        child = context.Process(target=work)
        child.start()
        child.join()
        assert not receiver.poll(), receiver.recv()
        assert child.exitcode == 0

    return wrapper


def memory(field="VmRSS"):
    """In MiB."""
    with open(f"/proc/{os.getpid()}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(f"{field}:")) / 1024


def scope_contents(scope):
    """Copies of all its arrays, by key."""
    return {key: array.copy() for key, array in scope.arrays.items()}


def peak_bytes(work):
    """The most memory that Python and NumPy held meanwhile, beyond what they held before."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
