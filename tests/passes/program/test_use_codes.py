"""Computing on the codes of dequantized tensors keeps the results and the gradients, and the weights narrow."""

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, normal, run_compiled, run_eagerly
from pass_checks import check_pass

import graphc
from graphc import static
from graphc.framework.defaults import statically
from graphc.graph.dtypes import DType
from graphc.nn import functional as F
from graphc.nn.functional.quantized import dequantize_linear, dynamic_parameters, quantize_linear
from graphc.passes.program.quantized import use_codes
from graphc.tracing import core


def codes(*shape, dtype="int8"):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


def scales(*shape, dtype="float32"):
    return (abs(normal(*shape, dtype=dtype)) + 1) / 100


def number(value, dtype="float32"):
    return core.scalar(value, DType[dtype])


def checked(function, *arrays, unknown=()):
    """The ops after the pass, once the compiled results are known to be those of the ops as written."""
    for got, want in zip(run_compiled(function, *arrays, unknown=unknown), run_eagerly(function, *arrays), strict=True):
        assert_close(got, want)
    program, _, outputs = build(function, *arrays, unknown=unknown)
    program.block.results = [y.value for y in outputs]
    return list(use_codes(program).block.walk())


def products(ops):
    """For each product, what its right operand is cast from and to."""
    rights = [op.inputs[1] for op in ops if op.kind.name == "contract"]
    return [
        y.producer.kind.name == "cast" and f"{y.producer.inputs[0].type.dtype.label} {y.type.dtype.label}"
        for y in rights
    ]


def test_a_product_of_codes_takes_its_scales_after_it():
    check_pass(
        use_codes,
        """
        %x: u8[2,3] = data()
        %w: i8[3,4] = data()
        %0: f32[2,3] = dequantize_linear(%x, 0.5:f32)
        %1: f32[3,4] = dequantize_linear(%w, 0.25:f32)
        %2: f32[2,4] = matmul(%0, %1)
        return %2
        """,
        """
        %x: u8[2,3] = data()
        %w: i8[3,4] = data()
        %0: i32[2,3] = cast(%x, dtype=i32)
        %1: i32[3,4] = cast(%w, dtype=i32)
        %2: i32[2,4] = contract(%0, %1, batch=0, depth=1)
        %3: f32[2,4] = dequantize_linear(%2, 0.125:f32)
        return %3
        """,
    )


def test_products_are_found_through_views():
    def function(x, w, scale, zero):
        rows = dynamic_parameters(x, per_row=True)
        left, right = dequantize_linear(quantize_linear(x, *rows), *rows), dequantize_linear(w, scale, zero, 0)
        return [
            graphc.matmul(left, right, transpose_y=True),
            graphc.einsum("bmk,hnk->bhmn", left[:, ::2], right.reshape([2, 3, 8]).flip(1)),
            x @ right[1:5].T,
            x.astype("float16") @ right.astype("float16").T,
            x[..., :6] @ dequantize_linear(w, scale, axis=0),
            left[..., :6] @ right,  # The scale differs along the sum.
            left[..., :4] @ right.reshape([4, 12]),
        ]

    ops = checked(function, normal(2, 5, 8), codes(6, 8, dtype="uint8"), scales(6), codes(6, dtype="uint8"))
    assert products(ops) == ["int8 int32"] * 2 + ["int8 float32"] * 2 + ["uint8 float32", False, False]


