"""Long and wide Programs: what is compiled stays small, and sizes stay simple."""

import gc
import threading
import time

import numpy as np
import pytest
from harness import normal
from runs import Model, forked, in_threads, ones

import graphc
from graphc import static
from graphc.graph.forking import COMPILING
from graphc.ir import parse
from graphc.passes.cpu.pipeline import PIPELINE
from graphc.passes.pipeline import Context, run_passes
from graphc.passes.program.extract import extract
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.options import Options
from graphc.runtime.stages import lower_source
from graphc.utils.signals import collector_paused

pytestmark = pytest.mark.thorough


def functions_of(model):
    fetches = [x.value for x in (model.fetches if isinstance(model.fetches, list) else [model.fetches])]
    llvm = lower_source(extract(model.main, fetches, {}), Options(verifies=True)).llvm
    return llvm.split("\ndefine ")[1:]


def kernel_count(model):
    return sum("@kernel" in function.partition("(")[0] for function in functions_of(model))


def unrolled(x, steps, tanh, concat):
    states = [x[:, 0]]
    for step in range(1, steps):
        states.append(tanh(x[:, step] @ states[-1].T @ states[-1]))
    return concat(states)


@pytest.mark.parametrize("rows", [5, -1])
def test_the_steps_of_an_unrolled_loop_share_their_kernels(rows):
    x, models = normal(5, 12, 16) / 3, {}
    for steps in (6, 12):
        models[steps] = Model(lambda x: unrolled(x, steps, graphc.tanh, graphc.concat), x=[rows, 12, 16])  # noqa: B023
    assert kernel_count(models[6]) == kernel_count(models[12])
    np.testing.assert_allclose(models[12](x=x), unrolled(x, 12, np.tanh, np.concatenate), atol=1e-3)


def test_no_function_grows_with_the_number_of_feeds_and_fetches():
    def model(count):
        return Model(lambda **xs: [x * 2 for x in xs.values()], **{f"x{k}": [-1, 3] for k in range(count)})

    few, many = model(70), model(210)
    longest = [max(function.count("\n") for function in functions_of(each)) for each in (few, many)]
    assert longest[1] < 1.3 * longest[0]
    feed = {f"x{k}": ones(k % 5, 3) * k for k in range(210)}
    assert [y.tolist() for y in many(**feed)] == [(x * 2).tolist() for x in feed.values()]
    with pytest.raises(ValueError, match="'x209' has shape"):
        many(**feed | {"x209": ones(2, 4)})


def test_repeated_cropping_keeps_a_size_simple():
    graphc.enable_static()
    x = static.data("x", [-1])
    for _ in range(400):
        x = x[1:-1]
    assert str(x.type) == "f32[max(0,n0-800)]"


def test_text_with_a_size_that_is_now_spelled_more_simply_still_parses():
    program = parse("""graphc 1
program:
  %x: f32[n0] = data()
  %0: f32[max(0,n0-1)] = slice(%x, starts=[1], steps=[1])
  %1: f32[max(0,max(0,n0-1)-1)] = slice(%0, starts=[1], steps=[1])
  %y: f32[max(0,max(0,n0-1)-1)] = neg(%1)
""")
    assert static.Executor().run(program, {"x": ones(3)}, ["y"])[0].tolist() == [-1]


def shuffled(x, concat):
    for _ in range(12):
        x = concat([x[1::2], x[::2]])[1:]
    return x


def test_an_intricate_size_gets_a_name():
    def build(x):
        x.stop_gradient = False
        y = shuffled(x, graphc.concat)
        return [y, *static.gradients((y * y).sum(), x)]

    model = Model(build, x=[-1])
    assert max(len(str(value.type)) for value in model.main.block.values()) < 2000
    for length in (0, 5, 41):
        x = np.arange(length, dtype="float32")
        y, gradient = model(x=x)
        np.testing.assert_array_equal(y, shuffled(x, np.concatenate))
        np.testing.assert_array_equal(gradient, 2 * x * np.isin(x, y))


def test_passes_leave_the_program_that_they_were_given_whole():
    model = Model(lambda x: (x + 1).sum(), x=[-1])
    source = extract(model.main, [model.fetches.value], {})
    text = str(source.program)
    run_passes(source.program, PIPELINE, Context(host_target()))
    assert str(source.program) == text


@pytest.mark.parametrize("enabled", [True, False])
@forked
def test_compiling_leaves_the_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    in_threads(3, lambda k: Model(lambda x: x + float(k), x=[1])(x=ones(1)))
    assert gc.isenabled() is enabled


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_a_process_that_is_forked_during_a_compilation_collects():
    @forked
    def child():
        assert gc.isenabled()

    def compile():
        with COMPILING, collector_paused():
            started.set()
            time.sleep(0.2)

    started = threading.Event()
    threading.Thread(target=compile).start()
    started.wait()
    child()
