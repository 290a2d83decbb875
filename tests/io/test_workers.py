import contextlib
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import graphc
from graphc import io
from graphc.io import channel, workers

pytestmark = pytest.mark.filterwarnings("error")


class Calls(io.Dataset):
    def __init__(self, sample, length=8):
        self.sample, self.length = sample, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.sample(index)


def loader_of(sample, length=8, **options):
    return io.DataLoader(Calls(sample, length), **{"batch_size": None, "num_workers": 2, **options})


def pid(_):
    return os.getpid()


def draws(_):
    return graphc.rand([], "float64").item(), random.random(), np.random.rand()


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = set(multiprocessing.active_children()), set(os.listdir("/dev/fd"))
    yield
    assert set(multiprocessing.active_children()) <= before[0] and set(os.listdir("/dev/fd")) <= before[1]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("seed", [graphc.seed, np.random.seed])
def test_workers_and_epochs_draw_differently_and_a_seed_repeats_them(persistent, seed):
    loader, runs = loader_of(draws, persistent_workers=persistent), []
    for _ in range(2):
        np.random.set_bit_generator(np.random.MT19937())  # As in a new process.
        seed(1)
        runs.append([*loader, *loader])
    numbers = [number for batch in runs[0] for number in batch]
    assert runs[0] == runs[1] and len(set(numbers)) == len(numbers) == 48


def test_a_persistent_worker_keeps_the_seed_that_it_gave_itself():
    loader = loader_of(draws, 2, num_workers=1, persistent_workers=True, worker_init_fn=np.random.seed)
    assert [batch[2] for batch in [*loader, *loader]] == np.random.RandomState(0).rand(4).tolist()


def test_persistent_workers_outlast_a_break_and_serve_one_loop_at_a_time():
    loader = loader_of(lambda i: (i, os.getpid()), persistent_workers=True)
    first = list(loader)
    next(iter(loader))
    assert list(loader) == first
    assert all(a[0] == b[0] and a[1] != b[1] for a, b in zip(loader, loader, strict=True))


def test_other_workers_end_with_their_loop():
    loader = loader_of(pid)
    assert len({*loader, *loader, os.getpid()}) == 5
    one, other = iter(loader), iter(loader)
    assert len(multiprocessing.active_children()) == 4
    del one
    assert len(multiprocessing.active_children()) == 2 and len(list(other)) == 8


def test_a_break_lets_the_current_sample_finish(tmp_path):
    def sample(index):
        with open(tmp_path / str(index), "w") as file:
            time.sleep(0.02)
            file.write("whole")

    next(iter(loader_of(sample)))
    assert {path.read_text() for path in tmp_path.iterdir()} == {"whole"}


@pytest.mark.parametrize("room", [0, 700_000, 1 << 24])
def test_batches_cross_unchanged(monkeypatch, room):
    monkeypatch.setattr(channel, "_SHARED_BYTES", room)
    table, reused = graphc.arange(24.0).reshape([8, 3]), np.empty(100_000, "float32")

    def sample(i):
        reused[:] = i
        fields = [table[i].astype("bfloat16"), table.T[:, i], np.zeros((0, 2)), np.array(i), reused[: 12_000 * i]]
        return {"fields": fields, "text": [str(i), np.array(["a", "b"]), np.array([None])]}

    def plain(batch):
        batch["fields"][1].add_(graphc.ones([]))
        return [(x.type, x.array.tobytes()) for x in batch["fields"]], repr(batch["text"])

    def copied(batch):
        return {**batch, "fields": [graphc.to_tensor(field).clone() for field in batch["fields"]]}

    batches = list(loader_of(sample, use_shared_memory=bool(room), prefetch_factor=3))
    assert list(map(plain, batches)) == [plain(copied(batch)) for batch in loader_of(sample, num_workers=0)]


def test_arrays_stay_out_of_the_socket_and_their_memory_is_used_again():
    shared = channel.SharedMemory(2)
    assert len(channel.encode(graphc.ones([100, 100], "bfloat16").T, shared)) < 1000
    assert [shared.reserve(size) for size in (10, 10, 10, 1 << 40, 10)] == [20_000, 0, 10, None, 0]


