"""Legalisation keeps what the interpreter computes, and leaves complex and half values only where kernels allow."""

import itertools

import numpy as np
import pytest
from harness import build, normal

from graphc.graph import primitives as prim
from graphc.graph.dtypes import DType
from graphc.graph.liveness import live_ops
from graphc.graph.nodes import Literal
from graphc.passes.optimize.legalize import from_parts, legalize, to_parts
from graphc.tracing import core
from graphc.tracing.arithmetic import select
from graphc.tracing.bind import apply
from graphc.tracing.control_flow import cond, while_loop
from graphc.tracing.recorder import Frame
from graphc.tracing.replay import interpret

BOUNDARIES = {prim.data, prim.constant, prim.cond, prim.while_}
MOVES = {prim.select, prim.reshape, prim.transpose, prim.slice_, prim.pad, prim.concat, prim.gather, prim.identity}
HALVES = [DType.float16, DType.bfloat16]
COMPLEX = ["complex64", "complex128"]


def assert_legal(program):
    for op in program.block.walk():
        values = [*op.inputs, *op.results, *(value for block in op.blocks for value in block.results)]
        dtypes = {value.type.dtype for value in values}
        assert not any(isinstance(value, Literal) and value.type.dtype.is_complex for value in values)
        if any(dtype.is_complex for dtype in dtypes):
            assert op.kind in {*BOUNDARIES, to_parts, from_parts, prim.solve}, op
        if any(dtype.is_half for dtype in dtypes) and op.kind not in BOUNDARIES | MOVES:
            assert op.attrs.get("mode") == "set" or (op.kind is prim.bitcast and DType.uint16 in dtypes), op


def traced(function, *arrays, unknown=()):
    program, _, outputs = build(function, *arrays, unknown=unknown)
    program.block.results = list(map(Frame(program, program.block).read, outputs))
    return program


