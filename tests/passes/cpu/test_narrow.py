"""Products of narrow numbers: exact on every processor, and narrow in memory."""

import itertools

import numpy as np
import pytest
from harness import assert_close, build, normal, run_eagerly
from targets import AARCH64, AVX2, AVX512, DOTPROD, ON_EACH_CPU, VNNI, lowered_for
from tuned import checked, run_tuned

import graphc
from graphc import nn, static
from graphc.framework.defaults import statically
from graphc.graph.dtypes import DType
from graphc.nn.functional.conv import _conv
from graphc.passes.plan.steps import Kernel, walk
from graphc.tracing import core

F = nn.functional


def extreme_bytes(*shape, dtype):
    """Mostly at the ends of the range, where a saturating instruction goes wrong."""
    rng, limits = np.random.default_rng(shape), np.iinfo(dtype)
    others = rng.integers(limits.min, limits.max + 1, shape)
    return np.choose(rng.integers(0, 3, shape), [limits.min, limits.max, others]).astype(dtype)


def wide(x):
    return core.cast(x, DType.int32)


def dots_of(plan):
    kernels = [step for step in walk(plan.steps) if isinstance(step, Kernel)]
    return [nest.matmul.dot.name for kernel in kernels for nest in kernel.nests if nest.matmul]


@pytest.mark.parametrize("cpu", ON_EACH_CPU)
def test_bytes_of_any_signedness_multiply_exactly(cpu):
    lefts, rights = ([extreme_bytes(*shape, dtype=d) for d in ("uint8", "int8")] for shape in ((2, 7, 37), (2, 37, 21)))

    def products(*operands):
        return [graphc.matmul(wide(x), wide(y)) for x, y in itertools.product(operands[:2], operands[2:])]

    results = run_tuned(products, *lefts, *rights, cpu=cpu, depth_block=4)
    for got, (x, y) in zip(results, itertools.product(lefts, rights), strict=True):
        np.testing.assert_array_equal(got, x.astype("int64") @ y)


@pytest.mark.parametrize("depth", [0, 1, 6])
def test_a_transposed_operand_of_unknown_depth(depth):
    x, y = extreme_bytes(depth, 9, dtype="int8"), extreme_bytes(depth, 20, dtype="int8")
    (got,) = run_tuned(lambda x, y: graphc.matmul(wide(x), wide(y), transpose_x=True), x, y, unknown=[0])
    np.testing.assert_array_equal(got, x.T.astype("int64") @ y)


