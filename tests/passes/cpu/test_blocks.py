"""Products with weights that are quantized by blocks."""

import functools

import numpy as np
import pytest
from harness import assert_close, build, check_gradient, check_op, normal, run_eagerly
from targets import AARCH64, AVX2, DOTPROD, ON_EACH_CPU, VNNI, lowered_for
from tuned import run_tuned

import graphc
from graphc.graph.dtypes import DType
from graphc.passes.plan.steps import ExternCall, walk
from graphc.routines.block_weights import block_dequantize, block_matmul
from graphc.tracing import core


def weights(rows, blocks, block, bits, scales="float32", zeros="uint8"):
    """The operands, and the matrix that they stand for."""
    rng = np.random.default_rng([rows, blocks, block, bits])
    codes = rng.choice([0, (1 << bits) - 1, *rng.integers(0, 1 << bits, 4)], (rows, blocks, block))
    packed = (codes.reshape(rows, blocks, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype("uint8")
    factors = rng.standard_normal((rows, blocks)).astype(DType[scales].numpy)
    points = (rng.random((rows, blocks)) * (1 << bits)).astype(zeros) if zeros else np.array(1 << bits - 1, "uint8")
    matrix = (codes - points[..., None].astype("float64")) * factors[..., None].astype("float64")
    return (packed, factors, points), matrix.reshape(rows, -1)


def rounded(x, block):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    peaks = np.abs(blocks).max(-1, keepdims=True)
    return (np.rint(blocks * (127 / peaks)) * (peaks / 127)).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("cpu", ON_EACH_CPU)
@pytest.mark.parametrize(
    ("bits", "block", "scales", "zeros"),
    [(4, 32, "float16", "uint8"), (8, 16, "float32", None), (2, 16, "bfloat16", "float32")],
)
def test_both_kernels_agree_with_the_dequantized_matrix(cpu, bits, block, scales, zeros):
    (operands, matrix), x = weights(21, 3, block, bits, scales, zeros), normal(8, 3 * block - 5)

    def both(*operands):
        return [block_matmul(*operands, bits=bits, rounds_x=rounds) for rounds in (False, True)]

    expected = [rows @ matrix[:, :-5].T for rows in (x, rounded(x, block))]
    for results in (run_tuned(both, x, *operands, cpu=cpu, most_rows=6), run_eagerly(both, x, *operands)):
        for got, want in zip(results, expected, strict=True):
            assert_close(got, want)


@pytest.mark.parametrize(("bits", "block"), [(8, 32), (4, 32), (4, 64), (2, 128), (2, 256)])
def test_the_largest_codes_and_numbers_do_not_saturate(bits, block):
    top = (1 << bits) - 1
    codes = np.resize(np.uint8([255, 0, 128 if bits == 8 else 255]), 16).reshape(16, 1, 1).repeat(block * bits // 8, 2)
    x = np.float32([[127] * block, [-127] * block, [127, -127] * (block // 2), [127] + [0] * (block - 1)] * 2)[1:]

    def product(x, codes):
        return block_matmul(x, codes, graphc.ones([16, 1]), graphc.zeros([]), bits=bits, rounds_x=True)

    (got,) = run_tuned(product, x, codes)
    np.testing.assert_array_equal(got, np.outer(x.sum(1), codes[:, 0, 0] & top))


@pytest.mark.parametrize("rounds_x", [False, True])
def test_a_row_has_the_same_bits_among_any_number_of_rows(rounds_x):
    (operands, _), x = weights(70, 2, 32, 4), normal(13, 64)
    x[3, 5], x[4] = np.inf, 0

    def product(x):
        return block_matmul(x, *map(core.constant, operands), bits=4, rounds_x=rounds_x)

    program, _, outputs = build(product, x, unknown=[0])
    run = functools.partial(graphc.static.Executor().run, program, fetch_list=outputs)
    whole = run({"x0": x})[0]
    np.testing.assert_array_equal(whole, np.concatenate([run({"x0": row[None]})[0] for row in x]))
    assert not np.isfinite(whole[3]).any() and not whole[4].any() and np.isfinite(whole[5:]).all()
    assert run({"x0": x[:0]})[0].shape == (0, 70)


def test_dequantizing():
    operands, matrix = weights(3, 2, 6, 4)
    check_op(functools.partial(block_dequantize, bits=4), lambda *_: matrix, *operands, unknown=[0])


def test_gradients_reach_the_input_and_the_scales():
    (codes, scales, zeros), matrix = weights(3, 2, 8, 4, "float64")

    def product(x, scales, rounds_x=False):
        return block_matmul(x, core.constant(codes), scales, core.constant(zeros), bits=4, rounds_x=rounds_x)

    check_gradient(product, normal(2, 16, dtype="float64"), scales)
    x = graphc.to_tensor(normal(2, 16, dtype="float64"), stop_gradient=False)
    product(x, graphc.to_tensor(scales), rounds_x=True).sum().backward()
    assert_close(x.grad.numpy(), np.ones((2, 3)) @ matrix)


@pytest.mark.parametrize(("target", "left"), [(AVX2, "int8"), (VNNI, "int8"), (DOTPROD, "int8"), (AARCH64, "float32")])
def test_the_panels_are_prepared_once_and_stay_narrow(target, left):
    operands, _ = weights(256, 8, 32, 4)
    product = lambda x: block_matmul(x, *map(core.constant, operands), bits=4, rounds_x=True)  # noqa: E731
    program, _, outputs = build(product, normal(1, 256), unknown=[0])
    plan = lowered_for(target, program, [outputs[0].value]).plan
    (call,) = (step for step in walk(plan.steps) if isinstance(step, ExternCall))
    prepared = {buffer.root for body in plan.preparations for step in body for buffer in step.writes}
    assert call.inputs[3].type.dtype is DType[left]
    assert {operand.buffer.root for operand in call.inputs[:3]} == prepared
    assert sum(buffer.bytes for buffer in prepared) == sum(array.nbytes for array in operands)


def test_a_depth_that_does_not_fit_the_blocks_is_refused():
    operands = map(graphc.to_tensor, weights(3, 2, 8, 4)[0])
    with pytest.raises(graphc.ShapeError, match="x has 17 columns, but the weight has 2 blocks of 8"):
        block_matmul(graphc.zeros([1, 17]), *operands, bits=4, rounds_x=False)
