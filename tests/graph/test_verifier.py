import numpy as np
import pytest
from graph.samples import SAMPLES, built

from graphc import ir, static

BRANCHES = """
%y: f32[{0}], %z: f32[{1}] = cond(true:bool, %x, defines=[m])
  block(%a: f32[n0,3]):
    %b: f32[3] = reduce(%a, mode="add", axes=[0])
    return %b, %b
  block(%a: f32[n0,3]):
    %b: f32[3*n0] = reshape(%a)
    return %b, %b
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y: i64[m] = iota(length=m)", "the size m is not defined"),
        ("%y: f32[2*m] = data()", "the size m is not defined"),
        ("read_size(1:i64, defines=[n0])", "a feed cannot have it"),
        ("read_size(1:i64, defines=[m])\n" * 2, "expected a new size symbol"),
        ("read_size(1:i64, defines=[3])", "expected a new size symbol"),
        ("read_size(1:i64, defines=[m])\n%y: f32[m] = data()", "a feed cannot have it"),
        (BRANCHES.format("m", "m"), "one axis of one result"),
        (BRANCHES.format("m+1", "m+1"), "the size m is not defined"),
        ("%y: f32[] = cond(true:bool)\nblock():\n%s: f32[] = state()\nreturn %s", "belongs at the top level"),
        ("%y: f32[n0,3] = cond(true:bool)\nblock():\nreturn %x", "defined earlier in this block"),
        ("cond(true:bool)\nblock():\nreturn", "do not fit it"),
        (
            "cond(true:bool)\nblock():\nread_size(1:i64, defines=[m])\nreturn\n"
            "block():\nreturn\n%y: i64[m] = iota(length=m)",
            "size m",
        ),
        ("cond(true:bool)\nblock():\n" * 40, "nested more than 32 deep"),
        ("%y: f32[n0,3] = neg(%x)\nblock():\nreturn", "do not fit it"),
        ("%y: f32[3,n0] = transpose(%x, perm=[1.0,0])", "expected a list of 64-bit integers for perm"),
        ("%y: f32[3,n0] = transpose(%x)", "expected the attribute perm"),
        ("%y: f32[3,n0] = transpose(x=f32[n0,3], perm=[1,0])", "has no attribute 'x'"),
        ("%y: f32[n0,4] = slice(%x, starts=[0,0], steps=[1,1])", "past the size 3"),
        ("%y: f32[3] = constant(value=[1,2])", "expected the elements of f32"),
        ("%y: f32[2] = random_unit(0:u64, shape=[2], dtype=7)", "do not fit it"),
        ('%w: f32[2] = state()\nupdate "w" = %x', "expected f32.2. for the update of 'w'"),
        ('%w: f32[2] = state()\n%v: f32[3] = state(name="w")', "earlier in the Program"),
        (f"%y: f32[{','.join('1' * 33)}] = data()", "rank 33 is over the limit"),
        ("%y: f32[16777216,16777217] = broadcast(0.0:f32)", "over the limit of 2.48 elements"),
        ("%y: f32[0,16777216,16777217] = constant(value=[])", "over the limit of 2.48 elements"),
        (f"%y: f32[{','.join(['n0+1'] * 13)}] = broadcast(0.0:f32)", "over the limit of 4096 terms"),
        (f"%y: i64[] = size(value={2**63}*n0)", "expected a size"),
    ],
)
def test_invalid_text_is_refused(body, message):
    with pytest.raises(ir.ParseError, match=message):
        ir.parse(f"program(%x: f32[n0,3]):\n{body}")


@pytest.mark.parametrize("sample", SAMPLES)
def test_ops_out_of_order_are_refused(sample):
    main, startup, _ = built(sample)
    ir.verify(main)
    ir.verify(startup)
    main.block.ops.append(main.block.ops.pop(0))
    with pytest.raises(ir.VerificationError, match=r"not defined[\s\S]*samples\.py"):
        ir.verify(main)


def test_a_feed_may_have_a_formula_in_the_sizes_of_a_later_one():
    program = ir.parse("program:\n%x: f32[2*m] = data()\n%y: f32[m] = data()\n%z: f32[2*m] = neg(%x)")
    feed = {"x": np.ones(4, "float32"), "y": np.ones(2, "float32")}
    assert static.Executor().run(program, feed, ["z"])[0].tolist() == [-1] * 4
