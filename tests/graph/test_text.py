import pickle
import sys

import numpy as np
import pytest
from graph.samples import SAMPLES, built, feed_for, training

import graphc
from graphc import ir, static
from graphc.graph.text.printer import fingerprint, print_graph

SMALL = """\
program:
  %x: f32[n0,3] = data()
  %0: f32[3,n0] = transpose(%x, perm=[1,0])
  %1: f32[3*n0] = reshape(%0)
  %2: f32[3*n0] = mul(%1, 0.1:f32)
  return %2"""


def run(main, startup, names, steps=1):
    graphc.seed(1)
    executor, scope = static.Executor(), static.Scope()
    executor.run(startup, scope=scope)
    return [out.tobytes() for _ in range(steps) for out in executor.run(main, feed_for(main), names, scope=scope)]


@pytest.mark.parametrize("sample", SAMPLES)
def test_parsed_program_prints_the_same_and_runs_to_the_same_bits(sample):
    main, startup, outputs = built(sample)
    parsed, names = ir.parse(main.to_text()), [output.name for output in outputs]
    assert parsed.to_text() == main.to_text()
    assert str(ir.parse(str(main))) == str(main) == str(built(sample)[0])
    assert max(map(len, str(main).splitlines())) <= 120
    assert run(parsed, ir.parse(startup.to_text()), names, 3) == run(main, startup, names, 3)
    assert str(parsed.clone(for_test=True)) == str(main.clone(for_test=True))
    assert [value.stop_gradient for value in parsed.block.values()] == [v.stop_gradient for v in main.block.values()]


def test_parsed_program_can_be_extended_and_trained():
    main, startup, loss = built(lambda: (graphc.nn.Linear(4, 1)(static.data("x", [-1, 4])) ** 2).mean())
    parsed, more = ir.parse(str(main)), static.Program()
    graphc.enable_static()
    with static.program_guard(parsed, more):
        assert static.data("other", [-1]).sizes[0] != parsed.find("x").type.shape[0]
        graphc.optimizer.SGD(0.1).minimize(graphc.Tensor(parsed.find(loss.name)))
    executor = static.Executor()
    executor.run(startup)
    executor.run(more)
    losses = [executor.run(parsed, feed_for(parsed), [loss.name])[0] for _ in range(20)]
    assert losses[-1] < losses[0] / 4


