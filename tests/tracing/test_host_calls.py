import io
import signal
import threading
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
import pytest
from runs import Model, ones, parameter

import graphc
from graphc import ir, static
from graphc.graph.dtypes import DType
from graphc.passes.program.autodiff import expanded
from graphc.runtime import stages
from graphc.tracing.control_flow import scan
from graphc.tracing.host_calls import Shown, held_output, show
from graphc.tracing.replay import interpret

AWKWARD = '"{0}" %s \\00 # \n\0é\ud800, ]'


def output_of(work):
    with redirect_stdout(io.StringIO()) as stream:
        work()
    return stream.getvalue()


def printed(model, **feed):
    """What a run prints, which is the same compiled and in the interpreter."""
    program, state = expanded(model.main), {name: array.copy() for name, array in model.scope.arrays.items()}
    text = output_of(lambda: model(**feed))
    assert output_of(lambda: interpret(program, feed, [], state)) == text
    return text


def say(label, x):
    show([label, Shown(x, as_number=True, spec="g"), " "])


def test_every_dtype_is_shown_as_in_eager_mode():
    arrays = {dtype.label: np.array([[0, 1.5, 3], [4, 0, 7]]).astype(dtype.numpy) for dtype in DType}

    def build(**feeds):
        for x in feeds.values():
            show([Shown(x.T), Shown(x[:0]), Shown(x[1, 2]), Shown(x[1, 2], conversion="r"), Shown(x[0, 1], True)])
        return []

    tensors = [graphc.Tensor(graphc.tracing.tape.EagerValue(array)) for array in arrays.values()]
    expected = "".join(f"{x.T}{x[:0]}{x[1, 2]}{x[1, 2]!r}{x[0, 1].item()}" for x in tensors)
    assert (
        printed(Model(build, **{name: ([-1, 3], array.dtype) for name, array in arrays.items()}), **arrays) == expected
    )


def test_fields_constants_and_sizes_that_the_data_decides():
    def fields(x):
        x.stop_gradient = False
        y = x * 2
        parts = [Shown(y), Shown(y.sum(), spec="*>9.2f"), Shown(x[x > 1], conversion="s", spec="{<200")]
        show([AWKWARD, *parts, Shown(graphc.to_tensor(1 + 2j)), Shown(graphc.to_tensor([1, 2])), AWKWARD])
        y.stop_gradient = True
        show([Shown(y)] * 70)
        show(["end"])
        return []

    arrays = [np.float32([1, 2, 3]), np.float32([0]), np.float32([])]
    eager = [output_of(lambda array=array: fields(graphc.to_tensor(array))) for array in arrays]
    assert "stop_gradient=False,\n       [2., 4., 6.])****12.00Tensor(shape=[2]" in eager[0]
    model = Model(fields, x=[-1])
    assert [printed(model, x=array) for array in arrays] == eager


def test_order_in_branches_and_loops_which_no_derivative_repeats():
    def build(x):
        x.stop_gradient = False

        def test(y):
            say("t", y)
            return y < 10

        def step(y):
            static.nn.cond(y > 3, lambda: say("big", y), lambda: say("small", y))
            return [y * x]

        def row(carries, rows):
            say("r", carries[0])
            return [carries[0] * x], []

        def branch():
            say("b", x)
            return scan(row, static.nn.while_loop(test, step, [x]), [], length=2)[0][0]

        say("a", x), say("a", x)
        (slope,) = static.gradients(static.nn.cond(x > 0, branch, lambda: x), x)
        say("slope", slope)
        say("curve", static.gradients(slope, x)[0])
        return []

    model = Model(build, x=[])
    assert printed(model, x=np.float32(3)) == "a3 a3 b3 t3 small3 t9 big9 t27 r27 r81 slope405 curve540 "


@pytest.fixture
def counting():
    def build(ids):
        count = parameter(1)
        say("old", count)
        graphc.assign(count + 1, count)
        say("new", count)
        say("item", graphc.gather(count, ids))
        return []

    return Model(build, ids=([1], "int64"))


def test_a_run_that_fails_in_or_after_a_call_changes_nothing(counting):
    def write(text):
        if text.startswith("item"):
            fail()

    assert printed(counting, ids=np.int64([0])) == "old1 new2 item2 "
    before = counting.state()
    for fail, error in [(lambda: 1 / 0, ZeroDivisionError), (lambda: signal.raise_signal(2), KeyboardInterrupt)]:  # noqa: B007
        with redirect_stdout(SimpleNamespace(write=write)), pytest.raises(error):
            counting(ids=np.int64([0]))
    with redirect_stdout(io.StringIO()) as stream, pytest.raises(IndexError):
        counting(ids=np.int64([5]))
    assert stream.getvalue() == "old2 new3 " and counting.state() == before
    with redirect_stdout(None):
        counting(ids=np.int64([0]))


def test_debugging_tools_print_nothing_of_their_own(counting):
    feed = {"ids": np.int64([0])}
    compiled = counting.executor.compile(counting.main, feed, scope=counting.scope)
    assert output_of(lambda: (compiled.profile(2), compiled.to_html(), counting.main.to_dot())) == ""
    with graphc.debug.find_nans():
        assert output_of(lambda: counting(**feed)) == "old1 new2 item2 "


