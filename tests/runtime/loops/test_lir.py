import numpy as np
from native import compile_native
from targets import AVX2

from graphc.graph.dtypes import DType
from graphc.runtime import jit
from graphc.runtime.loops import lir
from graphc.runtime.loops.llvm import emit_module


def test_masked_tail_touches_only_its_lanes():
    def body(count, x, y):
        for i in lir.loop(0, count, 8):
            mask = lir.lane_numbers(8) < count - i
            lir.store(y + i, lir.fma(lir.load(x + i, 8, mask), 2.0, 1.0), mask)

    x, y = np.arange(16, dtype="float32"), np.full(16, -1, "float32")
    compile_native(body, "float32", "float32")(11, x, y)
    np.testing.assert_array_equal(y, [*(2 * x[:11] + 1), *[-1] * 5])


def test_control_flow_variables_and_calls():
    def body(count, out):
        number, steps = lir.Var(count), lir.Var(0)
        with lir.forever():
            lir.leave_if(number.value == 1)
            with lir.when(number.value % 2 == 0):
                number.value = lir.subroutine("halve", lambda n: n >> 1, lir.I64, number.value)
            with lir.otherwise():
                number.value = 3 * number.value + 1
            steps.value += 1
        out[0] = lir.call("labs", lir.I64, -steps.value)

    out = np.zeros(1, "int64")
    compile_native(body, "int64")(27, out)
    assert out[0] == 111


def test_a_large_frame_is_probed_before_any_value_is_in_a_register():
    module = lir.Module(AVX2)
    with module.function("early_exit", [lir.WORDS]) as (words,), lir.when(words[0] > 0):
        lir.call("puts", None, lir.scratch(DType.int64, 8192))
    code = jit.assembly(emit_module(module, ["early_exit"]), AVX2)
    assert code.index("%rsp") < code.index("(%rdi)")
