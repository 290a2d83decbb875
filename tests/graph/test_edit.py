import numpy as np
import pytest
from pass_checks import program_of

from graphc import static
from graphc.graph import edit
from graphc.ir import verify


@pytest.fixture
def program():
    return program_of("""
        %x: f32[2] = data()
        %w: f32[2] = state()
        %a: f32[2] = neg(%x)
        %b: f32[2] = add(%a, %w)
        update "w" = %b
        return %b
    """)


def run(program, **feed):
    verify(program)
    static.set_program_state(program, {"w": np.float32([10, 20])})
    return static.Executor().run(program, feed, ["b"])[0].tolist()


def test_an_edit_reaches_a_program_that_has_run(program):
    assert run(program, x=[1, 2]) == [9, 18]
    edit.replace_uses(program.block, {program.find("a"): program.find("x")})
    assert run(program, x=[1, 2]) == [11, 22]


def test_results_and_updates_are_uses(program):
    edit.replace_uses(program.block, {program.find("b"): program.find("a")})
    assert program.block.results == [program.updates["w"]] == [program.find("a")]


def test_a_value_that_is_fed_no_longer_needs_its_operands(program):
    edit.turn_into_feed(program.find("a"))
    assert run(program, a=[3, 4]) == [13, 24]


def test_ops_move_and_are_still_found(program):
    x, w, a, b = program.block.ops
    edit.insert_after(program.block, {None: [w], x: [a]})
    assert program.block.ops == [w, x, a, b] and run(program, x=[1, 2]) == [9, 18]


def test_a_removed_value_is_no_longer_found(program):
    removed = program.find("b")
    copy = program.clone()
    edit.keep_only(copy.block, copy.block.ops[:3])
    assert copy.find("b") is None and copy.find(removed) is None and copy.find("a") is not None
