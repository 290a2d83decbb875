import pytest
from pass_checks import check_pass, program_of

from graphc.graph.errors import ShapeError
from graphc.graph.sizes import as_symbol, symbol
from graphc.passes.optimize.shapes import infer_shapes

SUM = """
    %x: f32[m] = data()
    %y: f32[n] = data()
    %0: f32[join(m,n)] = add(%x, %y)
    return %0
"""


def sample(**sizes):
    return {as_symbol(symbol(name)): size for name, size in sizes.items()}


def guards(text, sample=None):
    return [f"{left} {relation} {right}" for relation, left, right in infer_shapes(program_of(text), sample)[1]]


def test_unknown_sizes_that_meet_are_assumed_equal():
    after = SUM.replace("join(m,n)", "m").replace("[n]", "[m]")
    check_pass(lambda program: infer_shapes(program)[0], SUM, after, runs=[{"m": 3, "n": 3}])
    assert guards(SUM) == ["m equal n"]


def test_a_feed_that_broadcasts_gets_a_variant():
    after = SUM.replace("join(m,n)", "n").replace("[m]", "[1]")
    check_pass(lambda program: infer_shapes(program, sample(m=1, n=4))[0], SUM, after, runs=[{"m": 1, "n": 7}])
    assert guards(SUM, sample(m=1, n=4)) == ["m equal 1"]


def test_a_feed_that_cannot_fit_is_named():
    with pytest.raises(ShapeError, match=r"(?s)feed 'x': f32\[2\].*feed 'y': f32\[3\]"):
        guards(SUM, sample(m=2, n=3))


def test_a_bound_on_a_fed_size_is_a_guard():
    before = """
        %x: f32[n] = data()
        %0: f32[3] = slice(%x, starts=[1], steps=[1])
        return %0
    """
    check_pass(lambda program: infer_shapes(program)[0], before, runs=[{"n": 4}])
    assert guards(before) == ["4 at_most n"]


def test_a_constraint_on_a_computed_size_is_a_check():
    before = """
        %x: i64[] = data()
        %0: i64[] = and(%x, 1:i64)
        read_size(%0, defines=[n])
        %1: i64[n] = iota(length=n)
        %2: i64[] = reshape(%1)
        return %2
    """
    after = """
        %x: i64[] = data()
        %0: i64[] = and(%x, 1:i64)
        read_size(%0, defines=[n])
        %1: i64[n] = iota(length=n)
        %2: i64[] = size(value=n)
        %3: bool[] = eq(%2, 1:i64)
        %4: bool[] = not(%3)
        fail_if(%4, %2, 1:i64, error="shape", message="cannot arrange {} elements in a shape that holds {}")
        %5: i64[] = reshape(%1)
        return %5
    """
    check_pass(lambda program: infer_shapes(program)[0], before, after)
    assert guards(before) == []
