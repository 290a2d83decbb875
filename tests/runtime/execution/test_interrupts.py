"""KeyboardInterrupt, at each function's entry and after each built-in call in turn.

Afterwards the state is all old or all new, no lock is held, no mode is stuck, and the next call works. All of that is
checked while the exception is still held, as a notebook holds it. GRAPHC_INTERRUPT_STEP=1 skips no point of a compile.
"""

import contextlib
import fcntl
import gc
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest
from fuzz.eager import eager_policy
from llvmlite.binding import ffi
from runs import forked, in_threads

import graphc
from graphc import nn, static
from graphc.graph.forking import COMPILING, IN_LLVM, INTERNING
from graphc.tracing.mode import mode

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning"),
]
COMPILE_STEP = int(os.environ.get("GRAPHC_INTERRUPT_STEP", "2003"))
X = np.linspace(-1, 1, 64 * 64, dtype="float32").reshape(64, 64)


def interrupted_at(point, action, counts=lambda frame: True):
    """The interrupt, or None if the action has fewer points."""
    points, interrupt = itertools.count(), KeyboardInterrupt()

    def watch(frame, event, argument):
        if (
            event in ("call", "c_return")
            and frame.f_code.co_filename != __file__
            and counts(frame)
            and next(points) == point
        ):
            raise interrupt

    with contextlib.suppress(KeyboardInterrupt):
        try:
            sys.setprofile(watch)
            action()
        finally:
            sys.setprofile(None)
    return interrupt if next(points) > point else None


def require_nothing_held(settings):
    def take_all(_):
        for lock in (COMPILING, IN_LLVM, INTERNING, ffi.lib._lock._lock, static_scope.lock, *static_scope.readers):
            assert lock.acquire(timeout=5), lock
            lock.release()

    static_scope = static.global_scope()
    in_threads(1, take_all)
    assert vars(mode) == settings and gc.isenabled()


def check_every_point(prepare, step=1, **options):
    """`prepare()` gives an action, and a function that shows the state. Returns the number of points."""
    action, state = prepare()
    old = state()
    action()
    new, settings = state(), dict(vars(mode))
    for point in itertools.count(0, step):
        action, state = prepare()
        interrupt = interrupted_at(point, action, **options)
        require_nothing_held(settings)
        found = state()
        assert found in (old, new), point
        if found != new or old == new:
            action()
        assert state() == new, point
        if interrupt is None:
            return point


def as_bytes(tensors):
    return [np.asarray(tensor).tobytes() for tensor in tensors]


@pytest.fixture(params=["built statically", "built eagerly"])
def model(request):
    """`show` runs a Program that packs the weights, and `reset` gives them their first values."""
    if request.param == "built statically":
        graphc.enable_static()
    layers = nn.Sequential(nn.Linear(64, 64), nn.Dropout(0.1), nn.Linear(64, 64))
    graphc.enable_static()
    y, main, run = layers(static.data("x", [64, 64])), static.default_main_program(), static.Executor().run
    graphc.optimizer.Momentum(0.1).minimize(y.square().mean())
    test = main.clone(for_test=True)
    run(static.default_startup_program())
    first = main.state_dict()

    def show():
        return as_bytes([*run(test, {"x": X}, [y]), *layers.parameters(), *main.state_dict().values()])

    def preparing(action):
        def prepare():
            main.set_state_dict(first)
            show()
            return action, show

        return prepare

    layers.main, layers.preparing = main, preparing
    layers.train_step, layers.infer = lambda: run(main, {"x": X}, []), lambda: run(test, {"x": X}, [y])
    return layers


def test_runs(model):
    assert check_every_point(model.preparing(model.train_step)) > 10
    assert check_every_point(model.preparing(model.infer)) > 5