def test_long_requests_and_long_answers_do_not_block_each_other():
    dataset = io.TensorDataset([np.arange(400_000)])
    loader = io.DataLoader(dataset, batch_size=100_000, num_workers=1, use_shared_memory=False, timeout=20)
    assert [int(x[0]) for (x,) in loader] == [0, 100_000, 200_000, 300_000]


def test_prefetching_is_bounded():
    keys = iter([[0]] * 100)
    batches = iter(io.DataLoader(Calls(pid), batch_sampler=keys, num_workers=2, prefetch_factor=3))
    next(batches)
    assert len(list(keys)) == 100 - 7


def test_an_exception_keeps_its_type_and_traceback():
    class Local(KeyError):
        def __init__(self, path, code):
            super().__init__(f"{path} gave {code}")
            self.code, self.lock = code, threading.Lock()

    def corrupt(_):
        raise Local("a.png", 3)

    for options in ({"sample": corrupt}, {"sample": pid, "worker_init_fn": corrupt}):
        with pytest.raises(Local, match=r"a\.png gave 3") as caught:
            list(loader_of(**options))
        assert caught.value.code == 3 and "in corrupt" in caught.value.__notes__[-1]
    with pytest.raises(FileNotFoundError) as caught:
        list(loader_of(lambda _: os.stat("no such file")))
    assert caught.value.filename == "no such file"
    with pytest.raises(TypeError, match="pickle"):
        list(loader_of(lambda _: threading.Lock()))
    with pytest.raises(graphc.ShapeError) as caught:
        list(loader_of(np.zeros, batch_size=2))
    assert str(caught.value).startswith("DataLoader: the samples") and __file__ in str(caught.value)


@pytest.mark.parametrize(
    "die, message", [(lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9"), (lambda: sys.exit(3), "exited with 3")]
)
def test_a_death_is_noticed_while_another_worker_is_stuck(monkeypatch, die, message):
    monkeypatch.setattr(workers, "_SECONDS_TO_FINISH", 0.05)
    with pytest.raises(RuntimeError, match=f"worker 1 .*{message}"):
        list(loader_of(lambda i: die() if i else time.sleep(60), persistent_workers=True))


def test_a_slow_worker_times_out():
    with pytest.raises(TimeoutError, match=r"timeout=0\.01"):
        list(loader_of(lambda _: time.sleep(60), num_workers=1, timeout=0.01))


def test_descriptors_do_not_grow_with_the_batches():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 16, limits[1]))
    try:
        assert len(list(loader_of(np.ones, 200))) == 200
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_an_interrupt_during_the_fork_loses_no_worker(monkeypatch):
    fork, children = os.fork, []

    def interrupted_fork():
        children.append(fork())
        signal.raise_signal(signal.SIGINT)
        return children[-1]

    monkeypatch.setattr(os, "fork", interrupted_fork)
    with pytest.raises(KeyboardInterrupt):
        iter(loader_of(pid, num_workers=1))
    with pytest.raises(ChildProcessError):
        os.waitpid(children[0], os.WNOHANG)


SCRIPT = """
import sys, time, graphc
from graphc.io import workers
workers._SECONDS_TO_FINISH = 0.05
batches = iter(graphc.io.DataLoader([0, 60, 60], batch_size=None, collate_fn=time.sleep, num_workers=2))
try:
    print(next(batches), flush=True)
    sys.argv[1] == "exit" or next(batches)
except KeyboardInterrupt:
    pass
"""


@pytest.mark.parametrize("ending", ["exit", "interrupt", "kill"])
def test_no_worker_outlives_its_parent(ending):
    command, pipe = [sys.executable, "-W", "error", "-c", SCRIPT, ending], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, start_new_session=True) as parent:
        try:
            assert parent.stdout.readline() == b"None\n"
            if ending == "kill":
                parent.kill()
            elif ending == "interrupt":
                os.killpg(parent.pid, signal.SIGINT)
            assert parent.communicate(timeout=20) == (b"", b"")  # The workers hold these pipes while they live.
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(parent.pid, signal.SIGKILL)
            raise
