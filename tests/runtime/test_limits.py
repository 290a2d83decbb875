"""Other processors, the largest tensors, and what happens past a limit."""

import cProfile
import pstats
import resource

import numpy as np
import pytest
from fuzz.steps import generate
from runs import Model, forked, memory, ones, parameter
from targets import AARCH64, AVX512, lowered_for

import graphc
from graphc import static
from graphc.passes.program.extract import extract
from graphc.runtime import jit
from graphc.runtime.options import Options
from graphc.runtime.stages import lower_source


@pytest.mark.parametrize(("target", "register"), [(AVX512, "%zmm"), (AARCH64, ".4s")], ids=["avx512", "aarch64"])
def test_a_training_step_compiles_for_another_processor(target, register):
    def build(x, label):
        loss = graphc.nn.functional.cross_entropy(graphc.nn.Linear(37, 50)(graphc.tanh(x.astype("float32"))), label)
        graphc.optimizer.SGD().minimize(loss)
        return loss

    model = Model(build, x=([-1, 37], "float16"), label=([-1], "int64"))
    assert register in jit.assembly(lowered_for(target, model.main, [model.fetches.value]).llvm, target)


@pytest.mark.slow
@pytest.mark.parametrize("target", [AVX512, AARCH64], ids=["avx512", "aarch64"])
@forked
def test_random_programs_compile_for_another_processor(target):
    for seed in range(100):
        program = generate(seed).program
        assert jit.object_code(lowered_for(target, program, program.block.results).llvm, target)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [-1, 2**16 + 1])
@forked
def test_more_than_two_to_the_31_elements(rows):
    x = np.zeros((2**16 + 1, 2**15 + 3), "int8")
    x[-1, -2], x[5, 7] = 9, 3

    def build(x, index):
        flat = x.flatten()
        return [x + 1, flat.argmax(), (x == 0).sum(), x.max(0), x.max(1), flat[index], x.T[-2, ::-1], x[-2:] @ x[-1]]

    results = Model(build, x=([rows, x.shape[1]], "int8"), index=([1], "int64"))(x=x, index=[x.size - 2])
    assert results[0][-1, -3:].tolist() == [1, 10, 1]
    expected = [x.size - 2, x.size - 2, x.max(0), x.max(1), [9], x[::-1, -2], [0, 81]]
    for got, want in zip(results[1:], expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("fetch", [lambda y: y, lambda y: y.cumsum(0).max()], ids=["fetch", "temporary"])
@pytest.mark.parametrize(
    "size_of", [lambda x: graphc.shape(x)[0], lambda x: x.sum().astype("int64")], ids=["fed", "computed"]
)
@forked
def test_an_allocation_that_fails_is_an_error_and_no_more(fetch, size_of):
    def build(x):
        count = parameter(1)
        graphc.assign(count + 1, count)
        return fetch(graphc.ones([size_of(x)] * 4))

    model = Model(build, x=[-1])
    want, before = model(x=ones(2)), model.state()
    resource.setrlimit(resource.RLIMIT_DATA, [int(memory("VmData") + 300) << 20] * 2)
    for size in (200, 2**16, 2**17 + 1):  # Over the cap, a count that wraps around to 0, and one that wraps to less.
        with pytest.raises(MemoryError):
            model(x=ones(size))
    assert model.state() == before
    np.testing.assert_array_equal(model(x=ones(2)), want)


@pytest.mark.parametrize("rows", [-1, 2**20])
@forked
def test_a_branch_that_is_not_taken_needs_no_memory(rows):
    def build(x, all_pairs):
        count = parameter(1)
        graphc.assign(count + 1, count)
        return static.nn.cond(all_pairs, lambda: (x[:, None] - x).cumsum(0).max(), lambda: x.max())

    model, x = Model(build, x=[rows], all_pairs=([], "bool")), ones(2**20)
    assert model(x=x, all_pairs=False) == 1
    before = model.state()
    resource.setrlimit(resource.RLIMIT_DATA, [int(memory("VmData") + 300) << 20] * 2)
    with pytest.raises(MemoryError):
        model(x=x, all_pairs=True)
    assert model.state() == before
    assert model(x=x, all_pairs=False) == 1


WRAPPING = {
    "reshape": (lambda x, n: x.reshape([n, 4])[10**9, 1], 2**62 + 1),
    "reshape by two": (lambda x, n: x.reshape([n, n // 2**60])[10**9, 1], 2**62 + 1),
    "narrow": (lambda x, n: graphc.narrow(x, 0, n, 2), 2**63 - 1),
    "sum of a broadcast": (lambda x, n: x.expand([n, n, 4]).sum(), 2**32),
    "flattened broadcast": (lambda x, n: x.expand([n, n, 4]).reshape([-1, 8]).sum(1), 2**32),
}


@pytest.mark.parametrize("case", WRAPPING)
@forked
def test_a_size_from_a_feed_cannot_wrap_around(case):
    build, n = WRAPPING[case]
    with pytest.raises((MemoryError, graphc.ShapeError), match=r"too large|overflow 64 bits"):
        Model(build, x=[4], n=([], "int64"))(x=ones(4), n=n)


@forked
def test_the_shape_of_an_empty_feed_cannot_wrap_around():
    model = Model(lambda x, empty: x.reshape([graphc.shape(empty)[0], 64])[10**9, 1], x=[64], empty=([-1, 0], "bool"))
    with pytest.raises((MemoryError, graphc.ShapeError)):
        model(x=ones(64), empty=np.ones((2**58 + 1, 0), bool))


def test_the_rank_limit():
    assert Model(lambda x: (x + x).sum(0), x=[1] * 31 + [2])(x=ones(*[1] * 31, 2)).ravel().tolist() == [2, 2]
    with pytest.raises(ValueError, match="limit is 32"):
        static.data("x", [1] * 33)


def nested_loops(x, depth):
    if depth == 0:
        return x + 1
    start = graphc.zeros([], "int64")
    return static.nn.while_loop(lambda i, x: i < 1, lambda i, x: [i + 1, nested_loops(x, depth - 1)], [start, x])[1]


def test_compiling_nested_loops_is_not_exponential():
    def calls(depth):
        model, profile = Model(lambda x: nested_loops(x, depth), x=[1]), cProfile.Profile()
        profile.runcall(lower_source, extract(model.main, [model.fetches.value], {}), Options())
        return pstats.Stats(profile).total_calls

    assert calls(16) < 8 * calls(8)


def test_the_nesting_limit():
    assert Model(lambda x: nested_loops(x, 32), x=[1])(x=ones(1)) == 2
    with pytest.raises(ValueError, match="more than 32 deep"):
        Model(lambda x: nested_loops(x, 33), x=[1])
