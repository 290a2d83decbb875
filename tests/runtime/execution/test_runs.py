"""What a run costs, and what it does with bad input."""

import logging
import sys
import tracemalloc

import numpy as np
import pytest
from runs import Model, ones, parameter

import graphc
from graphc import static
from graphc.framework.defaults import statically


def test_fifty_batch_sizes_compile_once(caplog):
    model = Model(lambda x, y: graphc.nn.functional.softmax(x @ parameter(4, 8) + y), x=[-1, 4], y=[-1, 8])
    with caplog.at_level(logging.INFO, "graphc"):
        for rows in range(50):
            np.testing.assert_allclose(model(x=ones(rows, 4), y=ones(rows, 8)), ones(rows, 8) / 8)
    assert sum("kernels in" in message for message in caplog.messages) == 1


def training(layers, width=4):
    def build(x):
        for _ in range(layers):
            x = graphc.tanh(x @ parameter(width, width, value=0.01))
        graphc.optimizer.SGD().minimize(x.mean())
        return [x]

    return Model(build, x=[-1, width])


def test_python_calls_do_not_grow_with_the_program():
    def calls(model):
        x, events = ones(2, 4), []
        model(x=x), model(x=x)
        sys.setprofile(lambda frame, event, argument: events.append(event))
        model(x=x)
        sys.setprofile(None)
        return events.count("call"), events.count("c_call")

    assert calls(training(1)) == calls(training(3))


def test_a_warm_run_allocates_only_its_fetches():
    model, x = training(2, 64), ones(300, 64)
    model(x=x), model(x=x)
    tracemalloc.start()
    (result,) = model(x=x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.nbytes <= peak < result.nbytes + 4096


def test_a_shape_or_dtype_mistake_raises_at_the_users_line():
    graphc.enable_static()
    x = static.data("x", [2, 3])
    with pytest.raises(ValueError, match=r"(?s)3 columns.*2 rows.*test_runs.py:\d+: +x @ x"):
        x @ x
    with pytest.raises(TypeError, match=r"test_runs.py:\d+: +x & x"):
        x & x


def lookup():
    def build(pixels, ids):
        loss = graphc.gather(pixels * parameter(3), ids).sum()
        graphc.optimizer.SGD(0.5).minimize(loss)
        return loss

    return Model(build, pixels=[-1, 3], ids=([1], "int64"))


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"ids": [0]}, "lacks 'pixels'"),
        ({"pixels": ones(2, 4), "ids": [0]}, r"'pixels' has shape \[2, 4\]"),
        ({"pixels": ones(3), "ids": [0]}, r"'pixels' has shape \[3\]"),
        ({"pixels": np.ones((2, 3)), "ids": [0]}, "'pixels' is float64.*float32"),
        ({"pixels": ones(2, 3), "ids": [1.7]}, "'ids' holds values that int64 cannot"),
        ({"pixels": [[1, 2, 3], [4]], "ids": [0]}, "'pixels' is not an array"),
        ({"pixels": ones(2, 3), "ids": [2**40]}, f"{2**40}.*'ids'.*out of range"),
    ],
)
def test_a_bad_feed_is_named_and_changes_nothing(feed, message):
    model = lookup()
    assert model(pixels=ones(2, 3), ids=[1]) == 3
    with pytest.raises(ValueError, match=message):
        model(**feed)
    assert model(pixels=ones(2, 3), ids=[1]) == 1.5


def test_a_fetch_from_another_program_is_named():
    model = lookup()
    with pytest.raises(ValueError, match=r"the fetch .* is not a value of the Program"):
        model.executor.run(model.main, {}, [lookup().fetches])


def test_a_missing_gradient_among_the_fetches_does_not_shift_the_others():
    with statically(), static.program_guard(main := static.Program(), static.Program()):
        x, unused = (static.data(name, [2]) for name in ("x", "unused"))
        x.stop_gradient = unused.stop_gradient = False
        loss = (x * x).sum()
        gradients = static.gradients(loss, [unused, x])
    feed = {"x": ones(2)}
    for fetches in (gradients, [loss, gradients], [None]):
        with pytest.raises(TypeError, match=r"(?s)fetch_list holds None.*test_runs"):
            static.Executor().run(main, feed, fetches)
    assert static.Executor().run(main, feed, None) == []


def test_a_skipped_startup_program_is_pointed_out():
    model = lookup()
    model.scope = static.Scope()
    with pytest.raises(ValueError, match=r"(?s)no variable '.*run the startup program"):
        model(pixels=ones(2, 3), ids=[1])


def test_a_lone_fetch_leaves_the_program_as_it_is():
    model = Model(lambda x: x + 1, x=[3])
    version = model.main.version
    assert [model(x=ones(3)).tolist() for _ in range(2)] == [[2, 2, 2]] * 2
    assert model.main.version == version


def test_feeds_in_any_layout_work_and_nothing_is_printed(capfd):
    model, x = Model(lambda x, scale: x * scale, x=[-1, -1], scale=[]), np.arange(24, dtype="float32").reshape(4, 6)
    frozen = np.frombuffer(x.tobytes(), "float32").reshape(4, 6)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), "float32", offset=1).reshape(4, 6)
    repeated, swapped = np.broadcast_to(x[0], (4, 6)), x.astype(x.dtype.newbyteorder())
    for fed in (x, x.T, x[::-1, ::2], x[:0], frozen, unaligned, repeated, swapped):
        np.testing.assert_array_equal(model(x=fed, scale=np.array(2, "float32")), fed * 2)
    assert capfd.readouterr() == ("", "")


def test_a_view_of_a_dropped_fetch_keeps_its_values():
    model = Model(lambda x: x + 1, x=[100_000])
    views = [model(x=ones(100_000) * k)[::1000] for k in range(5)]
    assert [view[-1] for view in views] == [1, 2, 3, 4, 5]
