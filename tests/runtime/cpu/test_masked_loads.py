"""On AVX-512, a masked load must reach the machine code as a masked move, whatever uses its result."""

import re

import numpy as np
import pytest
from native import compile_native
from targets import AVX512, ZEN4, lowered_for

import graphc
from graphc import static
from graphc.graph.dtypes import DType
from graphc.graph.errors import GraphcError
from graphc.graph.types import Constraints, TensorType
from graphc.runtime import jit
from graphc.runtime.loops import lir
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.llvm import emit_module

TARGETS = [AVX512, ZEN4]
DTYPES = [dtype for dtype in DType if dtype.kind in "biuf" and not dtype.is_half]
MASKED_MOVE = re.compile(r"vmov\w+\s+\d*\(%rdi\), %[xyz]mm\d+ \{%k\d\} \{z\}")


def users(dtype):
    """Functions of the loaded vector and of another, for each instruction that takes this dtype."""
    yield lambda x, y: x
    for kind in LOWERINGS:
        for arity in (1, 2):
            try:
                kind.infer(Constraints(), [TensorType(dtype, ())] * arity, {}, ())
            except (GraphcError, TypeError, NotImplementedError):
                continue
            yield lambda x, y, kind=kind, arity=arity: LOWERINGS[kind](*(y, x)[-arity:])
    for other in (DType.int8, DType.int64, DType.float32, DType.float64):
        yield lambda x, y, other=other: x.to(other)
    if dtype is not DType.bool:
        yield lambda x, y: lir.fma(x, y, 0)
        yield lambda x, y: lir.fma(y, y, x)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.processor)
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
def test_only_masked_moves_read_the_tail(dtype, target):
    module, narrowest = lir.Module(target), target.lanes(DType.int64)
    for use in users(dtype):
        for lanes in {narrowest, 2 * target.lanes(dtype if dtype.itemsize >= 4 else DType.int32)}:
            with module.function(f"f{len(module.functions)}", [lir.pointer(dtype)] * 2 + [lir.I64]) as (
                tail,
                out,
                count,
            ):
                mask = lir.lane_numbers(lanes, DType.int32) < count.to(DType.int32)
                result = use(lir.load(tail, lanes, mask), lir.load(out, lanes))
                lir.store(out.view(result.type.dtype), lir.select(mask, result, 0))
    assembly = jit.assembly(emit_module(module, module.functions), target)
    reads = [line.strip() for line in assembly.splitlines() if "(%rdi)" in line]
    assert len(reads) >= len(module.functions)
    assert [line for line in reads if not MASKED_MOVE.fullmatch(line)] == []


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.processor)
def test_the_tail_of_a_scaled_sum_is_loaded_under_its_mask(target):
    graphc.enable_static()
    total = (static.data("x", [-1, -1]) * 0.5).sum(-1)
    llvm = lowered_for(target, static.default_main_program(), [total.value]).llvm
    masked = re.findall(r"^\s*(\w+)\s.*\(%.*\{%k", jit.assembly(llvm, target), re.MULTILINE)
    assert masked == ["vmovups"] * 2


def test_a_masked_load_may_be_narrower_than_a_float():
    def body(count, source, target):
        lir.store(target, lir.load(source, 2, lir.lane_numbers(2) < count))

    target = np.full(2, 9, "uint8")
    compile_native(body, "uint8", "uint8")(1, np.array([5, 6], "uint8"), target)
    assert target.tolist() == [5, 0]
