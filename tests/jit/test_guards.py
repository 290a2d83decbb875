"""A change in anything that a trace has read takes effect."""

import collections
import dataclasses
import enum
import functools
import logging
import math
import random
import runpy
import subprocess
import sys
import time
import types

import numpy as np
import pytest
from observing import counted_traces, same_as_eager, tensor, with_gradient

import graphc
from graphc import nn, static
from graphc.jit import to_static
from graphc.jit.python.source import definition_of
from graphc.nn import functional as F

SCALE = 2.0
X = tensor(1, -2, 3)


class Settings(dict):
    def __getattr__(self, name):
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class Kind(enum.Enum):
    SUM = 1
    MAX = 2


@dataclasses.dataclass
class Options:
    rate: float = 0.5
    steps: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.double = self.rate * 2


class Slotted:
    __slots__ = ("rate",)


def scaled(x, extra=[1.0]):  # noqa: B006
    return x * SCALE + extra[0]


@same_as_eager
def test_globals_closures_and_defaults(compile):
    global SCALE
    shift, SCALE = 1, 2.0
    scaled.__defaults__[0][0] = 1.0
    function = compile(lambda x: scaled(x) + shift)
    yield function(X)
    SCALE = 3.0
    yield function(X)
    shift = tensor(1, 2, 3)
    yield function(X)
    scaled.__defaults__[0][0] = -0.0
    yield function(X)


@same_as_eager
def test_objects_and_containers(compile):
    plain, settings, slotted, array = (
        types.SimpleNamespace(rate=1.0),
        Settings(rate=1.0),
        Slotted(),
        np.ones(3, "float32"),
    )
    slotted.rate, options, names, table = 1.0, Options(), {"a"}, {"kind": Kind.SUM, "sizes": [(1, [2])]}

    @compile
    def function(x):
        y = x * plain.rate * settings.rate * getattr(settings, "more", 1) * slotted.rate * options.double
        y = y + graphc.to_tensor(array) + ("b" in names) + table["sizes"][0][1][0] + len(options.steps)
        return y.sum() if table["kind"] is Kind.SUM else y.max()

    changes = [
        lambda: None,
        lambda: setattr(plain, "rate", 2.0),
        lambda: settings.update(rate=3.0),
        lambda: settings.update(more=5),
        lambda: setattr(slotted, "rate", 7),
        lambda: options.steps.append(1),
        lambda: array.fill(4),
        lambda: names.add("b"),
        lambda: table["sizes"][0][1].insert(0, 9),
        lambda: table.update(kind=Kind.MAX),
    ]
    for change in changes:
        change()
        yield function(X)


@same_as_eager
def test_classes_properties_and_methods(compile):
    class Base(nn.Layer):
        factor = 2

        def forward(self, x):
            return x * self.factor

    class Derived(Base):
        __private = 1

        @property
        def shift(self):
            return self.__private

        @staticmethod
        def act(x):
            return x.tanh()

        def forward(self, x):
            return self.act(super().forward(x)) + self.shift

    model = compile(Derived())
    for owner, name, value in [
        (model, "training", True),
        (Base, "factor", 3),
        (Derived, "factor", 4),
        (model, "factor", 0.1),
        (model, "_Derived__private", 5),
        (Derived, "act", staticmethod(graphc.sin)),
        (model, "act", lambda x: -x),
        (Base, "forward", lambda self, x: x),
    ]:
        setattr(owner, name, value)
        yield model(X)


@same_as_eager
def test_settings_members_and_hooks_of_layers(compile):
    model = compile(nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.1), nn.Dropout(0.5)))
    seen, handles = [], []
    for change in [
        lambda: None,
        lambda: setattr(model[1], "negative_slope", 0.9),
        lambda: setattr(model[2], "p", 0.1),
        lambda: handles.append(model[0].register_forward_pre_hook(lambda layer, inputs: inputs[0] * 2)),
        lambda: handles.append(model[1].register_forward_post_hook(lambda layer, inputs, y: seen.append(y))),
        lambda: handles[0].remove(),
        lambda: model.append(nn.Tanh()),
        lambda: setattr(model[0], "bias", None),
        lambda: setattr(model[0].weight, "stop_gradient", True),
        model.eval,
    ]:
        change()
        yield with_gradient(model, 1, -2, 3), model[0].weight.grad, seen


@same_as_eager(traces=1)
def test_equal_new_objects_need_no_new_trace(compile):
    function = compile(lambda x, options, layer, act: act(layer(x)) * options["rates"][0].rate)
    for _ in range(3):
        yield function(X, {"rates": [Options(0.25)]}, nn.Linear(3, 2), lambda y: y * y)


