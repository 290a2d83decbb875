"""What code that checks an op leans on."""

import copy
import os
import pickle

import numpy as np
import pytest

import graphc
from graphc import nn, static


def test_a_bad_argument_does_not_pass_for_a_failed_assertion():
    for call in (lambda: graphc.ones([2]).reshape([3]), lambda: graphc.signal.stft(graphc.ones([9]), 4, hop_length=0)):
        with pytest.raises(ValueError, match="test_checking") as caught:
            call()
        assert not isinstance(caught.value, AssertionError)


def test_a_copy_of_a_layer_starts_without_gradients():
    layer = nn.Linear(2, 1)
    layer(graphc.ones([1, 2])).backward()
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert twin.weight.grad is None
        twin(graphc.ones([1, 2])).backward()
        assert twin.weight.grad.tolist() == layer.weight.grad.tolist() == [[1], [1]]


def test_gradients_in_a_clone_by_paddles_helpers():
    from graphc.autograd.backward_utils import ValueDict

    graphc.enable_static()
    x, stopped = static.data("x", [3]), static.data("stopped", [3])
    y = graphc.lerp(x, stopped, 0.25)
    twice = y.exp()
    x.stop_gradient = y.stop_gradient = twice.stop_gradient = False
    clone, pairs = graphc.base.libpaddle.pir.clone_program(static.default_main_program())
    (within := ValueDict()).update(zip(*pairs, strict=True))
    assert within[x].get_defining_op().attrs()["name"] == "x" and not within[x].is_same(x)
    with static.program_guard(clone):
        found = graphc.autograd.ir_backward.grad(within[y], within[x])
    feed = {"x": np.ones(3, "float32"), "stopped": np.ones(3, "float32")}
    assert static.Executor().run(clone, feed, found)[0].tolist() == [0.75] * 3


def test_a_program_without_parameters_has_the_gradients_of_its_placeholders():
    graphc.enable_static()
    x = static.data("x", [2])
    x.stop_gradient = False
    loss = (x * x * static.data("scale", [])).sum()
    ((source, gradient),) = static.append_backward(loss)
    assert source.is_same(x) and graphc.optimizer.SGD(0.1).minimize(loss)[1] == []
    feed = {"x": np.float32([1, 2]), "scale": np.float32(3)}
    assert static.Executor().run(feed=feed, fetch_list=[gradient])[0].tolist() == [6, 12]


def test_guards_and_decorators(monkeypatch):
    from graphc.base.wrapped_decorator import wrap_decorator
    from graphc.utils.environments import BooleanEnvironmentVariable, EnvironmentVariableGuard

    monkeypatch.setenv("A_SWITCH", "off")
    switch = BooleanEnvironmentVariable("A_SWITCH", True)
    with EnvironmentVariableGuard(switch, True), graphc.base.framework._dygraph_guard(None):
        assert os.environ["A_SWITCH"] == "true" and not graphc.in_dynamic_mode()
    assert not switch.get() and graphc.in_dynamic_mode()
    doubled = wrap_decorator(lambda function: lambda x: 2 * function(x))(abs)
    assert (doubled(-2), doubled.__name__) == (4, "abs")


def test_older_spellings():
    x = graphc.arange(24.0).reshape([2, 3, 4])
    axes = [graphc.to_tensor([1, 2]), graphc.to_tensor([1, 2])]
    assert graphc.tensordot(x, x, axes).tolist() == np.tensordot(x.numpy(), x.numpy(), [[1, 2]] * 2).tolist()
    assert graphc.linspace(0, 1, 0.5 * 6).tolist() == [0, 0.5, 1] and x.__div__(2).max() == 11.5
    assert graphc.tensor.math.nanmean is graphc.nanmean and nn.quant.reshape()(x, [-1]).shape == [24]
    assert graphc.tensor.random.gaussian([3], 2.0, 0.0, dtype="float64").tolist() == [2, 2, 2]


def test_composed_readers():
    reader = graphc.reader.compose(lambda: [1, 2], lambda: [(3, 4), (5, 6), (7, 8)], check_alignment=False)
    assert list(reader()) == [(1, 3, 4), (2, 5, 6)]
    with pytest.raises(graphc.reader.ComposeNotAligned):
        list(graphc.reader.compose(lambda: [1], lambda: [2, 3])())


def test_a_static_loader_refuses_to_list_batches_for_several_places():
    graphc.enable_static()
    with pytest.raises(NotImplementedError, match="one place, not on 2"):
        graphc.io.DataLoader([1, 2], places=[graphc.CPUPlace()] * 2)


def test_a_retained_gradient_has_passed_the_earlier_hooks_alone():
    leaf = graphc.to_tensor(1.0, stop_gradient=False)
    x = leaf * 1
    x.register_hook(lambda gradient: gradient * 2)
    x.retain_grads()
    x.register_hook(lambda gradient: gradient * 3)
    x.backward()
    assert (x.grad, leaf.grad) == (2, 6)


def test_a_change_of_ir_is_static_mode_with_new_programs():
    outer = static.default_main_program()
    with graphc.pir_utils.IrGuard():
        assert static.data("x", [1]).shape == [1] and static.default_main_program() is not outer
    assert graphc.in_dynamic_mode() and static.default_main_program() is outer


def test_an_assertion_prints_and_ends_a_run_that_fetches_nothing(capsys):
    graphc.enable_static()
    x = static.data("x", [2])
    static.nn.control_flow.Assert(x.sum() > 0, [x])
    static.Executor().run(feed={"x": np.float32([1, 2])})
    assert capsys.readouterr().out == ""
    with pytest.raises(ValueError, match=r"(?s)the assertion is false.*test_checking\.py"):
        static.Executor().run(feed={"x": np.float32([1, -7])})
    assert "-7" in capsys.readouterr().out
