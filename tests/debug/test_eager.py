"""The profiler and the NaN finder on eager code, on NumPy and on native kernels."""

import json
import os
import subprocess
import sys

import pytest
from fuzz.eager import eager_policy

import graphc
from graphc import debug, nn


@pytest.fixture(params=["numpy", "native"], autouse=True)
def policy(request, fresh_defaults):
    with eager_policy(request.param):
        yield request.param


def here(offset):
    return f"test_eager.py:{sys._getframe(1).f_lineno + offset}"


def test_the_profile_has_ops_gradients_and_steps_by_line(policy, tmp_path):
    layer, x = nn.Linear(8, 8), graphc.ones([4, 8])
    optimizer, line = graphc.optimizer.SGD(0.1, layer.parameters()), here(3)
    with debug.profile() as profile:
        for _ in range(3):
            layer(x * 2.0).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    layer(x)
    rows = {row.name: row for row in profile.rows}
    assert rows.keys() == {"mul", "linear", "reduce", "gradient of linear, reduce", "SGD.step"}
    assert all((row.calls, row.native_calls) == (3, 3 * (policy == "native")) for row in rows.values())
    assert rows["linear"].where == rows["gradient of linear, reduce"].where == line and line in repr(profile)
    assert sum(row.share for row in rows.values()) == pytest.approx(1)
    profile.save_trace(tmp_path / "trace.json")
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 15


def test_a_nan_is_reported_by_the_call_that_makes_it():
    x = graphc.to_tensor([1.0, -1.0])
    with debug.find_nans():
        with pytest.raises(debug.NonFiniteError, match=f"(?s)log: the op log made NaN in 1 of 2.*{here(1)}"):
            x.log()
        with pytest.raises(debug.NonFiniteError, match="the op div made an infinity"):
            x / 0.0
        with pytest.raises(debug.NonFiniteError, match="the op exp was given NaN"):
            graphc.to_tensor([float("nan")]).exp()
    assert x.log().isnan().tolist() == [False, True]


def test_what_was_written_down_is_no_fault():
    x = graphc.to_tensor([[1.0, -1.0]], stop_gradient=False)
    with debug.find_nans():
        nn.functional.softmax(x + graphc.to_tensor([0, float("-inf")])).square().sum().backward()
        assert graphc.where(x > 0, x, float("nan")).exp().isnan().tolist() == [[False, True]]


def test_a_gradient_is_reported_at_the_line_of_its_op():
    x = graphc.to_tensor([0.0, 4.0], stop_gradient=False)
    with debug.find_nans():
        root, line = x.sqrt(), here(0)
        with pytest.raises(debug.NonFiniteError, match=f"(?s)gradient of sqrt made an infinity.*{line}"):
            (root * 2).sum().backward()
    assert x.grad is None


def test_a_step_that_is_reported_changes_nothing():
    layer = nn.Linear(2, 2)
    optimizer, before = graphc.optimizer.SGD(1e30, layer.parameters()), layer.weight.tolist()
    layer.weight.grad, layer.bias.grad = graphc.ones([2, 2]), graphc.full([2], 1e30)
    with debug.find_nans(), pytest.raises(debug.NonFiniteError, match="step: the op sgd_update made an infinity"):
        optimizer.step()
    assert layer.weight.tolist() == before


def test_the_variable_switches_the_finder_on_for_a_script():
    command = [sys.executable, "-c", "import graphc; graphc.zeros([2]).log()"]
    run = subprocess.run(command, env=os.environ | {"GRAPHC_FIND_NANS": "1"}, capture_output=True, text=True)
    assert "NonFiniteError: log: the op log made an infinity" in run.stderr