def convolved(x, weight, groups, stride):
    size = tuple((side - 1) // stride + 1 for side in x.sizes[2:])
    geometry = {"before": (1, 1), "strides": (stride, stride), "dilations": (1, 1), "channel_last": False}
    return _conv(wide(x), wide(weight), size=size, groups=groups, **geometry)


@pytest.mark.parametrize("cpu", ON_EACH_CPU)
@pytest.mark.parametrize(
    ("channels", "groups", "stride", "dtype"), [(3, 1, 2, "int8"), (16, 2, 1, "uint8"), (6, 2, 1, "uint8")]
)
def test_convolutions_of_bytes_are_exact(cpu, channels, groups, stride, dtype):
    x, weight = extreme_bytes(2, channels, 6, 7, dtype=dtype), extreme_bytes(10, channels // groups, 3, 3, dtype="int8")
    (got,) = run_tuned(lambda x, weight: convolved(x, weight, groups, stride), x, weight, cpu=cpu)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    windows = windows[:, :, ::stride, ::stride].astype("int64")
    parts = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    np.testing.assert_array_equal(got, np.concatenate([np.einsum("nchwij,ocij->nohw", *part) for part in parts], 1))


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_of_bytes_stores_no_windows(groups):
    x, weight = (
        np.zeros((1, 3 if groups == 1 else 16, 32, 32), "int8"),
        np.zeros((8, 3 if groups == 1 else 8, 3, 3), "int8"),
    )
    program, _, outputs = build(lambda x, weight: convolved(x, weight, groups, 1), x, weight)
    plan = lowered_for(VNNI, program, [outputs[0].value]).plan
    assert dots_of(plan) == ["u8_i8"]
    assert max(b.count for step in plan.steps for b in step.writes if b.dtype is DType.uint8) < 2 * x.size


@pytest.mark.parametrize("cpu", ON_EACH_CPU)
def test_every_half_is_decoded_to_its_value(cpu):
    bits = np.arange(1 << 16, dtype="uint16").reshape(1, -1)
    weights = [np.pad(bits, [(0, 3), (0, 0)]).view(DType[name].numpy) for name in ("float16", "bfloat16")]
    x = np.ones((2, 4), "float32")
    results = run_tuned(lambda x, *ws: [x @ core.cast(w, DType.float32) for w in ws], x, *weights, cpu=cpu)
    for got, weight in zip(results, weights, strict=True):
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(got[1], weight[0].astype("float32"))


@pytest.mark.parametrize("cpu", ON_EACH_CPU)
def test_narrow_floats_on_either_side(cpu):
    x, codes = normal(7, 38), extreme_bytes(38, 19, dtype="int8")
    halves = [normal(*shape).astype(DType.bfloat16.numpy) for shape in ((7, 38), (38, 19))]

    def products(x, codes, a, b):
        weight = core.cast(codes, DType.float32)
        return [x @ weight, weight.T @ x.T, a @ b, a[:, 1:] @ b[1:]]

    exact = [half.astype("float64") for half in halves]
    expected = [x @ codes.astype("float64"), (x @ codes).T, exact[0] @ exact[1], exact[0][:, 1:] @ exact[1][1:]]
    results, eager = run_tuned(products, x, codes, *halves, cpu=cpu), run_eagerly(products, x, codes, *halves)
    for got, interpreted, want in zip(results, eager, expected, strict=True):
        assert_close(got, want)
        assert_close(got, interpreted)


@pytest.mark.parametrize(
    ("target", "integer"),
    [(AVX2, "u8_i8"), (AVX512, "u8_i8"), (VNNI, "u8_i8"), (AARCH64, "i16_i8"), (DOTPROD, "i8_i8")],
)
def test_weights_are_prepared_no_wider_than_they_are(target, integer):
    program = static.Program()
    with statically(), static.program_guard(program, static.Program()):
        x, image = static.data("x", [-1, 256]), static.data("image", [-1, 64, 28, 28])
        kinds = [([256, 256], "int8"), ([256, 256], "bfloat16"), ([64, 64, 3, 3], "float16")]
        weights = [static.create_global_var(shape, 1, dtype, persistable=True) for shape, dtype in kinds]
        outputs = [
            graphc.matmul(wide(x.astype("uint8")), wide(weights[0])),
            x @ weights[1].astype("float32"),
            F.conv2d(image, weights[2].astype("float32"), padding=1),
        ]
    plan = lowered_for(target, program, [y.value for y in outputs]).plan
    assert sorted(dots_of(plan)) == sorted([integer, "f32_bf16", "f32_f16"])
    prepared = {buffer.root for body in plan.preparations for step in body for buffer in step.writes}
    assert sum(buffer.bytes for buffer in prepared) <= 1.03 * (3 * 256 * 256 + 2 * 64 * 64 * 9)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_weight_that_several_products_share_is_packed_once(dtype):
    weight, x = extreme_bytes(62, 64, dtype="uint8").astype(dtype), extreme_bytes(5, 64, dtype="uint8").astype(dtype)

    def repeated(x):
        for _ in range(3):
            operands = [x[:, :62], core.constant(weight)]
            x = graphc.matmul(*(operands if dtype == "float32" else map(wide, operands))).astype(dtype)
        return x

    plan = checked(repeated, x).plan
    matmuls = [nest.matmul for step in plan.steps if isinstance(step, Kernel) for nest in step.nests if nest.matmul]
    assert len(matmuls) == 3 and len({matmul.right.buffer.root for matmul in matmuls}) == 1