@pytest.mark.parametrize("count", [0, 1, 64, 65])
@pytest.mark.parametrize("dtype", graphc.dtype)
def test_constants_keep_every_bit(dtype, count):
    data = np.random.default_rng(count).integers(0, 2 if dtype.kind == "b" else 256, count * dtype.itemsize, np.uint8)
    array = data.view(dtype.numpy)
    if dtype.is_inexact and count > 8:
        array[:5] = [np.nan, -np.nan, -0.0, np.inf, -np.inf]
        array[5:6].view(np.uint8)[:] = 255  # A NaN with a payload.
    main, _, _ = built(lambda: graphc.tracing.bind.read(graphc.tracing.core.constant(array)))
    parsed = ir.parse(main.to_text()).block.ops[0].attrs["value"]
    assert (parsed.dtype, parsed.shape, parsed.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_large_constant_is_summarised_and_refused_by_name():
    main, _, _ = built(
        lambda: static.data("x", [1000]) + graphc.tracing.core.constant(np.arange(1000, dtype="float32"))
    )
    assert len(str(main)) < 200
    with pytest.raises(ir.ParseError, match=r"the constant %0 is summarised.*to_text"):
        ir.parse(str(main))


@pytest.mark.parametrize("name", ["", "0", "return", 'a "b", \\ = #c\n', "é€😀\u2028\0", "\udc80", "x, " * 70])
def test_any_name_comes_back(name):
    main, _, _ = built(lambda: -static.data(name, [2]))
    parsed = ir.parse(main.to_text().encode().decode())
    assert parsed.find(name).producer.attrs["name"] == name
    assert str(parsed) == str(main)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n") + "\r\n",
        lambda text: "\ufeff" + text.replace("\n", "\r"),
        lambda text: text.replace("  ", "\t").replace(",", " ,\t"),
        lambda text: "# notes\n\ngraphc 1\n" + text.replace("\n", '  # a "comment\n\n'),
        lambda text: text.replace("(%x, ", "(\n%x,\n").replace("0])", "0]\n)"),
        lambda text: text.replace(":\n  %x: f32[n0,3] = data()", "(%x: f32[n0,3]):"),
        lambda text: text.replace("reshape(%0)", "reshape(%0, shape=[n0*2+n0])"),
    ],
)
def test_hand_edited_text_parses(edit):
    assert str(ir.parse(edit(SMALL))) == SMALL


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("program", "graphc 3\nprogram", "1:8: this is a newer format"),
        ("program", "def f()", "1:1: expected 'program', but found 'def'"),
        ("f32[n0,3]", "float[n0,3]", "2:7: expected a dtype"),
        ("[1,0])", "[1,0]", "3:43: expected ',' or ')', but found the end of the line"),
        ("transpose", "__import__", "3:19: expected the name of an op"),
        ("(%0)", "(%2)", "4:27: expected a value that is defined earlier in this block, but found %2"),
        ("%1:", "%0:", "4:3: expected a new name"),
        ("0.1:f32", "0.1", "5:30: expected ':' and the number's dtype"),
        ("0.1:f32", "300:u8", "5:27: expected a value of dtype u8"),
        ("0.1:f32", "0.1:f64", "5:3: mul: the operands are float32 and float64"),
        ("f32[3,n0]", "f32[n0,3]", "3:3: transpose: expected it to give f32[3,n0]"),
        ("data()", "pooled(index=0)", "2:19: a pooled op"),
        ("[1,0]", "[" * 5000, "brackets are nested more than 100 deep"),
        ("[1,0]", "9" * 5000, "at most 100 digits"),
    ],
)
def test_errors_say_where_and_what(old, new, message):
    with pytest.raises(ir.ParseError) as caught:
        ir.parse(SMALL.replace(old, new, 1), filename="model.ir")
    assert str(caught.value).startswith("model.ir:")
    assert message in str(pickle.loads(pickle.dumps(caught.value)))


def test_fingerprint_ignores_names_printing_and_the_learning_rate():
    first, second = built(training)[0], built(training)[0]
    str(second)
    second.set_name(second.block.ops[-1].results[0], "renamed")
    second.supplied = dict.fromkeys(second.supplied, lambda: 123.0)
    assert fingerprint(first) == fingerprint(second) != fingerprint(first.clone(for_test=True))
    assert print_graph(ir.parse(SMALL.replace("%1", "%flat")), renumber=True) == SMALL


def test_work_grows_linearly():
    def calls(count):
        lines = [f"%{k + 1}: f32[n0] = add(%{k}, {k}.5:f32)" for k in range(count)]
        text, events = "\n".join(["program(%0: f32[n0]):", *lines]), []
        sys.setprofile(lambda *event: events.append(None))
        try:
            str(ir.parse(text))
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(2000) < 12 * calls(200)


def test_graph_views():
    program = ir.parse(SMALL.replace("%x", r'%"a\"];\\N&lt;"'))
    graph = program.to_networkx()
    assert [op for _, op in graph.nodes(data="op")] == ["data", "transpose", "reshape", "mul"]
    assert list(graph.edges(data="name")) == [(0, 1, 'a"];\\N&lt;'), (1, 2, "0"), (2, 3, "1")]
    assert r'op0 [label="data\n%\"a\\\"];\\\\N&amp;lt;\": f32[n0,3]"];' in program.to_dot()
    branching = built(SAMPLES[1])[0]
    assert branching.to_dot().count("->") == branching.to_networkx().number_of_edges()
