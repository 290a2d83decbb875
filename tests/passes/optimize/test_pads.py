import numpy as np
import pytest
from harness import normal
from pass_checks import check_pass, program_of

from graphc.passes.optimize.dead_code import remove_dead_code
from graphc.passes.optimize.pads import merge_pads
from graphc.tracing.replay import interpret


def summed(*spans, rows=2):
    """Of pieces that cover these columns of nine. None stands for a whole tensor."""
    lines = []
    for number, span in enumerate(spans):
        start, stop = span or (0, 9)
        lines.append(f"%x{number}: f32[{rows},{stop - start}] = data()")
        padded = f"pad(%x{number}, 0.0:f32, starts=[0,{start}], steps=[1,1])" if span else f"neg(%x{number})"
        lines.append(f"%{'p' if number else 's'}{number}: f32[{rows},9] = {padded}")
        lines += [f"%s{number}: f32[{rows},9] = add(%s{number - 1}, %p{number})"] * bool(number)
    return "\n".join([*lines, f"return %s{len(spans) - 1}"])


@pytest.mark.parametrize(
    ("spans", "pads", "concats"),
    [
        ([(0, 2), (2, 7), (7, 9)], 0, 1),
        ([(6, 8), (1, 2), (3, 5)], 0, 1),
        ([None, (6, 9), (0, 3)], 0, 1),
        ([(0, 4), (5, 6), (3, 6), (6, 9), (0, 1), (0, 1)], 1, 2),
        ([(0, 2), (4, 5), None, (2, 4), (3, 3), (6, 7)], 1, 2),
    ],
)
def test_pieces_that_lie_apart_are_joined_and_no_bit_changes(spans, pads, concats):
    before = program_of(summed(*spans, rows="n"))
    after = remove_dead_code(merge_pads(before))
    names = [op.kind.name for op in after.block.ops]
    assert (names.count("pad"), names.count("concat")) == (pads, concats)
    widths = [span[1] - span[0] if span else 9 for span in spans]
    feed = {f"x{k}": normal(3, width, seed=k) * np.float32([[0], [1], [-0.0]]) for k, width in enumerate(widths)}
    (got,), (want,) = (interpret(program, feed, program.block.results, {}) for program in (after, before))
    assert got.tobytes() == want.tobytes()


def test_pieces_that_overlap_stay():
    check_pass(merge_pads, summed((0, 5), (4, 9)))


def test_a_pad_with_another_number_or_another_user_stays():
    check_pass(merge_pads, summed((0, 4), (4, 9)).replace("0.0:f32", "1.0:f32", 1))
    check_pass(merge_pads, summed((0, 4), (4, 9)) + ", %s0")
