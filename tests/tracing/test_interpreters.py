import gc
import weakref

import numpy as np

import graphc
from graphc.graph.nodes import Literal, Value
from graphc.nn import functional as F
from graphc.tracing.eager import NumpyInterpreter
from graphc.tracing.mode import using
from graphc.tracing.tape import EagerValue, TapeEntry


class Logging(NumpyInterpreter):
    def __init__(self):
        self.seen = []

    def bind(self, kind, operands, attrs, blocks=()):
        self.seen.append(kind.name)
        return super().bind(kind, operands, attrs, blocks)


def test_the_current_interpreter_gets_every_op():
    x, interpreter = graphc.to_tensor([0.0, 1.0], stop_gradient=False), Logging()
    with using(interpreter=interpreter):
        y = F.sigmoid(x * 2)
        assert graphc.in_dynamic_mode()
        assert interpreter.seen == ["mul", "sigmoid", "neg", "exp", "add", "div"]
        y.backward()
    assert interpreter.seen.count("mul") > 1
    np.testing.assert_allclose(x.grad, 2 * y.numpy() * (1 - y.numpy()))


def test_a_graph_holds_nothing_of_eager_tensors():
    scale = graphc.to_tensor(3.0, stop_gradient=False) * 2
    assert isinstance(scale.value, EagerValue) and isinstance(scale.value.producer, TapeEntry)
    graphc.enable_static()
    x, number = (graphc.static.data("x", [2]) * scale).value.producer.inputs
    assert (type(x), type(number)) == (Value, Literal) and number.array == 6 and number.producer is None


def test_a_dropped_tape_is_freed_without_the_collector():
    gc.disable()
    try:
        hidden = graphc.to_tensor([1.0, 2.0], stop_gradient=False).exp()
        y, saved = hidden.sum(), weakref.ref(hidden.array)
        del hidden
        assert saved() is not None
        del y
        assert saved() is None
    finally:
        gc.enable()
