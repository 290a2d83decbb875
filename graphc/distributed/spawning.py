"""Running a function as the ranks of a job."""

from __future__ import annotations

import atexit
import multiprocessing
import multiprocessing.spawn
import pickle
import queue
import subprocess
import tempfile
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from graphc.distributed import starting
from graphc.graph.errors import ArgumentError, located
from graphc.tracing import world
from graphc.utils.threads import usable_cpus

_OPTIONS = ("backend", "gpus", "ips", "start_method", "xpus")


class MultiprocessContext:
    """A job that `spawn` has started. Once it is joined, each of `return_queues` holds a rank's result."""

    def __init__(self, count: int, call: bytes, is_daemon: bool, devices: str | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="graphc-spawn-")
        preparation = multiprocessing.spawn.get_preparation_data("rank")
        preparation["authkey"] = bytes(preparation["authkey"])  # For the proxies of a Manager. The folder is private.
        Path(self._folder.name, "call").write_bytes(pickle.dumps((preparation, call)))
        self._job = subprocess.Popen(starting.command(count, devices, _run_rank, __name__, self._folder.name))
        self.return_queues = [queue.SimpleQueue[Any]() for _ in range(count)]
        self._at_exit = atexit.register(self._job.terminate if is_daemon else self._job.wait)

    def join(self, timeout: float | None = None) -> bool:
        """Wait for the job, and return whether it has ended. If a rank failed, raise with its traceback."""
        try:
            status = self._job.wait(timeout)
        except subprocess.TimeoutExpired:
            return False
        except BaseException:
            self._job.terminate()
            raise
        atexit.unregister(self._at_exit)
        with self._folder as folder:
            if status:
                errors = [f"\n\nRank {path.stem}:\n{path.read_text()}" for path in sorted(Path(folder).glob("*.error"))]
                raise RuntimeError(f"the job has failed, with status {status}{''.join(errors)}")
            for path in Path(folder).glob("*.result"):
                self.return_queues[int(path.stem)].put(pickle.loads(path.read_bytes()))
        return True


def _run_rank(folder: str) -> None:
    preparation, call = pickle.loads(Path(folder, "call").read_bytes())
    own, state = Path(folder, str(world.join().rank)), vars(multiprocessing.current_process())
    try:
        state["_inheriting"] = True  # A script without a guard then raises, instead of spawning for ever.
        multiprocessing.spawn.prepare(preparation)
        function, args = pickle.loads(call)
        del state["_inheriting"]
        own.with_suffix(".result").write_bytes(pickle.dumps(function(*args)))
    except Exception:
        own.with_suffix(".error").write_text(traceback.format_exc())
        raise


def spawn(
    func: Callable[..., Any],
    args: Iterable[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    **options: Any,
) -> MultiprocessContext:
    """Call `func(*args)` in each of `nprocs` new processes, which are one job. The arguments and results are pickled.

    With -1 there is a process for each device of the option `gpus`, or else for each core. The calling script needs
    `if __name__ == "__main__":`, since each process imports it.
    """
    if unknown := options.keys() - set(_OPTIONS):
        raise located(ArgumentError, f"the options are {_OPTIONS}, not {sorted(unknown)}")
    if "," in (options.get("ips") or ""):
        raise located(ArgumentError, "spawn starts ranks on one machine", "hint: for several, use mpiexec")
    if nprocs == -1:
        nprocs = starting.count_devices(options.get("gpus") or options.get("xpus")) or usable_cpus()
    context = MultiprocessContext(nprocs, pickle.dumps((func, tuple(args))), daemon, options.get("gpus"))
    if join:
        context.join()
    return context