@same_as_eager
def test_which_arguments_are_the_same(compile):
    @compile
    def function(a, b, first, second):
        first.append(a is b)
        a.scale_(2)
        return a + b, len(second)

    x, y, items = tensor(1), tensor(5), []
    yield function(x, y, [], []), x, y
    yield function(x, x, [], []), x
    yield function(x, y, items, items), items


@same_as_eager(falls_back="shares its elements")
def test_arguments_that_share_elements(compile):
    function = compile(lambda a, b: a.scale_(2) + b)
    whole = tensor(1, 2, 3, 4)
    for first, second in [(whole[:2], whole[2:]), (whole[:2], whole[1:3]), (whole[2:], whole[2:].detach())]:
        yield function(first, second), whole


@same_as_eager(traces=2)
def test_a_number_that_keeps_changing_becomes_an_input(compile):
    @compile
    def function(x, step, rate):
        half = (x.astype("bfloat16") * rate).astype("float32")
        return (
            x * math.sqrt(rate) + step,
            x.sum() * rate,
            x.astype("int32") + step,
            half,
            F.pad(x, [0, 1], value=rate),
            step + 1,
        )

    for step in range(12):
        yield function(X, step, 1 / (step + 1))


@same_as_eager(traces=3)
def test_a_test_of_such_a_number_is_guarded_by_its_answer(compile):
    function = compile(lambda x, step: x * step if step % 3 == 0 else -x)
    for step in range(12):
        yield function(X, step)


@same_as_eager(falls_back="compiled 8 times because name changed", traces=9)
def test_what_cannot_be_an_input_stops_compiling(compile):
    function = compile(lambda name: len(name))
    for length in range(20):
        yield function("a" * length)


@same_as_eager(traces=2)
def test_sizes_become_free_and_act_as_ints(compile):
    @compile
    def function(x):
        batch, length, width = x.shape
        y = x.reshape([batch * length, width]) / length**0.5 + graphc.arange(batch * length, dtype="float32")[:, None]
        assert isinstance(length, int) and x.shape == [batch, length, 2] and length >= 2
        return y.reshape([batch, -1])[:, : length // 2] * max(length, 4), graphc.full([len(x)], length), length, x.size

    for batch, length in [(2, 3), (3, 5), (4, 2), (1, 9), (7, 7)]:
        yield function(graphc.rand([batch, length, 2]))


@same_as_eager(traces=4)
def test_a_use_of_a_size_that_needs_its_value_adds_a_guard(compile):
    function = compile(lambda x: (x.squeeze(), ["short", "long"][len(x) > 3]))
    for length in (2, 3, 1, 5, 6, 2, 1):
        yield function(graphc.rand([length, 1]))


@same_as_eager
def test_what_needs_a_fixed_size_gets_one(compile):
    function = compile(lambda x: [part * k for k, part in enumerate(x.unbind())] + [graphc.to_tensor(np.eye(len(x)))])
    for length in (2, 3, 4):
        yield function(graphc.rand([length]))


@same_as_eager
def test_a_memo_holds_eager_tensors(compile):
    @functools.lru_cache
    def noise(size):
        return graphc.rand([size])

    function = compile(lambda x: x + noise(len(x)))
    yield function(X), function(X), function(X[:2]), noise(3)
    noise.cache_clear()
    yield function(X)


@same_as_eager
def test_the_rest_of_python(compile):
    Pair = collections.namedtuple("Pair", "first second")

    class Vector:
        def __init__(self, x):
            self.x = x

        def __add__(self, other):
            return Vector(self.x + other.x)

        def __call__(self, *, by=1):
            return self.x * by

    @graphc.no_grad()
    def frozen(x):
        return x * 2

    def halves(x):
        yield x / 2
        yield from [x / 4]

    @compile
    def function(x, *rest, **named):
        from math import pi

        first, (second, *others) = rest
        groups = collections.defaultdict(list)
        for key, item in sorted(named.items(), key=lambda pair: pair[0], reverse=True):
            groups[key[0]].append(item)
        total = (
            sum(halves(x))
            + functools.reduce(lambda a, b: a * b, map(abs, others))
            + functools.partial(graphc.pow, y=2)(x)
        )
        try:
            total = total + {"a": 1}["b"]
        except KeyError as error:
            total = total + len(error.args) * pi
        finally:
            total = total - (count := len(groups["a"]))
        parts = {f"part{k}": part for k, part in enumerate(graphc.split(total, 3)) if k != 1}
        made = nn.Softmax()(x), Pair(first, second=frozen(x)), Options(rate=x), (Vector(x) + Vector(x))(by=count)
        return made, parts, dict(groups), any(k > 2 for k in others), 0 < second <= 5, "%d-%s" % (count, first)  # noqa: UP031

    yield function(tensor(1, 2, 3, grad=True), "text", [2, -3, 4], ab=X, ac=1, b=None)


@same_as_eager
@pytest.mark.thorough
@pytest.mark.thorough
@pytest.mark.thorough
def test_layers_of_graphc(compile):
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.table, self.lstm = nn.Embedding(9, 4, padding_idx=0), nn.LSTM(4, 2, direction="bidirect")
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8), 1)
            self.rest = nn.LayerDict({"conv": nn.Conv1D(4, 2, 1, data_format="NLC"), "cell": nn.RNN(nn.GRUCell(2, 2))})

        def forward(self, ids):
            y = self.rest["cell"](self.rest["conv"](self.encoder(self.lstm(self.table(ids))[0])))[0]
            return nn.CrossEntropyLoss()(y, ids % 2) + sum(p.square().sum() for p in self.parameters())

    model = compile(Model().eval())
    with graphc.no_grad():
        for shape in [(2, 3), (3, 4)]:
            yield model(graphc.randint(0, 9, shape))