def check_legalize(function, *arrays, unknown=(), ulps=0):
    """Errors count against an element's modulus."""
    before = traced(function, *arrays, unknown=unknown)
    after = legalize(before)
    assert_legal(after)
    feed = {f"x{i}": array for i, array in enumerate(arrays)}
    results = [interpret(program, feed, program.block.results) for program in (after, before)]
    for position, (got, want) in enumerate(zip(*results, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        with np.errstate(all="ignore"):
            got, want = (a.astype("float32") if a.dtype.name == "bfloat16" else a for a in (got, want))
            if ulps and got.dtype.kind in "fc":
                limits = np.finfo(got.dtype)
                np.testing.assert_allclose(got, want, ulps * limits.eps, limits.tiny, err_msg=f"result {position}")
            else:
                np.testing.assert_array_equal(got, want, err_msg=f"result {position}")
                assert got.dtype.kind != "f" or (np.signbit(got) == np.signbit(want))[want == 0].all()


def every(dtype):
    return np.arange(2**16, dtype="uint16").view(dtype.numpy)


def test_a_real_program_is_returned_as_it_is():
    program = traced(lambda x: x * 2, normal(3))
    assert legalize(program) is program


@pytest.mark.parametrize("dtype", HALVES)
def test_every_half_number(dtype):
    def function(x, y):
        casts = [core.cast(x, other) for other in (*HALVES, DType.float64, DType.int32, DType.bool, DType.complex64)]
        chains = [x * y + x, x / y * 0.3 - y, abs(-x) * y, apply(prim.exp, x), apply(prim.floor, x) + y]
        return [*casts, *chains, x < y, select(x == y, x, 2.5), core.bitcast(x, DType.int16)]

    check_legalize(function, every(dtype), np.random.default_rng(0).permutation(every(dtype)))


@pytest.mark.parametrize("dtype", HALVES)
def test_rounding_at_and_beside_every_tie(dtype):
    ties = np.arange(2**20, dtype="uint32") << 12
    x = np.concatenate([ties - 1, ties, ties + 1]).view("float32")
    check_legalize(lambda x: [core.cast(x, dtype), core.cast(core.cast(x, dtype), DType.float32)], x)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_sums_round_once(dtype):
    def function(x, ids):
        scattered = [core.scatter(x, x, ids, mode=mode) for mode in ("add", "set", "max")]
        square = core.contract(core.transpose(x, [1, 0]), x, 0, 1)
        return [core.reduce(x, "add", [0]), core.cumulate(x, "add", 0), square, apply(prim.argsort, x), *scattered]

    x = np.random.default_rng(0).integers(0, 4, (5000, 3)).astype(dtype.numpy)
    check_legalize(function, x, np.arange(5000) % 2)


def unary(*kinds):
    return lambda x: [apply(kind, x) for kind in kinds]


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("scale", [1e-6, 1, 10])
def test_complex_functions(dtype, scale):
    kinds = [prim.neg, prim.abs_, prim.real, prim.imag, prim.sqrt, prim.exp, prim.log, prim.sin, prim.cos, prim.tanh]
    check_legalize(unary(*kinds, prim.expm1, prim.log1p), normal(500, dtype=dtype) * scale, ulps=16)


def test_complex_log1p_is_accurate_near_zero():
    program = legalize(traced(unary(prim.log1p), np.zeros(3, "complex128")))
    x = np.array([1e-20 + 2e-20j, -3 + 1j, 0.2 - 0.1j])
    (got,) = interpret(program, {"x0": x}, program.block.results)
    np.testing.assert_allclose(got, [x[0], *np.log(1 + x[1:])], rtol=1e-14)


def grid(sizes, dtype):
    parts = [sign * size for size in sizes for sign in (1.0, -1.0)]
    return np.array(list(itertools.starmap(complex, itertools.product(parts, parts))), dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_extremes_and_branch_cuts(dtype):
    limits = np.finfo(dtype)
    sizes = [0, float(limits.tiny), 1e-25, 1, 1e25, float(limits.max) / 2]
    check_legalize(unary(prim.abs_, prim.sqrt, prim.log), grid([*sizes, np.inf], dtype), ulps=4)
    check_legalize(unary(prim.tanh), grid(sizes, dtype), ulps=8)
    check_legalize(lambda x: [x / x, x / (x * (0.5 + 0.25j)), (1 + 2j) / x], grid(sizes[2:], dtype), ulps=4)
    check_legalize(lambda x: [x / 0, x**0, (x * 0) ** 2.5, (x * 0) ** -1], grid([0, 1], dtype))
    check_legalize(unary(prim.log1p), grid(sizes, dtype), ulps=4)
    check_legalize(unary(prim.exp, prim.expm1), np.array([1000, -1000 + 1j, np.inf, -np.inf], dtype))
    check_legalize(unary(prim.sin, prim.cos), np.array([1000j, -1000j], dtype))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_arithmetic_broadcasts(dtype):
    def function(x, y, r):
        casts = [core.cast(x, DType[name]) for name in (*COMPLEX, "float16", "float64", "int32", "bool")]
        built = [apply(prim.complex_, r, core.scalar(2, r.dtype)), core.cast(r, x.dtype), select(r > 0, x, 1j)]
        return [x + y, x - 2j, x * y, x / y, x**y, x**2, x**-3, x**0.5, x == y, x == x, *casts, *built]

    arrays = normal(4, 5, dtype=dtype), normal(5, dtype=dtype), normal(4, 1, dtype=np.finfo(dtype).dtype.name)
    check_legalize(function, *arrays, ulps=32)


@pytest.mark.parametrize("unknown", [(), [0]])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_complex_reductions_and_movement(rows, unknown):
    def function(x):
        moved = core.pad_axis(core.flip(core.transpose(x, [1, 0]), [0]), 0, 1, 5, fill=1 - 1j)
        ids = core.iota(4) // 2
        picked = core.gather(moved, ids)
        results = [core.concat([x, x * x], 1), core.scatter(moved, picked, ids, mode="add")]
        for mode, axis in itertools.product(["add", "mul"], [0, 1]):
            results += [core.reduce(x, mode, [axis]), core.cumulate(x, mode, axis)]
        return [*results, core.reduce(x, "mul"), core.contract(moved, x, 0, 1)]

    check_legalize(function, normal(rows, 3, dtype="complex128"), unknown=unknown, ulps=32)


def test_products_of_gaussian_integers_are_exact():
    check_legalize(lambda x: [core.reduce(x, "mul"), x**2], np.array([1j, 1j, 2 + 3j, -1], "complex64"))


@pytest.mark.parametrize("dtype", ["complex64", "float16"])
def test_control_flow_and_literals_at_boundaries(dtype):
    def function(x):
        literal = core.scalar(2, x.dtype)
        start = [core.scalar(0, DType.int64), x, literal]
        _, y, z = while_loop(lambda c: c[0] < 3, lambda c: [c[0] + 1, c[1] * c[2] + x, literal], start)
        return [*cond(z == 2, lambda: [y - x, literal], lambda: [x, z]), literal]

    check_legalize(function, normal(4, dtype=dtype))


def test_a_literal_update_becomes_an_op():
    program = traced(lambda x: x, normal(2))
    program.updates["z"] = Literal(np.array(1j))
    assert legalize(program).updates["z"].producer.kind is prim.constant


def test_a_complex_chain_is_interleaved_once():
    program = legalize(traced(lambda x: apply(prim.exp, x * x + 1j) / x, normal(4, dtype="complex64")))
    kinds = [op.kind for op in live_ops(program.block, program.block.results)]
    assert [kinds.count(kind) for kind in (to_parts, prim.concat, from_parts)] == [1, 1, 1]
