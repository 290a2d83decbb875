"""The argsort and cumulate extern kernels against NumPy, on strided operands with fixed and run-time sizes."""

import numpy as np
import pytest
from native import compile_native

from graphc.graph import primitives as prim
from graphc.graph.sizes import as_symbol, substitute, symbol
from graphc.graph.types import TensorType
from graphc.runtime.cpu.extern.kernel import EXTERN_KERNELS, StridedArray, Task
from graphc.runtime.cpu.machine import host_target
from graphc.runtime.loops.lir import Var, lift, loop

CANARY = 64


def compiled_routine(kind, x, dtype, fixed=True, **attrs):
    """Returns a function that runs all tasks. Without `fixed`, no size is a constant while the code is built."""
    result, shape = np.empty(x.shape, dtype), x.shape if fixed else tuple(symbol(f"n{i}") for i in range(x.ndim))
    sizes = {} if fixed else dict(zip(map(as_symbol, shape), x.shape, strict=True))
    types = [[TensorType(TensorType.of(array).dtype, shape)] for array in (x, result)]
    extern = EXTERN_KERNELS[kind](host_target(), *types, **attrs)

    def size(formula):
        return lift(formula) if isinstance(formula, int) else Var(substitute(formula, sizes)).value

    def operand(address, array):
        return [
            StridedArray(address, [size(n) for n in shape], [lift(step // array.itemsize) for step in array.strides])
        ]

    def body(tasks, source, target, scratch):
        for task in loop(tasks):
            extern.body(Task(operand(source, x), operand(target, result), task, scratch, size))

    native = compile_native(body, x.dtype, dtype, "uint8")
    scratch = np.full(substitute(extern.scratch_bytes, sizes) + CANARY, 7, "uint8")

    def run():
        native(substitute(extern.tasks, sizes), x, result, scratch)
        assert (scratch[-CANARY:] == 7).all()
        return result

    return run


def check_argsort(x, fixed=True):
    np.testing.assert_array_equal(compiled_routine(prim.argsort, x, "int64", fixed)(), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("length", [1, 19, 384, 385, 5000])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "uint64", "float32", "float64"])
def test_argsort_is_stable_for_any_bits(dtype, length):
    rng = np.random.default_rng(length)
    pool = rng.integers(0, 2 if dtype == "bool" else 256, 8 * length, "uint8").view(dtype)[:length]
    if pool.dtype.kind == "f":
        pool = np.concatenate([pool, np.resize(np.array([0, -0.0, np.nan, -np.nan, np.inf, -np.inf], dtype), length)])
    check_argsort(rng.choice(pool, (length, 20, 2)).T[:, ::-1], fixed=length in (1, 384, 5000))


def test_argsort_skips_digits_and_sorted_rows():
    ramp = np.arange(3000)
    check_argsort(np.array([ramp, -ramp, ramp * 0, ramp % 7 - 3, ramp % 5 << 40, (ramp % 3 - 1) * (2**63 - 1)]))


@pytest.mark.parametrize("fixed", [True, False])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(("dtype", "mode"), [("float32", "add"), ("float64", "mul"), ("int8", "add"), ("int64", "mul")])
def test_cumulate(dtype, mode, axis, fixed):
    values = np.random.default_rng(0).normal(0, 3, (9, 4, 1101)).astype(dtype)
    for x in (values, values[:, ::-1, ::200], values[..., :1]):
        with np.errstate(all="ignore"):
            accumulate = {"add": np.cumsum, "mul": np.cumprod}[mode]
            expected = accumulate(x, axis, "float64" if "float" in dtype else dtype).astype(dtype)
        result = compiled_routine(prim.cumulate, x, dtype, fixed, mode=mode, axis=axis)()
        np.testing.assert_array_equal(result, expected)
