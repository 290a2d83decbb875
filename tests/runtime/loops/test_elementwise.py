"""Each elementwise lowering against the interpreter, on every pair of awkward values."""

import itertools

import numpy as np
import pytest
from native import compile_native

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType, as_dtype
from graphc.graph.nodes import Primitive
from graphc.runtime.loops.elementwise import LOWERINGS
from graphc.runtime.loops.lir import const, load, loop, store
from graphc.tracing.reference import REFERENCE

DTYPES = ["bool", "uint8", "int8", "int32", "uint64", "int64", "float32", "float64"]
ORDERING = [prim.max_, prim.min_, prim.eq, prim.lt, prim.le]
BITWISE = [prim.and_, prim.or_, prim.xor]
ARITHMETIC = [prim.add, prim.sub, prim.mul, prim.mod]
INTEGER = [*ORDERING, *BITWISE, *ARITHMETIC, prim.floordiv, prim.pow_, prim.shl, prim.shr]
BINARY = {"b": ORDERING + BITWISE, "i": INTEGER, "u": INTEGER, "f": [*ORDERING, *ARITHMETIC, prim.div]}
UNARY = {"b": [prim.not_], "f": [prim.neg, prim.abs_, prim.floor, prim.round_, prim.sqrt]}


def awkward(dtype):
    if np.dtype(dtype).kind == "f":
        sizes = [0, 1e-40, 0.5, 1, 1.5, 2.5, 300.7, 2.0**31, 5e9, 2.0**63, 1e30, np.inf, np.nan]
        return np.array(sizes + [-float(size) for size in sizes], dtype)
    extremes = [0, 1] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.concatenate([np.array([0, 1, -1, 2, -2, 3, 7, -7, 64, -100]).astype(dtype), np.array(extremes, dtype)])


def check_lowerings(cases, dtype, lanes, rtol=0):
    """A case is a primitive, its operands ("x", "y" or a constant) and its attributes."""
    pairs = np.resize(np.array(list(itertools.product(awkward(dtype), repeat=2))), (704, 2))
    arrays = {"x": pairs[:, 0].copy(), "y": pairs[:, 1].copy()}
    with np.errstate(all="ignore"):
        expected = [
            REFERENCE[kind](*(arrays.get(a, np.full(704, 0 if a in arrays else a, dtype)) for a in args), **attrs)
            for kind, args, attrs in cases
        ]

    def body(count, x, y, *outputs):
        for i in loop(0, count, lanes):
            vals = {"x": load(x + i, lanes), "y": load(y + i, lanes)}
            for output, (kind, args, attrs) in zip(outputs, cases, strict=True):
                operands = [vals[a] if a in vals else const(a, vals["x"].type) for a in args]
                store(output + i, LOWERINGS[kind](*operands, **attrs))

    results = [np.empty_like(array) for array in expected]
    compile_native(body, dtype, dtype, *(array.dtype for array in results))(704, *arrays.values(), *results)
    for case, result, wanted in zip(cases, results, expected, strict=True):
        if result.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=rtol, err_msg=str(case))
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=str(case))


def test_every_real_elementwise_primitive_has_a_lowering():
    elementwise = {kind for kind in vars(prim).values() if isinstance(kind, Primitive) and kind.elementwise}
    assert elementwise - set(LOWERINGS) <= {prim.real, prim.imag, prim.complex_, prim.check}


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_primitives(dtype, lanes):
    kind = as_dtype(dtype).kind
    cases = [(op, "xy", {}) for op in BINARY[kind]]
    cases += [(op, "x", {}) for op in UNARY.get(kind, [prim.neg, prim.abs_, prim.not_])]
    cases += [(prim.cast, "x", {"dtype": DType[name]}) for name in DTYPES]
    check_lowerings(cases, dtype, lanes)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_constant_integer_operands(dtype):
    kinds = [prim.floordiv, prim.mod, prim.pow_]
    check_lowerings([(kind, ("x", n), {}) for kind in kinds for n in (0, 1, -1, 4, 7, -3)], dtype, 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_constant_float_operands(dtype):
    operands = [("x", 0.0), (1.0, "x"), ("x", np.nan), (np.nan, "x")]
    cases = [(kind, args, {}) for kind in (prim.max_, prim.min_) for args in operands]
    cases += [(prim.pow_, ("x", n), {}) for n in (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5, 0.3)]
    check_lowerings(cases, dtype, 8, rtol=3 * np.finfo(dtype).eps)
