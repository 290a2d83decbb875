"""graphc as a guest in a process: threads, fork, signals and memory."""

import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
from runs import Model, forked, in_threads, memory, ones, parameter

import graphc
from graphc import static
from graphc.runtime.cpu import pool, support


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "3")


def centred():
    """Large enough to use the thread pool and to release the GIL."""
    return Model(lambda x: x * 2 - (x * 2).max(0, keepdim=True), x=[-1, 512])


def check_centred(model, seed):
    x = np.random.default_rng(seed).integers(-99, 99, (300 + seed, 512)).astype("float32")
    np.testing.assert_array_equal(model(x=x), 2 * (x - x.max(0)))


def test_threads_share_an_executor_from_its_first_run():
    model = centred()
    in_threads(4, lambda thread: [check_centred(model, thread) for _ in range(10)])


def test_threads_build_their_own_programs():
    together = threading.Barrier(3)

    def work(thread):
        def build(x):
            together.wait(30)  # All the guards are entered at once.
            return x + float(thread)

        model = Model(build, x=[2])
        return len(model.main.block.ops), model(x=ones(2))[0]

    assert in_threads(3, work) == [(2, 1), (2, 2), (2, 3)]


def test_readers_see_whole_updates_and_do_not_starve_writers():
    weights = []

    def build():
        weights.append(parameter(400_000, value=0))
        return [weights[0].min(), weights[0].max()]

    reader, done = Model(build), threading.Event()
    writer = Model(lambda: graphc.assign(weights[0] + 1, weights[0])[0])
    writer.scope = reader.scope
    reader(), writer()

    def work(thread):
        if thread < 2:
            for _ in range(50):
                writer()
            done.set()
        deadline = time.monotonic() + 30
        while not done.is_set():
            low, high = reader()
            assert low == high and time.monotonic() < deadline

    in_threads(6, work)
    assert reader() == [101, 101]


def test_fork_while_another_thread_runs():
    model, done = centred(), threading.Event()
    check_centred(model, 0)

    @forked
    def child():
        signal.alarm(60)
        check_centred(model, 2)
        assert Model(lambda x: x + 41, x=[1])(x=ones(1)) == 42

    def work(thread):
        try:
            while thread and not done.is_set():
                check_centred(model, 1)
            child()
        finally:
            done.set()

    in_threads(2, work)


def test_spawned_process():
    child = multiprocessing.get_context("spawn").Process(target=_run_in_fresh_process)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def _run_in_fresh_process():
    check_centred(centred(), 0)


BODIES = {
    "scalar": ([], lambda x: x + 1),
    "transcendental": ([1000, 1000], lambda x: graphc.sin(x) ** x),
    "product": ([300, 300], lambda x: graphc.tanh(x @ x)),
    "sort": ([100_000], lambda x: graphc.sin(graphc.sort(x) * 1000)),
    "factorisation": ([100, 100], lambda x: graphc.linalg.qr(x)[0]),
    "empty": ([0], lambda x: x),
}


@pytest.mark.parametrize("body", BODIES)
@forked
def test_ctrl_c_stops_an_endless_loop_and_changes_no_parameter(body):
    shape, step = BODIES[body]

    def build(x, endless):
        count = parameter(3)
        graphc.assign(count + 1, count)
        return static.nn.while_loop(lambda x: endless, lambda x: [step(x)], [x])[0]

    model = Model(build, x=shape, endless=([], "bool"))
    model(x=ones(*shape), endless=False)
    before = model.state()
    signal.alarm(60)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model(x=ones(*shape), endless=True)
    assert model.state() == before
    np.testing.assert_array_equal(model(x=ones(*shape), endless=False), ones(*shape))


@forked
def test_idle_workers_go_to_sleep():
    threads = len(os.listdir("/proc/self/task"))
    check_centred(centred(), 0)
    signal.alarm(60)
    while len(os.listdir("/proc/self/task")) != threads + 2:  # LLVM's thread may still be ending.
        time.sleep(0.001)
    while support.thread_pool()[pool.SLEEPERS] < 2:  # They then wait on a condition variable.
        time.sleep(0.001)
    check_centred(centred(), 0)


def test_a_failed_training_step_changes_no_parameter():
    def build(ids, divisor):
        loss = graphc.nn.functional.dropout(graphc.nn.Embedding(5, 4, sparse=True)(ids)).sum()
        graphc.optimizer.Adam(lazy_mode=True).minimize(loss)
        return [loss, ids // divisor]  # The division comes after the updates.

    model = Model(build, ids=([2], "int64"), divisor=([], "int64"))
    model(ids=[0, 1], divisor=1)
    before = model.state()
    for ids, divisor, error in (([0, 5], 1, IndexError), ([0, 1], 0, ZeroDivisionError)):
        with pytest.raises(error):
            model(ids=ids, divisor=divisor)
        assert model.state() == before
    model(ids=[0, 1], divisor=1)
    assert model.state() != before


def growth(work, count):
    """The most that memory rises after a warm-up, in a process that never calls the collector itself."""
    for number in range(-max(count // 10, 2), 0):
        work(number)
    before, highest = memory(), 0
    for number in range(count):
        work(number)
        highest = max(highest, memory())
    return highest - before


@pytest.mark.parametrize(
    ("count", "size"), [(8, 1 << 23), *(pytest.param(2000, size, marks=pytest.mark.slow) for size in (100, 1 << 20))]
)
@forked
@pytest.mark.thorough
def test_dropped_programs_leave_memory_flat(count, size):
    x = ones(size)

    def work(number):
        assert Model(lambda x: (x + float(number)).cumsum(0).max(), x=[size])(x=x) is not None

    assert growth(work, count) < 70


@forked
def test_training_steps_leave_memory_flat():
    def build(x):
        y = graphc.nn.Linear(64, 64)(x)
        graphc.optimizer.SGD(0.01).minimize((y * y).mean())
        return y

    model = Model(build, x=[-1, 64])
    assert growth(lambda number: model(x=ones(1 + number % 50, 64)), 10_000) < 1