def test_a_first_run_creates_all_of_its_variables_or_none(static_mode):
    for _ in range(2):
        static.create_parameter([4], "float32")

    def prepare():
        graphc.seed(0)
        scope = static.Scope()
        return (
            lambda: static.Executor().run(static.default_startup_program(), scope=scope),
            lambda: {name: array.tobytes() for name, array in scope.arrays.items() if name != "@rng"},
        )

    assert check_every_point(prepare) > 50


@pytest.mark.parametrize("how", ["static.load", "Program", "Layer"])
def test_loads(model, how, tmp_path):
    model.preparing(None)()
    saved = model.main.state_dict()
    model.train_step()
    static.save(model.main, tmp_path / "c")
    whole, weights = model.main.state_dict(), {key: x.numpy() for key, x in model.state_dict().items()}
    model.main.set_state_dict(saved)
    loads = {
        "static.load": lambda: static.load(model.main, tmp_path / "c"),
        "Program": lambda: model.main.set_state_dict(whole),
        "Layer": lambda: model.set_state_dict(weights),
    }
    assert check_every_point(model.preparing(loads[how]), 7 if how == "static.load" else 1) > 100


@pytest.mark.parametrize("pair", [False, True])
def test_saves(pair, static_mode, tmp_path):
    weight, main, path = static.create_parameter([], "float32"), static.default_main_program(), tmp_path / "c.pdparams"
    extra = static.create_global_var([], 0, "float32")

    def save(number):
        main.set_state_dict({weight.name: np.float32(number), extra.name: np.float32(number)})
        return lambda: static.save(main, tmp_path / "c") if pair else graphc.save(main.state_dict(), path)

    def state():
        folder = os.open(tmp_path, os.O_RDONLY)
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.close(folder)
        return as_bytes(static.load_program_state(path).values())

    def prepare():
        save(1)()
        return save(2), state

    is_writing = lambda frame: os.path.basename(frame.f_code.co_filename) in ("disk.py", "signals.py", "contextlib.py")  # noqa: E731
    assert check_every_point(prepare, counts=is_writing) > 30
    assert sorted(os.listdir(tmp_path)) == ["c.pdopt"] * pair + ["c.pdparams"]


@pytest.mark.parametrize("kind", ["Adam", "lazy Adam", "SGD", "SGD in half precision"])
def test_eager_steps(kind):
    def prepare():
        graphc.seed(0)
        layers = nn.Sequential(nn.Embedding(4, 2, sparse=True), nn.Linear(2, 1, bias_attr=False))
        layers.astype("float16" if "half" in kind else "float32")
        view, options = (
            layers[1].weight.T,
            {"lazy_mode": "lazy" in kind} if "Adam" in kind else {"multi_precision": True},
        )
        make = graphc.optimizer.Adam if "Adam" in kind else graphc.optimizer.SGD
        optimizer = make(0.1, parameters=layers.parameters(), **options)
        layers(graphc.to_tensor([1, 1, 3])).sum().backward()
        optimizer.step()
        return optimizer.step, lambda: as_bytes([*layers.parameters(), view, *optimizer._state._variables.values()])

    is_stateful = lambda frame: not frame.f_code.co_filename.endswith(("tensor.py", "dtypes.py", "types.py", "core.py"))  # noqa: E731
    assert check_every_point(prepare, 3, counts=is_stateful) > 100


def test_compiled_steps():
    layer = graphc.jit.to_static(nn.Linear(2, 1))
    view, optimizer = layer.weight.T, graphc.optimizer.Adam(0.1, parameters=layer.parameters())
    layer(graphc.ones([1, 2])).backward()
    optimizer.step()
    weights, moments = ({key: x.numpy() for key, x in part.state_dict().items()} for part in (layer, optimizer))

    def prepare():
        layer.set_state_dict(weights)
        optimizer.set_state_dict(moments)
        return optimizer.step, lambda: as_bytes([*layer.parameters(), view, *optimizer.state_dict().values()])

    assert check_every_point(prepare, 2) > 100