def test_threads_call_from_loops_that_have_released_the_gil():
    def build(x):
        return static.nn.while_loop(lambda i: i < x + 50, lambda i: [say("", i) or i + 1], [x])

    model, texts = Model(build, x=[]), []
    with redirect_stdout(SimpleNamespace(write=texts.append)):
        threads = [threading.Thread(target=model, kwargs={"x": np.float32(50 * k)}) for k in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sorted(map(int, texts)) == list(range(150))


def test_held_output_is_the_threads_own_and_is_dropped_on_an_error(capsys):
    with held_output():
        show(["a"])
        with pytest.raises(KeyError), held_output():
            show(["lost"])
            raise KeyError
        with held_output():
            show(["b"])
        (other := threading.Thread(target=show, args=[["other"]])).start(), other.join()
        assert capsys.readouterr().out == "other"
    assert capsys.readouterr().out == "ab"


def test_text_and_the_cache_keep_a_call(monkeypatch):
    def build(x):
        show([AWKWARD * 20, Shown(x, True, "r", "5")])
        return []

    model, expected = Model(build, x=[]), AWKWARD * 20 + "2.0  "
    assert printed(model, x=np.float32(2)) == expected
    assert "%s" not in model.executor.compile(model.main).llvm
    monkeypatch.setattr(stages, "lower_source", None)
    model.main = ir.parse(model.main.to_text())
    assert printed(model, x=np.float32(2)) == expected


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('function="eval", arguments=["1"]', "only the functions print"),
        ('function="print", arguments=[""]', "takes 5 arguments"),
        ('function="print", arguments=["",1,"","",""]', "a list of strings"),
        ('function="print", arguments=["","__class__","","",""]', "shown as one of"),
        ('function="print", arguments=["","number","a","",""]', "a conversion is"),
        *(
            (f'function="print", arguments=["","number","","{spec}",""]', "over 4096")
            for spec in ("99999999999", ".5000f", "\u0669" * 11, "9" * 5000)
        ),
    ],
    ids=lambda text: ascii(text[-20:]),
)
def test_text_cannot_ask_for_other_code_or_for_all_memory(attributes, message):
    with pytest.raises(ir.ParseError, match=message):
        ir.parse(f"program(%x: f32[]):\n  host_call(%x, {attributes})")


def test_a_call_adds_no_feed_to_an_export_or_to_a_starting_value(tmp_path):
    def build(x, label):
        y = static.Print(x * parameter(1), print_tensor_name=False)
        static.Print(label * 1)
        static.nn.cond(label.sum() > 0, lambda: say("positive", label.sum()), lambda: None)
        graphc.nn.Layer().register_buffer("start", graphc.ones([2]) * 2)
        graphc.optimizer.SGD(0.1).minimize((y - label).sum())
        return [x, y]

    model = Model(build, x=[-1], label=[-1])
    with static.scope_guard(model.scope):
        static.save_inference_model(tmp_path / "m", *model.fetches, None)
    program, feeds, fetches = static.load_inference_model(tmp_path / "m", None)
    text = output_of(lambda: static.Executor().run(program, {"x": ones(2)}, fetches))
    assert feeds == ["x"] and text.count("data") == 1 and "data: [1 1]" in text


def test_print_shows_a_value_and_its_gradient_at_each_step():
    def build(x):
        x.stop_gradient = False
        y = static.Print(x, message="input", summarize=3)
        brief = dict.fromkeys(["print_tensor_" + key for key in ("name", "type", "shape", "layout", "lod")], False)

        def step(i, y):
            return [i + 1, 2 * static.Print(y, summarize=-1, print_phase="backward", **brief)]

        _, y = static.nn.while_loop(lambda i, y: i < 2, step, [graphc.zeros([], "int64"), y])
        return static.gradients(y, x)

    def block(name, data):
        entries = ["message: input", "lod: {}", "place: Place(cpu)", "shape: [2, 2]", "layout: NCHW", "dtype: float32"]
        return "\n  - ".join([f"Variable: {name}", *entries, f"data: [{data}]\n"])

    steps = "".join(f"  - place: Place(cpu)\n  - data: [{k} {k} {k} {k}]\n" for k in (2, 4))
    text = printed(Model(build, x=[-1, 2]), x=np.float32([[0.5, 1], [2, 3]]))
    assert text == block("x", "0.5 1 2") + steps + block("x@GRAD", "4 4 4")


@pytest.mark.parametrize("option", [{"first_n": "2"}, {"summarize": -2}, {"print_phase": "never"}, {"message": 3}])
def test_print_refuses_what_it_does_not_do(option):
    with pytest.raises(graphc.GraphcError, match=next(iter(option))):
        static.Print(graphc.ones([1]), **option)


def test_each_print_counts_its_own_first_times():
    def build(x):
        for _ in range(2):
            static.Print(x, first_n=2, print_tensor_name=False)
        return x

    model = Model(build, x=[1])
    assert [output_of(lambda: model(x=ones(1))).count("data") for _ in range(3)] == [2, 2, 0]
    assert ir.parse(model.main.to_text()).to_text() == model.main.to_text()
