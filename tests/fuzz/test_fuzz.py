import numpy as np
import pytest
from hypothesis import given, settings, strategies
from runs import forked

from fuzz.case import Case
from fuzz.check import Mismatch, check
from fuzz.eager import check_script
from fuzz.functions import check_function
from fuzz.oracle import noisy_outcomes, outcome, wrong_elements
from fuzz.sequences import check_sequence
from fuzz.settings import Setting, settings_for
from fuzz.sharing import check_sharing
from fuzz.shrink import shrink
from fuzz.steps import generate
from graphc.graph import primitives as prim
from graphc.ir import parse
from graphc.tracing.reference import REFERENCE


@settings(max_examples=10, derandomize=True, deadline=None, database=None, phases=["generate"])
@given(strategies.integers(0, 2**32))
def test_random_programs(seed):
    check(generate(seed), settings_for(seed)[seed % 2])


def test_only_a_sum_within_its_error_of_zero_may_be_zero():
    program = parse("""program:
  %x: f32[2,3] = data()
  %0: f32[2] = reduce(%x, mode="add", axes=[1])
  %1: bool[2] = cast(%0)
  return %1
""")
    feed = {"x": np.float32([[4e9, -4e9, 4.5], [4, -4, 0.001]])}
    noisy = [results[0] for results in noisy_outcomes(program, feed, {}, 12)]
    assert wrong_elements(np.zeros(2, bool), outcome(program, feed, {})[0], noisy).tolist() == [False, True]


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
    "a sum over two unknown axes was added up in turn": (
        """
  %x: f32[m,n,9] = data()
  %0: f32[m,n,9] = flip(%x, axes=[0])
  %1: f32[m,n,9] = min(%0, -7.1:f32)
  %2: f32[9] = reduce(%1, mode="add", axes=[0,1])
  return %2
""",
        [{"m": 2, "n": 16000}],
    ),
    "a flipped axis was split into two of negative length": (
        """
  %x: f32[m,n] = data()
  %0: f32[n,m] = transpose(%x, perm=[1,0])
  %1: f32[m*n] = reshape(%0)
  %2: f32[m*n] = flip(%1, axes=[0])
  return %2
""",
        [{"m": 3, "n": 5}],
    ),
    # What the oracle once took for a fault.
    "the exponent of a negative base is whole by chance": (
        """
  %0: i64[50000] = iota(length=50000)
  %1: f32[50000] = cast(%0)
  %2: f32[50000] = mul(%1, 1e-5:f32)
  %3: f32[50000] = exp(%2)
  %4: f32[50000] = mul(%3, 2e4:f32)
  %5: f32[50000] = pow(-1.0:f32, %4)
  return %5
""",
        [{}],
    ),
    "a NaN may have any bits": (
        """
  %x: bf16[9] = data()
  %0: bf16[9] = mul(%x, -nan:bf16)
  %1: i16[9] = bitcast(%0)
  %2: f32[9] = cast(%1)
  return %2
""",
        [{}],
    ),
    "among many elements, a dozen samples miss some last bit": (
        """
  %0: i64[100000] = iota(length=100000)
  %1: f32[100000] = cast(%0)
  %2: f32[100000] = mul(%1, 1e-5:f32)
  %3: f32[100000] = exp(%2)
  %4: i32[100000] = bitcast(%3)
  %5: i32[100000] = and(%4, 1:i32)
  return %5
""",
        [{}],
    ),
    "a long float64 product drifts in BLAS": (
        """
  %0: f64[140000] = broadcast(0.1:f64)
  %1: f64[140000] = broadcast(0.7:f64)
  %3: f64[] = contract(%0, %1, batch=0, depth=1)
  return %3
""",
        [{}],
    ),
    "an index that is made from a rounded number may point anywhere": (
        """
  %x: f32[5000] = data()
  %0: f32[5000] = exp(%x)
  %1: f32[] = reduce(%0, mode="add", axes=[0])
  %2: f32[] = mul(%1, 1e6:f32)
  %3: i64[] = cast(%2)
  %4: i64[] = mod(%3, 4999:i64)
  %5: f32[5000] = scatter(%x, %1, %4, mode="add")
  return %5
""",
        [{}, {}, {}],
    ),
    "partial sums may overflow where the whole does not": (
        """
  %5: f32[2,8,9,8,9,1] grad = data()
  %w1: i64[2,8,9,1] = state()
  %1: f32[2,8,9,1] = cast(%w1)
  %2: f32[2,8,9,1] = cast(%w1)
  %3: f32[1,2,8,9] = transpose(%2, perm=[3,0,1,2])
  %4: f32[2,8,9,2,8,9] = contract(%1, %3, batch=0, depth=1)
  %6: f32[2,8,9,2,1] = contract(%4, %5, batch=3, depth=2)
  return %6
""",
        [{}],
        100443,
    ),
    "a sum of equal terms drifts": (
        """
  %0: f32[4100,1] grad = data()
  %w2: f32[] grad = state()
  %1: f32[4103,2] = pad(%0, %w2, starts=[1,0], steps=[1,2])
  %2: f32[4103,5] = pad(%1, 0.0:f32, starts=[0,1], steps=[1,1])
  %3: f32[4103,1,3] = window(%2, axis=1, length=3, stride=3, dilation=1)
  %4: f32[1,4103,3] = transpose(%3, perm=[1,0,2])
  %19: f32[1,3] = reduce(%4, mode="add", axes=[1])
  return %19
""",
        [{}],
        101590,
    ),
    "an exact op rounds a disturbed operand the other way": (
        """
  %x1: f64[n0,n1,n2,2] grad = data()
  %x2: f64[n3] grad = data()
  %0: f64[n0,2*n1*n2] = reshape(%x1)
  %1: f64[n0] = reduce(%0, mode="add", axes=[1])
  %2: f64[n0,1] = reshape(%1)
  %3: f64[n0,2*n1*n2] = min(%0, %2)
  %4: f64[n0,join(2*n1*n2,n3)] = sub(%3, %x2)
  %5: f64[n0] = reduce(%4, mode="max", axes=[1])
  %6: f64[n0,1] = reshape(%5)
  %7: f64[n0,join(2*n1*n2,n3)] = sub(%4, %6)
  %8: f64[n0] = reduce(%7, mode="min", axes=[1])
  %9: f64[n0,1] = reshape(%8)
  %10: f64[n0,join(2*n1*n2,n3)] = sub(%7, %9)
  %11: f64[n0,2*n1*n2] = mul(%2, %3)
  %12: f64[n0] = reduce(%11, mode="add", axes=[1])
  return %12, %10
""",
        [{"n0": 23, "n1": 17, "n2": 2, "n3": 68}, {"n0": 24, "n1": 9, "n2": 9, "n3": 162}],
        201264,
    ),
}


@pytest.mark.parametrize("find", FINDS)
def test_past_finds(find):
    text, *data = FINDS[find]
    forked(check)(Case(parse("program:" + text), *data), Setting(fence="after"))


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.thorough
def test_random_sequences(seed):
    check_sequence(seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.thorough
def test_eager_scripts_on_numpy_and_on_kernels(seed):
    check_script(seed)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.thorough
def test_tensors_and_variables_share_what_they_should(seed):
    check_sharing(seed)


@pytest.mark.thorough
def test_compiled_functions_do_what_python_does():
    reasons = [check_function(seed, natively=seed % 12 == 0) for seed in range(24)]
    assert reasons.count(None) >= 20, reasons