@pytest.mark.parametrize("groups", [2, pytest.param(4, marks=pytest.mark.thorough)])
def test_convolutions(groups):
    def function(x, w, scale, bias):
        image, weight = dequantize_linear(x, number(0.02), number(99, "uint8")), dequantize_linear(w, scale, axis=0)
        return [
            F.conv2d(image, weight, dequantize_linear(bias, scale * 0.02, axis=0), 2, 1, groups=groups),
            F.conv2d(F.pad(image, [1, 1, 1, 1], value=1.0), weight, groups=groups),
            F.conv2d_transpose(image, dequantize_linear(w[:4], scale[: 4 // groups], axis=1), padding=1),
        ]

    ops = checked(
        function, codes(2, 4, 5, 6, dtype="uint8"), codes(8, 4 // groups, 3, 3), scales(8), codes(8).astype("int32")
    )
    assert products(ops) == ["int8 int32", "int8 float32", "int8 int32"]


def test_a_sum_that_may_overflow_is_not_made_of_integers():
    def function(x):
        real = dequantize_linear(x, number(1.0), number(127, "int8"))
        return real @ real.T

    assert products(checked(function, np.full((1, 40_000), -128, "int8"))) == ["int8 float32"]


@pytest.mark.parametrize("scale", [0.05, pytest.param(-0.05, marks=pytest.mark.thorough)])
def test_codes_stay_codes_through_pooling_and_views(scale):
    def function(x):
        grid = number(scale), number(-7, "int8")
        pooled = F.max_pool2d(dequantize_linear(x, *grid), 3, 2, 1)
        return quantize_linear(graphc.concat([pooled.flatten(1), dequantize_linear(x[:, 0, 0], *grid)], 1), *grid)

    floats = [op for op in checked(function, codes(2, 3, 6, 6), unknown=[0]) if op.results[0].type.dtype.is_float]
    assert any(op.results[0].type.rank for op in floats) == (scale < 0)


def test_a_relu_between_codes_divides_only_scales_if_their_sign_is_known():
    def function(x, scale):
        y = F.relu(dequantize_linear(x, number(0.37)) + 1)
        return quantize_linear(y, abs(scale)), quantize_linear(F.relu(dequantize_linear(x, number(0.37))), scale, x[0])

    ops = checked(function, codes(50), np.float32(-0.23))
    assert [op.kind.name for op in ops].count("quantize_linear") == 1


def test_weights_stay_narrow_wherever_they_are_used():
    program = static.Program()
    with statically(), static.program_guard(program, static.Program()):
        x, ids = static.data("x", [4, 256]), static.data("ids", [4], "int64")
        stored = [static.create_global_var([256, 256], 1, "int8", persistable=True) for _ in range(4)]
        scale = static.create_global_var([256], 1, "float32", persistable=True)
        right, left, looped, table = (dequantize_linear(w, scale, axis=k % 2) for k, w in enumerate(stored, 1))
        step = static.nn.while_loop(lambda y: y.sum() < 9, lambda y: [y @ looped], [x])
        outputs = [x @ right, left @ x.T, *step, F.embedding(ids, table)]
    memory = static.Executor().compile(program, fetch_list=outputs).memory
    assert memory.kept + memory.arena < 3.5 * 256 * 256


def test_branches_loops_and_gathers():
    def function(x, w, scale, zero, ids):
        weight = dequantize_linear(w, scale, zero, 1)
        branch = static.nn.cond(x.sum() > 0, lambda: x @ weight, lambda: x - weight[0])
        _, looped = static.nn.while_loop(lambda i, y: i < 3, lambda i, y: [i + 1, y @ weight], [ids[0] * 0, x])
        return [branch, looped, F.embedding(ids, weight, padding_idx=1), graphc.index_select(weight, ids, 1)]

    ops = checked(function, abs(normal(3, 4)), codes(4, 4), scales(4), codes(4), np.int64([3, 1, 0]))
    assert products(ops) == ["int8 float32"] * 2
    assert "f32[4,4]" not in [str(op.inputs[0].type) for op in ops if op.kind.name == "gather"]


def test_gradients_reach_inputs_scales_and_dequantized_tensors():
    def function(x, a, w, scale):
        weight = dequantize_linear(w, scale, axis=1)
        return x @ weight, dequantize_linear(a, scale[0]) @ weight

    check_gradient(function, normal(3, 4, dtype="float64"), codes(2, 4), codes(4, 5), scales(5, dtype="float64"))

    def through_the_weight(x, w):
        weight = dequantize_linear(w, number(0.5))
        weight.stop_gradient = False
        return static.gradients((x @ weight).sum(), weight)

    (gradient,) = run_compiled(through_the_weight, x := normal(3, 4), codes(4, 5))
    assert_close(gradient, x.T @ np.ones((3, 5)))
