"""Sequences and optionals."""

import numpy as np
import pytest
from onnx_graphs import check, floats, ints, model_of

import graphc
from graphc import static

NUMBERS = {"zero": np.array(0), "two": np.array(2), "last": np.array(-1), "three": np.array(3)}


def test_building_and_reading():
    text = """g (float[n,2] a, float[m,2] b, int64 i) => (float[] y, float[] at, int64 count, float[] stacked) {
        e = SequenceEmpty()  s1 = SequenceInsert(e, a)  s2 = SequenceInsert(s1, b, zero)  c = Neg(a)
        s3 = SequenceInsert(s2, c, last)  same = Identity(s3)  y = ConcatFromSequence<axis=0>(same)
        at = SequenceAt(s3, i)  count = SequenceLength(s3)  s4 = SequenceErase(s3, zero)
        mapped = SequenceMap(s4, a) <body = f (float[] p, float[] q) => (float[] r) { r = Mul(p, q) }>
        stacked = ConcatFromSequence<axis=-1, new_axis=1>(mapped) }"""
    program = check(model_of(text, **NUMBERS), *([floats(3, 2), floats(1, 2), i] for i in (0, 1, -1)))
    with pytest.raises(graphc.OutOfRangeError, match="position 3"):
        static.Executor().run(program, {"a": floats(3, 2), "b": floats(1, 2), "i": np.array(3)}, ["at"])


def test_pieces_of_a_free_axis():
    text = """g (float[n,5] x, int64 i) => (float[] end, float[] row, int64 count, float[] part) {
        pairs = SplitToSequence(x, two)  end = SequenceAt(pairs, last)  count = SequenceLength(pairs)
        rows = SplitToSequence<keepdims=0>(x)  row = SequenceAt(rows, i)
        parts = SplitToSequence<axis=1>(x, lengths)  part = SequenceAt(parts, last) }"""
    check(model_of(text, lengths=ints(1, 4), **NUMBERS), [floats(5, 5), 3], [floats(2, 5), -2])


LOOP = """g (float[2] x, int64 n, bool c) => (float[] y, float[] rows) {{
    s = If(c) <then_branch = t () => (seq(float[2]) p) {{ p = SequenceConstruct(x) }},
               else_branch = e () => (seq(float[2]) q) {{ m = Neg(x)  q = SequenceConstruct(m) }}>
    all, rows = Loop({}, , s) <body = b (int64 i, bool go, seq(float[2]) old)
                                  => (bool on, seq(float[2]) new, float[2] r) {{
        on = Identity(go)  v = SequenceAt(old, i)  r = Add(v, x)  new = SequenceInsert(old, r) }}>
    y = ConcatFromSequence<axis=0>(all) }}"""


def test_through_branches_and_loops():
    check(model_of(LOOP.format("three"), **NUMBERS), [floats(2), 0, True], [floats(2), 0, False])
    with pytest.raises(NotImplementedError, match="fixed number of steps"):
        graphc.onnx.load(model_of(LOOP.format("n")))


def test_an_output_is_a_list():
    text = "g (float16[3] x) => (s) { y = Mul(x, x)  s = SplitToSequence(y, two) }"
    program, _, fetches = graphc.onnx.load(model_of(text, **NUMBERS))
    (parts,) = static.Executor().run(program, {"x": np.float16([1, 2, 3])}, fetches)
    assert [(part.dtype, part.tolist()) for part in parts] == [(np.float16, [1, 4]), (np.float16, [9])]


def test_optionals():
    text = """g (float[2] x) => (float[2] y, bool full, bool empty) {
        o = Optional(x)  y = OptionalGetElement(o)  full = OptionalHasElement(o)
        none = Optional<type: type_proto = float[2]>()  empty = OptionalHasElement(none) }"""
    check(model_of(text), [floats(2)])


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("g (seq(float[2]) s) => (y) { y = SequenceLength(s) }", NotImplementedError, "inputs of sequence type"),
        ("g (float[2] x) => (y) { s = SequenceConstruct(x)  y = Relu(s) }", ValueError, "must not be a sequence"),
        ("g (float[2] x) => (y) { y = SequenceLength(x) }", ValueError, "must be a sequence"),
        ("g (float[2] x) => (y) { s = SequenceConstruct(x)  y = SequenceAt(s, two) }", graphc.OutOfRangeError, "of 1"),
        ("g (float[n] x) => (y) { y = SplitToSequence(x) }", NotImplementedError, "fixed length"),
    ],
)
def test_refusals(text, kind, message):
    with pytest.raises(kind, match=message):
        graphc.onnx.load(model_of(text, **NUMBERS))
