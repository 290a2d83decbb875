import tracemalloc

import numpy as np
import pytest
from scipy.special import erfinv

import graphc
from graphc.framework import initializers
from graphc.nn import initializer as init
from graphc.ops.math import sampling
from graphc.ops.special.inverse_erf import erfinv_of_array
from graphc.tracing import random_bits

SHAPE = (3, 7001)  # More than one piece, and no multiple of it.
FLOATS = [graphc.float16, graphc.bfloat16, graphc.float32, graphc.float64]


@pytest.fixture
def both_ways(monkeypatch):
    """What a function draws in pieces, and op by op. Each must leave the generator in the same state."""

    def run(draw):
        graphc.seed(5)
        pieces, state = draw(), graphc.get_rng_state()
        for module in (initializers, sampling, random_bits):
            monkeypatch.setattr(module, "is_drawn_in_numpy", lambda shape: False)
        graphc.seed(5)
        formula = draw()
        assert graphc.get_rng_state() == state and pieces.type == formula.type
        return pieces.array, formula.array

    return run


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "draw",
    [
        lambda dtype: graphc.uniform(SHAPE, dtype, 100, 101),
        lambda dtype: graphc.uniform(SHAPE, dtype, -3e38, 3e38),
        lambda dtype: graphc.rand([], dtype),
        lambda dtype: graphc.randn(SHAPE, dtype),
        lambda dtype: graphc.randint(-5, 99, SHAPE, dtype),
        lambda dtype: random_bits.random_unit(random_bits.next_key(), shape=SHAPE, dtype=dtype),
        lambda dtype: init.Normal(np.float64(1), 0.3).sample(SHAPE, dtype),
    ],
)
def test_pieces_have_the_formulas_bits(both_ways, draw, dtype):
    pieces, formula = both_ways(lambda: draw(dtype))
    assert pieces.tobytes() == formula.tobytes()


@pytest.mark.parametrize("dtype", [*FLOATS, graphc.complex64])
@pytest.mark.parametrize("arguments", [(), (0, 0.02), (0, 1, 3, 5)])
def test_truncated_normal_agrees_to_rounding(both_ways, dtype, arguments):
    pieces, formula = both_ways(lambda: init.TruncatedNormal(*arguments).sample(SHAPE, dtype))
    np.testing.assert_allclose(pieces.astype(complex), formula.astype(complex), rtol=graphc.finfo(dtype).eps)


def test_the_polynomials_cover_all_levels():
    levels = np.concatenate([np.linspace(-0.999, 0.999, 5000), 1 - 2 ** -np.linspace(1, 50, 5000)])
    np.testing.assert_allclose(erfinv_of_array(levels, graphc.float32), erfinv(levels), rtol=1.2e-8)


@pytest.mark.parametrize("initializer", [init.Uniform(), init.Normal(), init.TruncatedNormal()])
def test_a_parameter_costs_its_own_memory(initializer):
    tracemalloc.start()
    weight = graphc.create_parameter([1000, 1000], "float32", default_initializer=initializer)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * weight.array.nbytes
