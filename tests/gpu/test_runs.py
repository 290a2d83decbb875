"""What an Executor promises, on a GPU."""

import gc
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from cards import counted, needs_gpu, needs_simulator
from harness import assert_close, normal

import graphc
from graphc import cli, nn, static
from graphc.device import cuda
from graphc.nn import functional as F

pytestmark = needs_gpu
FEED = {"ids": np.arange(80).reshape(40, 2) % 7, "label": np.arange(40) % 5}


class Trainer:
    def __init__(self, place):
        graphc.enable_static()
        graphc.seed(3)
        self.main, startup, self.scope = static.Program(), static.Program(), static.Scope()
        with static.program_guard(self.main, startup), graphc.utils.unique_name.guard():
            hidden = nn.Embedding(50, 16, sparse=True)(static.data("ids", [-1, 2], "int64")).flatten(1)
            logits = nn.Linear(32, 5)(F.dropout(nn.BatchNorm1D(32)(hidden), 0.2))
            self.loss = F.cross_entropy(logits, static.data("label", [-1], "int64"))
            graphc.optimizer.Momentum(0.1).minimize(self.loss)
        self.executor = static.Executor(place)
        self.executor.run(startup, scope=self.scope)

    def step(self, feed=FEED, executor=None, **options):
        return (executor or self.executor).run(self.main, feed, [self.loss], scope=self.scope, **options)[0]

    def state(self):
        return {name: np.array(self.scope.find_var(name)).tobytes() for name in self.scope.local_var_names()}


def test_training_follows_the_cpu_and_repeats_bit_for_bit():
    runs = []
    for place in ("gpu", "gpu", "cpu"):
        trainer = Trainer(place)
        runs.append((np.array([trainer.step() for _ in range(5)]), trainer.state()))
    assert runs[0][0].tobytes() == runs[1][0].tobytes() and runs[0][1] == runs[1][1]
    assert_close(runs[0][0], runs[2][0], 1e-4)
    assert runs[0][0][-1] < runs[0][0][0]


def test_variables_move_to_the_device_that_needs_them(tmp_path):
    wanted = Trainer("cpu")
    losses, moving = [wanted.step() for _ in range(5)], Trainer("gpu")
    executors = [static.Executor(place) for place in ("gpu", "cpu", "gpu", "gpu")]
    assert_close([moving.step(executor=executor) for executor in executors], losses[:4], 1e-4)
    with static.scope_guard(moving.scope):
        static.save(moving.main, tmp_path / "checkpoint")
    resumed = Trainer("cpu")
    with static.scope_guard(resumed.scope):
        static.load(resumed.main, tmp_path / "checkpoint")
    assert_close(resumed.step(), losses[4], 1e-4)


@pytest.mark.parametrize("warm", [0, 3])
def test_a_bad_index_raises_at_its_line_and_changes_nothing(warm):
    trainer = Trainer("gpu")
    for _ in range(warm):
        trainer.step()
    before = trainer.state()
    with pytest.raises(IndexError, match=r"(?s)1000000.*out of range for size 50.*nn.Embedding"):
        trainer.step({"ids": FEED["ids"] + 1_000_000 - 6, "label": FEED["label"] + 9})
    assert before.items() <= trainer.state().items() and np.isfinite(trainer.step())


def test_a_copy_into_state_waits_for_the_checks_too(static_mode):
    index, table = static.data("index", [1], "int64"), static.create_global_var([9], 2.0, "float32", True)
    other, executor = static.create_global_var([9], 3.0, "float32", True), static.Executor("gpu")
    picked, old = table[index], table.clone()
    graphc.assign(other.cumsum(), table), graphc.assign(old, other)
    executor.run(static.default_startup_program())
    with pytest.raises(IndexError):
        executor.run(feed={"index": np.array([9])}, fetch_list=[picked])
    assert table.tolist() == [2] * 9 and other.tolist() == [3] * 9
    executor.run(feed={"index": np.array([8])}, fetch_list=[picked])
    assert table.tolist() == list(range(3, 30, 3)) and other.tolist() == [2] * 9


def test_exhausted_memory_can_be_recovered_from(static_mode):
    count = static.data("count", [], "int64")
    numbers, executor = graphc.arange(count), static.Executor("gpu")
    with pytest.raises(MemoryError, match="the GPU has no room"):
        executor.run(feed={"count": np.array(1 << 40)}, fetch_list=[numbers])
    assert executor.run(feed={"count": np.array(3)}, fetch_list=[numbers])[0].tolist() == [0, 1, 2]


def test_a_dropped_program_gives_its_memory_back():
    Trainer("gpu").step()
    gc.collect()
    before = cuda.memory_allocated()
    Trainer("gpu").step()
    gc.collect()
    assert cuda.memory_allocated() == before
    cuda.empty_cache()
    assert cuda.memory_reserved() == before