@pytest.mark.parametrize(
    "impure", [random.random, time.time, np.random.rand, iter(range(9)).__next__, lambda: X.numpy()[0]]
)
def test_a_call_that_is_not_known_to_be_pure_runs_eagerly_and_says_so_once(impure):
    calls = []

    def function(x):
        calls.append(None)
        return x * impure()

    compiled = to_static(function)
    with pytest.warns(UserWarning, match="function eagerly") as caught, counted_traces() as count:
        compiled(X), compiled(X), compiled(X)
    assert len(caught) == count.call_count == 1 and len(calls) == 3 and caught[0].filename == __file__
    with pytest.raises((NotImplementedError, TypeError), match=r"test_guards\.py:\d+"):
        to_static(function, full_graph=True)(X)
    with pytest.raises((NotImplementedError, TypeError), match=r"test_guards\.py:\d+"):
        graphc.jit.save(function, "unused", [X])
    assert len(calls) == 3


@same_as_eager(falls_back="handles this error")
def test_a_handler_does_not_hide_what_only_a_trace_raises(compile):
    @compile
    def function(x):
        try:
            return x.tolist()
        except Exception:
            return None

    yield function(X)


def test_the_log_tells_what_changed(caplog):
    model = to_static(nn.Sequential(nn.Dropout(0.5)))
    with caplog.at_level(logging.INFO, "graphc"):
        model(X), model.eval()(X)
    assert "tracing Sequential.forward again, since self.0.training changed" in caplog.text


def test_a_file_that_was_edited_after_its_import_is_not_trusted(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (file := tmp_path / "edited_later.py").write_text(
        "def f(x):\n    return x + 1\ng, h = lambda x: x * 2, lambda x: x * 3\n"
    )
    module = __import__("edited_later")
    file.write_text(file.read_text().replace("x + 1", "x - 1"))
    with pytest.warns(UserWarning, match="has changed since"):
        assert to_static(module.f)(X).tolist() == [2, -1, 4]
    assert [to_static(function, full_graph=True)(X[0]).item() for function in (module.g, module.h)] == [2, 3]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a, b: a - b", "a, b: b - a"),
        ("a, b: a", "b, a: a"),
        ("a, b: b", "b, *a: b"),
        ("a, b: a.sin() - b.cos()", "a, b: a.cos() - b.sin()"),
        ("a, b: a * b + a", "a, b: a + b * a"),
        ("a, b: a.clip(min=b[0])", "a, b: a.clip(max=b[0])"),
    ],
)
def test_functions_of_the_same_words_are_told_apart(first, second, tmp_path):
    (file := tmp_path / "twins.py").write_text(f"f, g = (lambda {first}), (lambda {second})\nh = lambda {first}\n")
    found, operands = runpy.run_path(str(file)), (X, X * 0.5)
    for function in (found["f"], found["g"]):
        assert to_static(function, full_graph=True)(*operands).tolist() == pytest.approx(
            function(*operands).tolist(), abs=1e-6
        )
    file.write_text(f"\nh = lambda {second}\n")
    assert definition_of(found["h"]) is None


def test_code_without_a_file(tmp_path):
    code = "import graphc; print(graphc.jit.to_static(lambda x: x + 1, full_graph=True)(graphc.ones([])).item())"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "2.0\n"
    space = {"nn": nn}
    exec("class Typed(nn.Layer):\n def forward(self, x):\n  self.last = x * 2\n  return self.last", space)
    graphc.jit.save(layer := space["Typed"](), tmp_path / "m", [static.InputSpec([None])])
    assert graphc.jit.load(tmp_path / "m")(X).tolist() == [2, -4, 6] and not hasattr(layer, "last")
