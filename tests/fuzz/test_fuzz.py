import numpy as np
import pytest
from hypothesis import given, settings, strategies
from robustness.support import forked

from fuzz.case import Case
from fuzz.check import Mismatch, check
from fuzz.settings import Setting, settings_for
from fuzz.shrink import shrink
from fuzz.steps import generate
from graphc.ir import parse
from graphc.ir import primitives as prim
from graphc.ops.tracing import REFERENCE


@settings(max_examples=10, derandomize=True, deadline=None, database=None, phases=["generate"])
@given(strategies.integers(0, 2**32))
def test_random_programs(seed):
    check(generate(seed), settings_for(seed)[seed % 2])


def test_a_slight_error_is_found_and_shrunk(monkeypatch):
    monkeypatch.setitem(REFERENCE, prim.tanh, lambda x: np.tanh(x) * 1.0001)
    text = """program:
  %x: f32[n,9] = data()
  %0: f32[n] = reduce(%x, mode="add", axes=[1])
  %1: f32[n] = tanh(%0)
  %2: f32[n] = neg(%1)
  return %2, %0
"""

    def fails(case):
        try:
            check(case)
        except Mismatch:
            return True
        return False

    case = shrink(Case(parse(text), [{"n": 5}, {"n": 20}]), fails)
    assert [op.kind for op in case.program.block.ops] == [prim.data, prim.tanh]


FINDS = {
    "a hoisted scatter overtook a reader of its buffer": (
        """
  %i: i64[50] = data()
  %w: f32[50] = state()
  %0: f32[100] = concat(%w, %w, axis=0)
  %1: f32[50] = broadcast(1.0:f32)
  %2: f32[100] = scatter(%0, %1, %i, mode="add")
  %3: i64[50] = iota(length=50)
  %4: f32[100] = scatter(%0, %1, %3, mode="add")
  %5: f32[100] = mul(%2, %4)
  return %5
""",
        [{}],
    ),
    "a load from an empty tensor was hoisted out of the loop over its indices": (
        """
  %x: f32[n] = data()
  %i: i64[20,1] = data()
  %y: f32[20,n] = data()
  %0: i64[20,n] = broadcast(%i)
  %1: f32[20,n] = gather(%x, %0)
  %2: f32[20,n] = mul(%1, %y)
  %3: f32[20] = reduce(%2, mode="max", axes=[1])
  return %3
""",
        [{"n": 0}, {"n": 5}],
    ),
}


@pytest.mark.parametrize("find", FINDS)
def test_past_finds(find):
    text, runs = FINDS[find]
    forked(check)(Case(parse("program:" + text), runs), Setting(fence="after"))
