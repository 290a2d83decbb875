"""What is compiled, when, and how much of it is kept."""

import gc
import inspect
import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from fuzz.eager import eager_policy
from harness import assert_close
from runs import forked, memory, peak_bytes

import graphc
from graphc import nn
from graphc.eager import jobs, warming
from graphc.eager.cases import SIZE_ATTRIBUTES
from graphc.eager.observing import OBSERVERS
from graphc.eager.patterns import Pattern
from graphc.eager.warming import BUDGET, Budget, Heat
from graphc.eager.work import Work
from graphc.graph.nodes import OpKind
from graphc.nn import functional as F
from graphc.runtime.execution import blocks
from graphc.tracing.eager import NUMPY

TRAINING = """
import sys, zlib
import graphc
from graphc import nn
from graphc.eager.warming import BUDGET

graphc.seed(0)
BUDGET.credit += float(sys.argv[1])
model = nn.Sequential(nn.Linear(300, 300), nn.GELU())
optimizer = graphc.optimizer.SGD(parameters=model.parameters())
for _ in range(12):
    model(graphc.randn([700, 300])).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
print(zlib.crc32(model[0].weight.numpy()), BUDGET.kernels, "llvmlite" in sys.modules)
"""


def printed(credit, **environment):
    command = [sys.executable, "-c", TRAINING, str(credit)]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=200).split()


def test_a_short_script_does_not_load_the_compiler():
    assert printed(0)[1:] == ["0", "False"]


@pytest.mark.thorough
def test_a_script_repeats_bit_for_bit_whatever_the_cache_and_the_threads(tmp_path):
    first, second = (printed(4.2e8, GRAPHC_CACHE_DIR=str(tmp_path), OMP_NUM_THREADS=count) for count in "13")
    assert first == second and int(first[1]) >= 2


def test_compiling_never_takes_more_than_a_share_of_the_work():
    budget, rng = Budget(), np.random.default_rng(0)
    works = [(Heat(), Work(time=10 ** rng.uniform(4, 7), compiling=rng.uniform(2e7, 2e8))) for _ in range(50)]
    done = spent = 0
    for _ in range(100):
        for heat, work in works:
            done += work.time
            spent += work.compiling * heat.is_due(work, budget)
            assert spent <= 0.3 * done
    assert spent > 0.15 * done


def test_credit_is_kept_for_the_kernel_that_repays_it_soonest():
    budget, order = Budget(), []
    works = {time: (Heat(), Work(time=time, compiling=1e8)) for time in (3e6, 9e6, 6e7)}
    while len(order) < len(works):
        order += [time for time, (heat, work) in works.items() if time not in order and heat.is_due(work, budget)]
    assert order == sorted(works, reverse=True)


def test_norms_of_many_widths_share_their_kernels():
    layers = [nn.BatchNorm2D(width) for width in range(8, 88, 8)]
    images = [graphc.randn([8, layer.weight.shape[0], 24, 24], requires_grad=True) for layer in layers]

    def gradients():
        return [graphc.grad(layer(x), x, x.sin())[0].numpy() for layer, x in zip(layers, images, strict=True)]

    want = gradients()
    BUDGET.credit = 1e11
    for _ in range(3):
        got = gradients()
    assert 0 < BUDGET.kernels <= 4
    for pair in zip(got, want, strict=True):
        assert_close(*pair, 1e-4)


def test_an_op_turns_native_once():
    x, seen = graphc.randn([64, 4096]), []
    BUDGET.credit = 1e10
    for call in range(40):
        seen.append(F.gelu(x).numpy().tobytes())
        if call == 20:
            jobs.JOBS.clear()
    assert BUDGET.kernels == 1 and sum(a != b for a, b in itertools.pairwise(seen)) == 1


def test_a_small_job_that_recurs_is_not_expanded_again(monkeypatch):
    layer, x, labels = nn.Linear(3, 4), graphc.randn([5, 3]), graphc.arange(5) % 4

    def gradient(labels):
        return graphc.grad(F.cross_entropy(F.gelu(layer(x)), labels), layer.weight)[0]

    first, *_ = [gradient(labels) for _ in range(30)]
    with monkeypatch.context() as patch:
        patch.setattr(NUMPY, "bind", None)
        assert_close(gradient(labels).numpy(), first.numpy(), 1e-6)
    with pytest.raises(graphc.GraphcError, match=r"test_warming\.py"):
        gradient(labels + 1)
    assert BUDGET.kernels == 0


