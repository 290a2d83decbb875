"""Kernels name what they compute, and a stage's diff has only what changed."""

import numpy as np
import pytest

import graphc
from graphc import nn, static
from graphc.debug.diffs import graph_diff, plan_diff
from graphc.nn import functional as F

pytestmark = pytest.mark.usefixtures("static_mode")


def changed(diff):
    return [text for kind, text in diff if kind in ("added", "removed")]


def test_packing_partial_sums_and_derivatives_are_called_so():
    layer, x = nn.Linear(64, 100), static.data("x", [4096, 64])
    gradients = static.gradients(F.softmax(layer(x)).square().sum(), layer.parameters())
    kernels = static.Executor().compile(fetch_list=gradients).kernels
    summaries = [kernel.summary for kernel in kernels]
    assert summaries[0] == "pack(matmul)" and "parts(add)" in summaries and "grad(matmul)" in " ".join(summaries)
    assert kernels[0].scope == layer.full_name()


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda x: graphc.arange(99), "arange"),
        (lambda x: graphc.arange(9), "arange"),
        (lambda x: x.tile([3]), "tile"),
        (lambda x: graphc.full([99], 2.0), "broadcast"),
        (lambda x: graphc.full([], 2.0) * 3, "mul"),
        (lambda x: F.scaled_dot_product_attention(*[x.reshape([1, -1, 1, 4])] * 3), "attention("),
    ],
)
def test_every_kernel_has_an_op_and_a_line(make, name):
    kernels = static.Executor().compile(fetch_list=[make(static.data("x", [-1]))]).kernels
    assert any(name in kernel.summary for kernel in kernels)
    assert all(kernel.where.startswith("test_labels.py:") for kernel in kernels)


def test_the_profiler_sums_by_scope():
    with static.name_scope("model"):
        y = nn.Linear(64, 64)(nn.Linear(64, 64)(static.data("x", [64, 64])))
    (executor := static.Executor()).run(static.default_startup_program())
    profile = executor.compile(feed={"x": np.ones((64, 64), "float32")}, fetch_list=[y]).profile(1)
    assert len(profile.by_scope()) == 2 and "model/linear" in str(profile)
    assert profile.by_scope(1) == {"model": pytest.approx(sum(row.seconds for row in profile.rows))}


def test_swapped_operands_show_and_nothing_after_them_does():
    x = static.data("x", [2])
    y = x.exp() - x.sin()
    for _ in range(600):
        y = y.tanh() + x
    before = static.default_main_program()
    after = graphc.passes.rewrite(before, lambda op, inputs: op.emit(*inputs[::-1]) if op.name == "sub" else None)
    diff = graph_diff(before, after)
    assert changed(diff) == ["-   %2: f32[2] = sub(%0, %1)", "+   %2: f32[2] = sub(%1, %0)"]
    assert diff[-1] == ("skipped", "  ⋯ 1197 unchanged")


@pytest.mark.thorough
def test_grouping_nests_adds_only_headings_where_nothing_merges():
    x = static.data("x", [8, 8])
    for _ in range(300):
        x = x.sort().T.exp()
    stages = static.Executor().compile(fetch_list=[x]).stages
    lines = changed(plan_diff(stages["hoist_invariants"], stages["group_nests"]))
    assert lines and all(line.startswith("+   kernel k") for line in lines)