@pytest.mark.parametrize("part", ["all", "LLVM"])
@forked
def test_compiles(part, static_mode, tmp_path, monkeypatch):
    folders = itertools.count()

    def prepare():
        monkeypatch.setenv("GRAPHC_CACHE_DIR", str(tmp_path / str(next(folders))))
        with static.program_guard(program := static.Program()):
            y = static.data("x", [-1]).sum() + 1

        def compile_and_run():
            assert static.Executor().run(program, {"x": np.ones(3, "float32")}, [y]) == [4]

        return compile_and_run, lambda: None

    if part == "all":
        assert check_every_point(prepare, COMPILE_STEP) > 10_000
    else:
        handing_over = {"beyond_signals", "aside", "aside.<locals>.wait"}
        in_llvm = lambda frame: "llvmlite" in frame.f_code.co_filename or frame.f_code.co_qualname in handing_over  # noqa: E731
        assert 5 < check_every_point(prepare, counts=in_llvm) < 100


def test_a_step_that_fails_for_one_parameter_updates_none():
    first, second = (graphc.create_parameter([2], "float32", is_bias=True) for _ in range(2))
    first.grad, second.grad = graphc.ones([2]), graphc.ones([3])
    with pytest.raises(ValueError, match=r"\b3\b"):
        graphc.optimizer.SGD(1.0, [first, second]).step()
    assert first.tolist() == [0, 0]


def test_weights_that_share_memory_get_both_updates():
    first, second = (graphc.create_parameter([2, 2], "float32", is_bias=True) for _ in range(2))
    second.data = first.T
    (first[0, 1] + 2 * second[0, 1] + 4 * second[1, 0]).backward()
    graphc.optimizer.SGD(1.0, [first, second]).step()
    assert first.tolist() == [[0, -5], [-2, 0]]


@pytest.mark.filterwarnings("ignore:.*use of fork")
@forked
def test_a_child_can_compile_whatever_other_threads_were_doing(static_mode):
    def compile_one(number):
        with static.program_guard(program := static.Program()):
            y = static.data("x", [-1]) + number
        return static.Executor().run(program, {"x": np.zeros(1, "float32")}, [y])[0]

    def churn():
        for number in itertools.count():
            compile_one(number % 3)
            gc.collect(1)
            time.sleep(0)

    threading.Thread(target=churn, daemon=True).start()
    for _ in range(15):
        if (child := os.fork()) == 0:
            signal.alarm(30)
            os._exit(int(compile_one(2).item()))
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


@forked
def test_real_signals_leave_no_lock_held_and_no_mode_stuck():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(500):
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1e-4)
            while True:
                with COMPILING, mode.using(grad_enabled=False):
                    pass
        assert mode.grad_enabled and not COMPILING._is_owned()


def test_native_eager_ops_and_their_gradients():
    with eager_policy("native"):
        layer, x = nn.Linear(128, 256), graphc.ones([128, 128])

        def prepare():
            found = []

            def action():
                found[:] = as_bytes(graphc.grad(layer(x).tanh().sum(), layer.parameters()))

            return action, lambda: list(found)

        assert check_every_point(prepare, step=3) > 100


def test_a_signal_handler_may_save_while_an_eager_op_is_traced_or_compiled(tmp_path):
    layer, saved = nn.Linear(4, 4), []

    def save(frame, event, argument):
        if event == "call" and next(points) % 997 == 0:
            graphc.save(layer.state_dict(), tmp_path / "weights.pdparams")
            saved.append(graphc.load(tmp_path / "weights.pdparams", return_numpy=True)["weight"])

    with eager_policy("native"):
        nn.functional.relu(layer.weight).sum().backward()  # The compiler's imports are not to be entered twice.
        points = itertools.count()
        sys.setprofile(save)
        try:
            layer(graphc.ones([3, 4])).sum().backward()
        finally:
            sys.setprofile(None)
    assert len(saved) > 5 and all((weight == layer.weight.numpy()).all() for weight in saved)
    assert layer.bias.grad.tolist() == [3] * 4