def test_the_setting():
    with eager_policy("numpy"):
        BUDGET.credit = 1e12
        for _ in range(5):
            F.gelu(graphc.ones([512, 1024]))
        assert BUDGET.kernels == 0
    with eager_policy("fast"), pytest.raises(ValueError, match="GRAPHC_EAGER must be 'auto', 'numpy' or 'native'"):
        F.gelu(graphc.ones([2]))


def test_a_pattern_has_a_symbol_for_the_sizes_that_change_in_proportion():
    pattern = Pattern([(4, 10, 40, 7, 5), (4, 15, 60, 8, 5)])
    assert pattern.sizes([100, 200]) == [4, 100, 400, 200, 5]
    assert pattern.match((4, 3, 12, 9, 5)) == [3, 9]
    assert pattern.match((4, 3, 13, 9, 5)) is pattern.match((2, 3, 12, 9, 5)) is None


def test_changing_batches_and_lengths_compile_a_bounded_number_of_kernels(native):
    cell, counts = nn.Linear(6, 6), []
    jobs.forget_all()
    for size in range(3, 25):
        state = graphc.ones([size, 6])
        for _ in range(size):
            state = graphc.tanh(cell(state))
        state.sum().backward()
        counts.append(BUDGET.kernels)
    assert counts[1] == counts[-1] <= 16
    assert all(job.run for job in jobs.JOBS.values() if isinstance(job, jobs.Job) and job.is_worth_compiling)


def test_layers_with_other_weights_do_not_free_each_others_sizes(native):
    layers = {width: nn.Linear(width, width) for width in (8, 16)}
    jobs.forget_all()
    for width, layer in layers.items():
        layer(graphc.ones([4, width]))
    assert [kernel.pattern.typical for f in jobs._compiled.values() for kernel in f.kernels] == [[], []]


def test_sizes_that_a_kernel_assumed_otherwise_get_their_own(native):
    for first, second in [(2, 3), (4, 5), (6, 7), (3, 3)]:
        x = graphc.concat([graphc.ones([first]), graphc.zeros([second])])
        assert x.reshape([-1, 1]).sum().item() == first
    long = graphc.ones([1 << 21, 2])
    for rows in (8, 9, 1 << 21):
        assert_close((long[:rows].T @ long[:rows]).numpy(), np.full((2, 2), rows, "float32"))


def observed(function):
    events = []
    OBSERVERS.append(SimpleNamespace(sees_each_op=False, note=events.append))
    try:
        function()
    finally:
        OBSERVERS.pop()
    return events


def test_changing_sizes_on_both_sides_of_an_assumption_stay_native(native):
    """A scatter of over 2**17 updates has a more accurate form."""

    def sums():
        for count in (*range(50, 55), *range(140_000, 140_012), 77):
            index = np.arange(count) % 20_000
            y = graphc.index_add(graphc.zeros([20_000]), graphc.to_tensor(index), 0, graphc.ones([count]))
            np.testing.assert_array_equal(y, np.bincount(index, minlength=20_000))

    assert [event.is_native for event in observed(sums) if event.name == "index_update"] == [True] * 18


def test_a_sparse_table_that_is_looked_up_at_each_step_has_native_gradients(native):
    table, layer, state = nn.Embedding(50, 4, sparse=True), nn.Linear(4, 4, bias_attr=False), graphc.zeros([2, 4])
    layer.weight.set_value(2 * np.eye(4))
    for step in range(3):
        state = layer(state + table(graphc.to_tensor([step, 7])))
    assert all(event.is_native for event in observed(state.sum().backward) if "embedding" in event.name)
    assert table.weight.grad.numpy()[[0, 1, 2, 3, 7], 0].tolist() == [8, 4, 2, 0, 14]


def test_each_large_gather_ends_a_stretch():
    x = graphc.randn([600, 600]).requires_grad_()
    y = sum(graphc.index_select(x * 2, graphc.arange(count), 1).tanh().sum() for count in (300, 400))
    assert sum("index_select" in event.name for event in observed(y.backward)) == 2


def test_the_attributes_that_a_kernel_frees_are_sizes_in_every_op():
    graphc.ir._find_op("batched")  # It loads all composites.
    for kind in OpKind.by_name.values():
        for name, parameter in inspect.signature(getattr(kind, "function", None) or kind.type_rule).parameters.items():
            if name in SIZE_ATTRIBUTES and parameter.kind is parameter.KEYWORD_ONLY:
                assert "Size" in parameter.annotation or "Shape" in parameter.annotation, (kind, name)