def test_threads_share_an_executor(static_mode):
    x = static.data("x", [-1, 40])
    y, executor, program, found = F.softmax(x @ x.T), static.Executor("gpu"), static.default_main_program(), {}

    def work(rows):
        found[rows] = [executor.run(program, {"x": normal(rows, 40)}, [y])[0].tobytes() for _ in range(6)]

    threads = [threading.Thread(target=work, args=[rows]) for rows in range(3, 7)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert found == {n: [executor.run(program, {"x": normal(n, 40)}, [y])[0].tobytes()] * 6 for n in range(3, 7)}


@pytest.mark.parametrize("size", [1, 5000], ids=["inside a kernel", "on the host"])
def test_ctrl_c_ends_an_endless_loop(size, static_mode):
    x, executor = static.data("x", [size]), static.Executor("gpu")
    (y,) = static.nn.while_loop(lambda y: y[0] > 0, lambda y: [y.abs()], [x])
    assert executor.run(feed={"x": np.zeros(size, "float32")}, fetch_list=[y])[0][0] == 0
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        executor.run(feed={"x": np.ones(size, "float32")}, fetch_list=[y])
    assert executor.run(feed={"x": -np.ones(size, "float32")}, fetch_list=[y])[0][0] == -1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_use_after_fork_says_so():
    trainer, context = Trainer("gpu"), multiprocessing.get_context("fork")
    trainer.step()

    def child():
        with pytest.raises(graphc.DeviceError, match="after fork"):
            trainer.step()
        assert not graphc.is_compiled_with_cuda() and np.isfinite(Trainer("cpu").step())

    (process := context.Process(target=child)).start()
    process.join()
    assert process.exitcode == 0 and np.isfinite(trainer.step())


def test_python_is_called_between_kernels(static_mode):
    x = static.data("x", [3])
    doubled = static.py_func(lambda array: array * 2, x + 1, graphc.empty([3]))
    assert (
        static.Executor("gpu").run(feed={"x": np.ones(3, "float32")}, fetch_list=[doubled + 1])[0].tolist() == [5] * 3
    )


@needs_simulator
@pytest.mark.parametrize("return_numpy", [True, False])
def test_a_warm_step_is_one_graph_and_one_wait(return_numpy):
    feed = FEED if return_numpy else {name: graphc.to_tensor(x, place="gpu") for name, x in FEED.items()}
    trainer, kept = Trainer("gpu"), [None]

    def step():
        kept[0] = trainer.step(feed, return_numpy=return_numpy)

    step(), step()
    for _ in range(3):
        step()
        done = counted(step)
        assert (done.launches, done.graphs, done.waits, done.allocations) == (0, 1, 1, 0)
    assert done.uploaded == return_numpy * sum(x.nbytes for x in FEED.values()) and done.downloaded <= 44


@needs_simulator
def test_a_recurrent_layer_never_waits_for_the_card(static_mode):
    y, executor = nn.LSTM(8, 16)(static.data("x", [20, -1, 8]))[0], static.Executor("gpu")
    executor.run(static.default_startup_program())
    assert counted(lambda: executor.run(feed={"x": normal(20, 9, 8)}, fetch_list=[y])).waits == 1


def test_the_tools_show_kernels_and_copies(tmp_path):
    trainer = Trainer("gpu")
    compilation, before = (
        trainer.executor.compile(trainer.main, FEED, [trainer.loss], scope=trainer.scope),
        trainer.state(),
    )
    profile = compilation.profile(runs=2)
    assert len(profile.rows) > 5 and "copies to the card" in repr(profile) and "copies from the card" in repr(profile)
    assert before.items() <= trainer.state().items()
    (ptx,) = compilation.dump(tmp_path).glob("*kernels.ptx")
    assert ".entry" in ptx.read_text() and ".entry" in compilation.to_html()


def test_a_loop_inside_a_kernel_is_profiled(static_mode):
    (y,) = static.nn.while_loop(lambda y: y[0] > 1, lambda y: [y / 2], [static.data("x", [4]) * 9])
    compilation = static.Executor("gpu").compile(feed={"x": np.ones(4, "float32")}, fetch_list=[y])
    assert [row.launches for row in compilation.profile(runs=1).rows] == [1, 1] and "loop_" in compilation.to_html()


def test_a_profile_gives_no_time_to_the_other_kernels_of_such_a_loop(static_mode):
    start = [graphc.zeros([], "int64"), static.data("x", [64])]
    _, y = static.nn.while_loop(lambda i, x: i < 7, lambda i, x: (i + 1, x.sin()), start)
    profile = static.Executor("gpu").compile(feed={"x": np.ones(64, "float32")}, fetch_list=[y]).profile(runs=2)
    assert {row.launches for row in profile.rows} == {1}


def test_the_command_line_takes_a_device(tmp_path, capsys):
    graphc.jit.save(layer := nn.Linear(3, 2), tmp_path / "m", [static.InputSpec([None, 3], name="x")])
    np.save(tmp_path / "x.npy", normal(4, 3))
    arguments = [str(tmp_path / "m"), "--feed", str(tmp_path / "x.npy"), "--device", "gpu"]
    assert cli.main(["run", *arguments, "-o", str(tmp_path / "y.npz")]) == 0
    assert_close(*np.load(tmp_path / "y.npz").values(), layer(graphc.to_tensor(normal(4, 3))).numpy())
    assert cli.main(["profile", *arguments]) == cli.main(["show", *arguments, "--stage", "ptx"]) == 0
    assert ".entry" in (shown := capsys.readouterr().out) and "copies to the card" in shown


@pytest.mark.thorough
def test_the_disk_cache_holds_gpu_code(tmp_path):
    script = """
import json, sys, graphc
print(json.dumps([graphc.jit.to_static(graphc.tanh)(graphc.zeros([2])).tolist(), graphc.get_device(),
                  "graphc.runtime.cuda.nests" in sys.modules]))"""
    settings = os.environ | {"GRAPHC_CACHE_DIR": str(tmp_path), "GRAPHC_DEVICE": "gpu"}
    runs = [json.loads(subprocess.check_output([sys.executable, "-c", script], env=settings)) for _ in range(2)]
    assert runs == [[[0, 0], "gpu:0", True], [[0, 0], "gpu:0", False]]
