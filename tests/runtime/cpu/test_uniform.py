"""The blocks of a mask that hold one value are told from their corners."""

from types import SimpleNamespace

import numpy as np
import pytest
from harness import assert_close, build, normal, run_eagerly
from native import compile_native
from tuned import lowered, run_tuned

import graphc
from graphc.nn import functional as F
from graphc.passes.plan.steps import ExternCall
from graphc.runtime.cpu.extern.computed import Expression
from graphc.runtime.cpu.extern.uniform import uniform
from graphc.runtime.loops import lir

SIDE, BLOCK = 320, 16
nothing_given = SimpleNamespace(provided=lambda atom: None)

STRAIGHT = {
    "causal": lambda i, j: j <= i,
    "tril": lambda i, j: graphc.ones([SIDE, SIDE], "bool").tril(3),
    "tril_of_floats": lambda i, j: graphc.ones([SIDE, SIDE]).tril() != 0,
    "window": lambda i, j: (j <= i) & (i - j < 60),
    "both_ways": lambda i, j: (i.astype("int32") - j.astype("int32")).abs() <= 50,
    "prefix": lambda i, j: (j < 40) | (-i <= -j),
    "chunks": lambda i, j: j // 24 <= (i - 5) // 24,
    "long_tiles": lambda i, j: graphc.arange(SIDE // 2).tile([2]) <= i,
    "shared_positions": lambda i, j: j < graphc.arange(SIDE // 5).repeat_interleave(5).unsqueeze(1) + 100,
}
# Each has a block whose corners agree, and whose inside does not.
CROOKED = {
    "thin_band": lambda i, j: (j - i - 7).abs() > 2,
    "stripes": lambda i, j: (i + j) % 5 < 4,
    "sawtooth": lambda i, j: j - j // 5 * 5 < i * 0 + 4,
    "two_staircases": lambda i, j: (j + 1) // 5 - j // 5 + i <= i,
    "tiled": lambda i, j: graphc.arange(5).tile([SIDE // 5]) + i < i + 4,
    "divided_by_position": lambda i, j: 60 // (2 * j - 15) < i + 20,
    "curved": lambda i, j: (j - 7) * (j - 7) > i % 2,
    "wrapping": lambda i, j: (j + (2**63 - 8) < i + (2**63 - 20) + j * 0) | (j + (2**63 - 8) > 2**63 - 5) | (j == 0),
}


def attending(mask):
    def function(q, k, v):
        shown = mask(graphc.arange(SIDE).unsqueeze(1), graphc.arange(SIDE))
        return F.softmax((q @ k.mT).masked_fill(~shown, -np.inf)) @ v

    return function


def found_uniform(mask):
    program, _, outputs = build(attending(mask), *[normal(SIDE, 8)] * 3)
    (call,) = (step for step in lowered(program, outputs).plan.steps if isinstance(step, ExternCall))

    def body(count, found):
        for top in lir.loop(count):
            for left in lir.loop(count):
                ranges = [(start * BLOCK, lir.lift(BLOCK), BLOCK) for start in (top, left)]
                found[top * count + left] = uniform(Expression(call.inputs[4], nothing_given), [], ranges)[0]

    found = np.zeros((SIDE // BLOCK,) * 2, bool)
    compile_native(body, "bool")(len(found), found)
    return found


@pytest.mark.parametrize("name", STRAIGHT | CROOKED)
def test_only_uniform_blocks_are_found_and_under_straight_edges_all(name):
    mask = (STRAIGHT | CROOKED)[name]
    blocks = mask(graphc.arange(SIDE).unsqueeze(1), graphc.arange(SIDE)).numpy().reshape([SIDE // BLOCK, BLOCK] * 2)
    found, true = found_uniform(mask), blocks.all((1, 3)) == blocks.any((1, 3))
    assert not (found & ~true).any()
    assert name in CROOKED or (found == true)[~np.eye(len(found), dtype=bool)].all()  # There, a distance has its kink.


@pytest.mark.parametrize("name", ["window", "thin_band", "chunks"])
def test_attention_under_such_a_mask_and_its_gradients(name):
    def function(*operands):
        for x in operands:
            x.stop_gradient = False
        y = attending((STRAIGHT | CROOKED)[name])(*operands)
        return [y, *graphc.grad(y.sin().sum(), list(operands))]

    arrays = [normal(SIDE, 8, seed=k) for k in range(3)]
    results = run_tuned(function, *arrays, attended_keys=24, attended_bytes=16)
    for got, want in zip(results, run_eagerly(function, *arrays), strict=True):
        assert_close(got, want, 1e-4)