@pytest.mark.thorough
def test_the_caches_are_bounded_and_keep_their_kernels(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_JOBS", 32)
    monkeypatch.setattr(jobs, "MAX_FAMILIES", 16)
    monkeypatch.setattr(warming.BUDGET, "credit", 1e10)
    large = graphc.ones([512, 1024])
    for _ in range(3):
        F.gelu(large)

    def churn(start):
        for size in range(start, start + 200):
            x = graphc.ones([size], requires_grad=True)
            F.leaky_relu(x, 1 / size).sum().backward()
        gc.collect()
        return len(gc.get_objects())

    churn(2), churn(202), churn(402)
    assert churn(602) > churn(802) - 200
    F.gelu(large)
    assert len(jobs.JOBS) <= 32 and len(jobs._cold) <= 16 and BUDGET.kernels == 1
    assert any(getattr(job, "run", None) for job in jobs.JOBS.values())


def test_large_results_share_memory_once_they_are_dropped(native):
    blocks._heaps.clear()
    kept = F.relu(graphc.ones([300, 1024]))
    view = kept.array[5:].T
    del kept
    for rows in np.random.default_rng(0).integers(100, 1000, 50):
        F.relu(F.relu(graphc.full([rows, 1024], 2.0)))
    assert (view == 1).all() and blocks.pooled_bytes() <= 4 * 1024 * (300 + 3 * 1000)


def test_in_place_ops_write_in_place_unless_the_old_values_are_needed():
    x, y = graphc.ones([512, 512]), graphc.full([512], 2.0)
    view, weight = x[1], graphc.ones([512], requires_grad=True)
    x.add_(y)
    assert peak_bytes(lambda: x.multiply_(y).subtract_(2).divide_(y).add_(x[0].clone())) < 50_000
    product = (x * weight).sum()
    x.add_(x.T)
    product.backward()
    assert weight.grad.tolist() == [4 * 512] * 512 and view.tolist() == [8] * 512
    x.multiply_(weight)
    assert not x.stop_gradient


def test_a_native_step_writes_in_place(native):
    weight = graphc.create_parameter([512, 512], "float32")
    optimizer, weight.grad = graphc.optimizer.Adam(parameters=[weight]), graphc.randn([512, 512])
    optimizer.step()
    assert peak_bytes(optimizer.step) < 50_000


def test_the_ranks_of_a_job_compile_the_same_step_whatever_else_they_did():
    def first_native_step(credit):
        jobs.forget_all()
        BUDGET.credit, weight = credit, graphc.create_parameter([1 << 21], "float32", is_bias=True)
        optimizer, weight.grad = graphc.optimizer.Adam(parameters=[weight]), graphc.ones([1 << 21])
        optimizer._native_steps.replicate()
        optimizer._native_steps._budget.credit = 5e7
        return next(step for step in range(50) if optimizer.step() or optimizer._native_steps._has_compiled)

    assert first_native_step(0) == first_native_step(1e12) > 0


@pytest.mark.slow
@forked
def test_memory_stays_flat_over_100_000_steps_of_changing_shapes():
    model, rng, sizes = nn.Sequential(nn.Linear(8, 8), nn.GELU()), np.random.default_rng(0), []
    optimizer = graphc.optimizer.SGD(parameters=model.parameters())
    for _ in range(5):
        for rows, length in rng.integers(1, 150, (20_000, 2)):
            model(graphc.ones([rows, length, 8])).mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        sizes.append(memory())
    assert max(sizes[1:]) - sizes[0] < 16 and BUDGET.kernels < 40, (sizes, BUDGET.kernels)


@pytest.mark.thorough
def test_a_recurrent_layer_compiles_nothing_for_further_lengths(native):
    layer, counts = nn.LSTM(4, 6), []
    for length in range(9, 16):
        layer(graphc.ones([2, length, 4], requires_grad=True))[0].sum().backward()
        counts.append(BUDGET.kernels)
    assert counts[2] == counts[-1]


@pytest.mark.parametrize("make", [lambda: nn.LSTM(3, 5, proj_size=4), lambda: nn.GRU(3, 5, direction="bidirect")])
@pytest.mark.thorough
def test_a_sequence_is_one_op_that_matches_its_steps(make, native):
    layer, x, lengths = make(), graphc.randn([2, 30, 3], requires_grad=True), graphc.to_tensor([30, 7])

    def results():
        with graphc.debug.profile() as profile:
            y = layer(x, sequence_length=lengths)[0]
            found = [y, *graphc.grad(y.square().sum(), [x, *layer.parameters()])]
        return [item.numpy() for item in found], sum(row.calls for row in profile.rows)

    whole, few = results()
    for cell in layer.sublayers():
        cell.register_forward_post_hook(lambda *_: None)  # A cell with a hook is called at each step.
    with eager_policy("numpy"):
        stepped, many = results()
    assert few < 60 < 200 < many
    for got, want in zip(whole, stepped, strict=True):
        assert_close(got, want, 1e-4)
