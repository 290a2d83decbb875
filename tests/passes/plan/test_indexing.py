"""What cost models take unknown sizes to be."""

from graphc.graph.sizes import max_size, symbol
from graphc.passes.plan.indexing import estimate


def test_a_difference_of_two_unknown_sizes_is_not_taken_for_tiny():
    n, m = symbol("n0"), symbol("n1")
    assert estimate(max_size(n - m, 0)) == estimate(max_size(m - n, 0)) == estimate(n)
